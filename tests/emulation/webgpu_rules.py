"""Rules of the WebGPU and WGSL standards that wgpu does not enforce. Every test on an adapter keeps them."""

import re
from collections import Counter

_SUBGROUP_USE = re.compile(r"\bsubgroup[A-Z]\w*\(|@builtin\((subgroup_|num_subgroups)")
_VARIABLE = re.compile(r"var<(workgroup|private)> \w+(?::| =) (?:array<(\w+), (\d+)>|atomic<u32>|u32)")
_MOST_PRIVATE_BYTES = 8192


def check_shader(source, most_workgroup_bytes):
    code = re.sub(r"//.*", "", source)
    if _SUBGROUP_USE.search(code):
        assert code.lstrip().startswith("enable subgroups;"), "subgroups are used, but not enabled"
    variables = _VARIABLE.findall(code)
    assert len(variables) == len(re.findall(r"var<(workgroup|private)>", code)), "a variable of unknown size"
    sizes = Counter()
    for space, element, length in variables:
        size = {"": 4, "bool": 4, "u32": 4, "vec2u": 8}[element] * int(length or 1)
        sizes[space] += size + -size % 16 if space == "workgroup" else size
    assert sizes["workgroup"] <= most_workgroup_bytes, "too much workgroup memory"
    assert sizes["private"] <= _MOST_PRIVATE_BYTES, "too much private memory"


def check_bind_group(types, entries):
    """The standard's "encoder bind groups alias a writable resource", for bindings of whole buffers."""
    uses = {}
    for entry in entries:
        resource = entry["resource"]
        buffer = resource["buffer"] if isinstance(resource, dict) else resource
        uses.setdefault(id(buffer), []).append(types[entry["binding"]])
    for kinds in uses.values():
        assert len(kinds) == 1 or "storage" not in kinds, f"one buffer is bound as {' and '.join(kinds)}"


def install():
    from wgpu.backends.wgpu_native import GPUDevice

    create_module = GPUDevice.create_shader_module
    create_layout = GPUDevice.create_bind_group_layout
    create_group = GPUDevice.create_bind_group

    def checked_module(device, *, code):
        check_shader(code, device.limits["max-compute-workgroup-storage-size"])
        return create_module(device, code=code)

    def noted_layout(device, *, entries):
        layout = create_layout(device, entries=entries)
        layout.binding_types = {entry["binding"]: entry["buffer"]["type"] for entry in entries}
        return layout

    def checked_group(device, *, layout, entries):
        check_bind_group(layout.binding_types, entries)
        return create_group(device, layout=layout, entries=entries)

    GPUDevice.create_shader_module = checked_module
    GPUDevice.create_bind_group_layout = noted_layout
    GPUDevice.create_bind_group = checked_group
