"""The last section of a shader: its storage variables, and a function for each access to an operand.

A kernel's body only calls those functions. So this section alone depends on which operands share a binding.
"""

from collections.abc import Iterator, Sequence

from anyfloat.backends.webgpu.bindings import Binding, BufferParameter, field_of
from anyfloat.errors import KernelError

_HEADING = "// Bindings. A launch gives operands that lie in one buffer the same binding."
_ATOMICS = {f"atomic_{op}": f"atomic{op.title()}" for op in ("add", "and", "or", "xor", "exchange")}
_ATOMICS["atomic_store"] = "atomicExchange"


def with_bindings(source: str, bindings: Sequence[Binding]) -> str:
    """A shader with its bindings section added, or replaced."""
    lines = [line for number, binding in enumerate(bindings) for line in _declarations(number, binding)]
    return source.partition(_HEADING)[0] + "\n".join([_HEADING, *lines, ""])


def _declarations(number: int, binding: Binding) -> Iterator[str]:
    variable = f"buffer{number}"
    mode = "read_write" if binding.is_written else "read"
    yield f"@group(0) @binding({number + 1}) var<storage, {mode}> {variable}: array<{binding.element}>;"
    for parameter in binding.parameters:
        # Equal sources share a program, so the source must also say where each buffer's address arrives.
        yield f"// {parameter.name} is parameter {parameter.number}."
        for access in sorted(parameter.accesses):
            yield _accessor(variable, binding, parameter, access)


def _accessor(variable: str, binding: Binding, parameter: BufferParameter, access: str) -> str:
    word = f"(word + {field_of(parameter.number)}.x)" if binding.is_pool else "word"
    is_atomic = binding.element == "atomic<u32>"
    is_vector = binding.element == "vec4u"

    def read(index: str) -> str:
        if is_vector:
            return f"{variable}[{index} >> 2u][{index} & 3u]"
        return f"atomicLoad(&{variable}[{index}])" if is_atomic else f"{variable}[{index}]"

    def write(index: str, value: str) -> str:
        if is_atomic:
            return f"atomicStore(&{variable}[{index}], {value});"
        return f"{variable}[{index}] = {value};"

    head = f"fn {access}_{parameter.name}(word: u32"
    vector = f"{variable}[{word} >> 2u]"
    four = [f"{word} + {lane}u" for lane in range(4)]
    match access:
        case "load" | "atomic_load":
            return f"{head}) -> u32 {{ return {read(word)}; }}"
        case "load4":
            value = vector if is_vector else f"vec4u({', '.join(map(read, four))})"
            return f"{head}) -> vec4u {{ return {value}; }}"
        case "store":
            return f"{head}, value: u32) {{ {write(word, 'value')} }}"
        case "store4":
            by_word = " ".join(map(write, four, (f"value.{part}" for part in "xyzw")))
            return f"{head}, value: vec4u) {{ {f'{vector} = value;' if is_vector else by_word} }}"
    if access not in _ATOMICS:
        raise KernelError(f"the WebGPU back end has no {access}")
    return f"{head}, value: u32) -> u32 {{ return {_ATOMICS[access]}(&{variable}[{word}], value); }}"
