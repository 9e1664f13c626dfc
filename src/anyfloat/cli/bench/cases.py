"""The cases of `anyfloat bench`, from the command line or a YAML file. All are read before any is run."""

import cmath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from anyfloat.errors import ArgumentError, Error
from anyfloat.formats import Format, dtype, promote
from anyfloat.formats.names import split_outside_brackets
from anyfloat.models.reading import read_text
from anyfloat.ops.contraction import notation
from anyfloat.ops.precision.options import Precision
from anyfloat.ops.results import plain_format
from anyfloat.runtime.devices import CPU, Device, resolve
from anyfloat.sweep.tables import read_bytes

#: `numpy.einsum` takes at most this many labels.
_MOST_LABELS = 52


@dataclass(frozen=True)
class Case:
    """`out = alpha * einsum(spec, *operands) + beta * addend`."""

    equation: notation.Equation
    formats: tuple[Format, ...]
    result: Format
    #: This is the accumulator's format, whether `accumulate` asks for one or not.
    accumulator: Format
    compute: Format | None = None
    accumulate: Format | None = None
    alpha: complex = 1
    beta: complex = 0
    device: Device = CPU
    search: str = "heuristic"
    workspace_limit: int | None = None
    threads: int | None = None
    seed: int = 0

    @property
    def spec(self) -> str:
        return self.equation.text(self.equation.inputs, self.equation.output)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.equation.names, self.equation.sizes, strict=True))

    def shape(self, labels: notation.Labels) -> tuple[int, ...]:
        return tuple(self.equation.sizes[label] for label in labels)


class _Sizes(NamedTuple):
    named: dict[str, int]
    others: int | None = None


def _integer(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,30}", text) or int(text) < least:
        raise ArgumentError(f"expected a whole number of {least} or more, got {text!r}")
    return int(text)


def _threads(text: str) -> int:
    from anyfloat.backends.cpu.pool import MAX_THREADS

    if (count := _integer(text)) > MAX_THREADS:
        raise ArgumentError(f"expected at most {MAX_THREADS}, got {count}")
    return count


def _sizes(text: str) -> _Sizes:
    found: dict[str, int] = {}
    for item in re.findall(r"[^\s,;]+", re.sub(r"\s*[=:]\s*", "=", text)):
        match = re.fullmatch(r"(?:([^=])=)?([0-9]{1,18})", item)
        if not match or not int(match[2]):
            raise ArgumentError(f"expected a=32,b=16 or one number for all, each 1 or more; got {item!r}")
        label = match[1] or ""
        if label in found:
            raise ArgumentError(
                f"label {label!r} is given twice"
                if label
                else "only one number may go without a label; name the others, as in a=32,b=16"
            )
        found[label] = int(match[2])
    others = found.pop("", None)
    return _Sizes(found, others)


def _formats(text: str) -> tuple[Format, ...]:
    return tuple(dtype(name.strip()) for name in split_outside_brackets(text, ","))


def _result_format(text: str) -> Format:
    if (format := dtype(text)).is_block:
        raise ArgumentError(f"a result in the block format {format} has no bound to check; use a plain one")
    return format


def _factor(text: str) -> complex:
    """Read alpha or beta as the narrowest Python type, since that takes part in promotion."""
    try:
        number = complex(re.sub(r"i(?=\)?$)", "j", "".join(text.split())))
    except ValueError:
        number = cmath.nan
    if not cmath.isfinite(number):
        raise ArgumentError(f"expected a finite number such as 2, -0.5 or 1+2j, got {text!r}")
    if number.imag:
        return number
    return int(number.real) if number.real.is_integer() and abs(number) < 2**31 else number.real


def _search(text: str) -> str:
    if text not in ("heuristic", "measure"):
        raise ArgumentError(f"expected heuristic or measure, got {text!r}")
    return text


def _bytes(text: str) -> int:
    if (count := read_bytes(text)) is None:
        raise ArgumentError(f"expected a number of bytes such as 65536, 500kB or 64MiB, got {text!r}")
    return count


def _spec(text: str) -> notation.Spec:
    if text.endswith("-"):  # the shell took the rest for a redirection
        raise ArgumentError(f"{text!r} ends in '-'; put the spec in quotes, as in \"ij,jk->ik\"")
    if "..." in text:
        raise ArgumentError(f"an ellipsis has no sizes; give each axis of {text!r} a letter")
    if not text:
        raise ArgumentError('expected labels such as "ij,jk->ik", got nothing')
    return notation.read("einsum", [text])[0]


_READERS: dict[str, Callable[[str], Any]] = {
    "spec": _spec,
    "sizes": _sizes,
    "dtype": _formats,
    "compute": dtype,
    "accumulate": dtype,
    "out-dtype": _result_format,
    "alpha": _factor,
    "beta": _factor,
    "device": resolve,
    "search": _search,
    "workspace-limit": _bytes,
    "threads": _threads,
    "seed": lambda text: _integer(text, 0),
}


@contextmanager
def _errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise ArgumentError(f"{place}: {str(error).removeprefix('einsum: ')}") from None


def _text(key: str, value: Any) -> str:
    """A YAML value as it would be typed, so that one reader serves both."""
    items = [value]
    if key == "sizes" and isinstance(value, dict):
        items = [f"{label}={size}" for label, size in value.items()]
    elif key in ("sizes", "dtype") and isinstance(value, list):
        items = value
    if not all(type(each) in (str, int, float) for each in items):
        raise ArgumentError(f"expected text or a number, got {'nothing' if value is None else repr(value)}")
    return ",".join(map(str, items)).strip()


def _settings(given: Mapping[Any, Any], dashes: str = "") -> dict[str, Any]:
    settings = {}
    for name, value in given.items():
        key = str(name).replace("_", "-")
        if key not in _READERS:
            hint = ". Between braces, text with a comma needs quotes" if value is None else ""
            raise ArgumentError(f"unknown key {name!r}; the keys are {', '.join(_READERS)}{hint}")
        with _errors_at(dashes + key):
            settings[key] = _READERS[key](_text(key, value))
    return settings


def _equation(spec: notation.Spec, own: _Sizes, shared: _Sizes, dashes: str) -> notation.Equation:
    """A case's equation.

    `shared` are the sizes for a whole file, which may name the labels of other cases.
    """
    labels = dict.fromkeys(str(label) for term in spec.inputs for label in term)
    with _errors_at("spec"):
        if len(labels) > _MOST_LABELS:
            raise ArgumentError(f"it has {len(labels)} labels, and NumPy's reference takes {_MOST_LABELS}")
        equation = notation.equation_for("einsum", spec, tuple((1,) * len(term) for term in spec.inputs))
    sizes = {
        label: own.named.get(label) or own.others or shared.named.get(label) or shared.others or 0
        for label in equation.names
    }
    with _errors_at(dashes + "sizes"):
        if unknown := [label for label in own.named if label not in labels]:
            raise ArgumentError(f"the spec has no label {unknown[0]!r}; it has {', '.join(labels) or 'none'}")
        if missing := [label for label, size in sizes.items() if not size]:
            raise ArgumentError(
                f"there is no size for {', '.join(missing)}; give {missing[0]}=32, or one number for all"
            )
    return equation._replace(sizes=tuple(sizes.values()))


def _case(own: dict[str, Any], shared: dict[str, Any], dashes: str = "") -> Case:
    settings = shared | own
    none = _Sizes({})
    if "spec" not in settings:
        raise ArgumentError('it needs a spec, as in `spec: "ij,jk->ik"`')
    equation = _equation(settings.pop("spec"), own.get("sizes", none), shared.get("sizes", none), dashes)
    settings.pop("sizes", None)
    formats = settings.pop("dtype", (dtype("float32"),))
    count = len(equation.inputs)
    if len(formats) not in (1, count):
        raise ArgumentError(
            f"{dashes}dtype: give one format, or one for each operand ({count}); got {len(formats)}"
        )
    formats *= count // len(formats)
    natural = plain_format(
        promote(formats, [type(settings[key]) for key in ("alpha", "beta") if key in settings])
    )
    result = settings.pop("out-dtype", natural)
    compute = settings.get("compute")
    if natural.kind == "c" and result.kind != "c":
        raise ArgumentError(
            f"{dashes}out-dtype: {result} would drop the imaginary part; use a complex format"
        )
    if compute and compute.is_block and any(len(set(term)) < len(term) for term in equation.inputs):
        raise ArgumentError(f"{dashes}compute: blocks along a diagonal cannot be checked; use a plain format")
    precision = Precision.of("einsum", result, compute, settings.get("accumulate"))
    inputs = [*formats, natural] if natural.kind == "c" else [*formats]
    accumulator = precision.accumulator(inputs, result)
    return Case(
        equation,
        formats,
        result,
        accumulator,
        **{key.replace("-", "_"): each for key, each in settings.items()},
    )


def _check_keys(path: Path, keys: list[Any]) -> None:
    """Refuse a repeated key. `keys` are the YAML nodes of one mapping's keys."""
    seen: dict[str, Any] = {}
    for key in keys:
        name = key.value.replace("_", "-")
        if (first := seen.get(name)) is not None:
            spelling = "" if first.value == key.value else f" as {first.value!r}"
            raise ArgumentError(
                f"{path}, line {key.start_mark.line + 1}: the key {key.value!r} is repeated, after line "
                f"{first.start_mark.line + 1} gave it{spelling}; give it once, and begin a case with a dash"
            )
        seen[name] = key


def _entries(path: Path) -> list[Any]:
    import yaml

    class Loader(yaml.SafeLoader):  # type: ignore[misc]
        def compose_mapping_node(self, anchor: Any) -> Any:
            """Refuse a repeated key, of which PyYAML would keep the last value."""
            node = super().compose_mapping_node(anchor)
            _check_keys(path, [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
            return node

    text = read_text(path)
    try:
        entries = yaml.load(text, Loader)
    except ArgumentError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # a date that cannot be is a ValueError
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        raise ArgumentError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: bad YAML: {problem}"
        ) from None
    if not isinstance(entries, list) or not entries:
        raise ArgumentError(f'{path}: expected a list of cases, such as `- {{spec: "ij,jk->ik", sizes: 64}}`')
    return entries


def read_cases(target: str, options: Mapping[str, Any]) -> list[Case]:
    """Read the cases of `target`, a spec or a file's name. `options` are those that the command line gave."""
    with _errors_at("bench"):
        shared = _settings(options, "--")
        if not re.search(r"[./\\]", target.replace("...", "")) or "->" in target:
            return [_case(shared | _settings({"spec": target}), {}, "--")]
        path = Path(target).expanduser()
        cases = []
        for number, entry in enumerate(_entries(path), 1):
            spec = entry.get("spec") if isinstance(entry, dict) else None
            with _errors_at(f"{path}, case {number}" + (f" ({spec})" if isinstance(spec, str) else "")):
                if not isinstance(entry, dict):
                    raise ArgumentError(f"expected keys such as spec and sizes, got {entry!r}")
                cases.append(_case(_settings(entry), shared))
        return cases
