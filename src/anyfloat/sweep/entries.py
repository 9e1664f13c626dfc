"""What a row of a model's sweep is asked to be: a format, a mix of formats, or a recipe by its usual name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from anyfloat.errors import ArgumentError, FormatError, OperandError
from anyfloat.formats import Format, FormatLike, dtype, names

EntryLike: TypeAlias = FormatLike | Mapping[str, FormatLike]
Entries: TypeAlias = Iterable[EntryLike] | EntryLike | None

#: This is the name of the row for a checkpoint as it is served.
STORED = "stored"
_SHORT_NAMES = ("fp8_tensor", "fp8_channel", "fp8_128x128")
_INT8_CHANNEL = "block[int8:all:float32]"
_INT4_GROUP = "block[int4:128:float16]"
#: These are the usual recipes, as the formats of the weights and of the activations.
RECIPES: dict[str, tuple[str, str | None]] = {
    "w8a16": (_INT8_CHANNEL, None),
    "w8a8": (_INT8_CHANNEL, _INT8_CHANNEL),
    "w4a16": (_INT4_GROUP, None),
    "w4a8": (_INT4_GROUP, _INT8_CHANNEL),
    "w4a4": ("nvfp4", "nvfp4"),
    "fp8": ("fp8_channel", "fp8_channel"),
    "fp8_dynamic": ("fp8_channel", "fp8_channel"),
    "fp8_block": ("fp8_128x128", "block[e4m3:128:float32]"),
    "nvfp4a16": ("nvfp4", None),
}
#: Each pattern matches names that are in use elsewhere and are no format here, and has the advice for them.
_ADVICE = {
    r"(auto_?)?(gptq|awq|round)\w*|hqq|exl[23]|marlin": (
        "is a way of choosing codes, and no format; w4a16 is its usual format, and --calibrate its method"
    ),
    r"smoothquant|sq|llm[._]?int8|bnb_?8(bit)?": "is a method, and no format; w8a8 is its format",
    r"bnb\w*|bitsandbytes|qlora": "is a library or a method, and no format; nf4 is its usual format",
    r"gguf|ggml": "is a kind of file; its formats here are q8_0, q6_k, q5_k, q4_k, q4_0 and their kin",
    r"q[2-6]_k_\w+": "is llama.cpp's name for a mix; write the main one, as in q4_k, with any others",
    r"[it]?q[1-4]_\w+|q[1-4]": "is not built in; the nearest are q2_k, q3_k, iq4_xs, q4_k and q4_0",
    r"q[56](_\w+)?": "is not built in; the nearest are q5_0, q5_k and q6_k",
    r"q8(_\w+)?": "is not built in; the nearest of llama.cpp's formats is q8_0",
    r"(fp|float)4": "may mean several formats; write nvfp4, mxfp4, or e2m1 for no scales",
    r"(fp|float)6": "may mean several formats; write mxfp6, or e2m3 or e3m2 for no scales",
    r"(fp|float)8\w*": "may mean several formats; write fp8_channel, mxfp8, or e4m3 or e5m2 for no scales",
    r"w\d+a(fp)?\d+\w*": (
        f"is no recipe that can stand here. A row may be {', '.join(RECIPES)}, or weights@activations as in "
        "q4_0@q8_0"
    ),
}
_SYNTAX = "such as q4_0, q4_0@q8_0 or 'q4_0+*.down_proj=q8_0'"


def name_of(format: Format) -> str:
    """A format's name in a table."""
    return next((name for name in _SHORT_NAMES if dtype(name) is format), format.name)


class Entry(NamedTuple):
    """The formats of one row.

    - `format`: that of the weights, or None if they stay as they are stored
    - `compute`: the format that activations are rounded to before they meet a weight, if any
    - `overrides`: patterns of layers' names, each with the format that those layers have instead
    - `name`: the recipe that it was asked for by, or `STORED`, or nothing
    """

    format: Format | None
    compute: Format | None = None
    overrides: tuple[tuple[str, Format], ...] = ()
    name: str = ""

    @property
    def single_format(self) -> Format | None:
        """The format of all the weights, if it gives them one."""
        return None if self.overrides else self.format

    @property
    def formats(self) -> dict[str, Format]:
        """The formats of the weights by pattern, as `models.load` takes them."""
        return ({} if self.format is None else {"*": self.format}) | dict(self.overrides)

    @property
    def label(self) -> str:
        """The row's name in a table. That of a recipe shows its formats too."""
        parts = [f"{pattern}={name_of(format)}" for pattern, format in self.overrides]
        if self.format is not None:
            parts.insert(0, name_of(self.format))
        elif self.name == STORED:
            parts.insert(0, STORED)
        text = "+".join(parts) + (f"@{name_of(self.compute)}" if self.compute else "")
        return f"{self.name} ({text})" if self.name in RECIPES else text


def read_entries(given: Iterable[EntryLike] | EntryLike, compute: Format | None = None) -> list[Entry]:
    """Read each row once, in the order given. A string may name several, with commas between them.

    >>> [each.label for each in read_entries("bf16, q4_0+*.down_proj=q8_0@q8_0, w4a4")]
    ['bfloat16', 'q4_0+*.down_proj=q8_0@q8_0', 'w4a4 (nvfp4@nvfp4)']
    """
    rows: Iterable[EntryLike]
    if isinstance(given, str):
        texts = [*filter(None, split_outside_brackets(given, ","))]
        if len(texts) > 1 and any(re.match(r"\*\s*=", each) for each in texts):
            raise ArgumentError(
                f"sweep: a comma begins another row, so join a mix with +: {'+'.join(texts)!r}"
            )
        rows = texts
    elif isinstance(given, Mapping) or not isinstance(given, Iterable):
        rows = [given]
    else:
        rows = given
    entries = list(dict.fromkeys(read_entry(each, compute) for each in rows))
    if not entries:
        raise ArgumentError("sweep: the list of formats is empty; name some, or leave it out for the default")
    return entries


def read_entry(given: EntryLike, compute: Format | None = None) -> Entry:
    """Read one row: `FORMAT`, then any `+PATTERN=FORMAT`, then any `@COMPUTE`.

    `compute` is for a row that does not say what its activations are, as an `@`, a recipe and `stored` do.
    """
    if isinstance(given, Mapping):
        return _mix(list(given.items()), compute, given)
    if not isinstance(given, str):
        return Entry(dtype(given), compute)
    weights, *computes = split_outside_brackets(given, "@")
    pairs = [split_outside_brackets(each, "=") for each in split_outside_brackets(weights, "+")]
    if len(pairs[0]) == 1:
        pairs[0].insert(0, "*")
    if len(computes) > 1 or not all(computes) or not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ArgumentError(f"sweep: cannot read the row {given!r}; write one {_SYNTAX}")
    own = read_format(computes[0]) if computes else None
    patterns = [(pattern, format) for pattern, format in pairs]
    name = patterns[0][1].lower().replace("-", "_") if patterns[0][0] == "*" else ""
    if name == STORED:
        rest = _mix(patterns[1:], own, given) if patterns[1:] else Entry(None, own)
        return rest if rest.format else rest._replace(name=STORED)
    if name not in RECIPES:
        return _mix(patterns, own or compute, given)
    format, activations = RECIPES[name]
    if own:
        raise ArgumentError(
            f"sweep: {name} says what the activations are, so it takes no @; write {format}@{name_of(own)}"
        )
    entry = _mix([("*", format), *patterns[1:]], dtype(activations) if activations else None, given)
    return entry._replace(name=name)


def _mix(patterns: Sequence[tuple[str, FormatLike]], compute: Format | None, given: object) -> Entry:
    if not patterns or not all(isinstance(pattern, str) for pattern, _ in patterns):
        raise OperandError(f"sweep: a mix needs patterns such as '*.mlp.*' as its keys, got {given!r}")
    formats = {pattern: read_format(format) for pattern, format in patterns}
    if len(formats) < len(patterns):
        raise ArgumentError(f"sweep: the row {given!r} has a pattern twice; give each one format")
    return Entry(formats.pop("*", None), compute, tuple(formats.items()))


def read_format(given: FormatLike) -> Format:
    """Resolve a format as `dtype` does. The error for a name from elsewhere suggests the nearest of ours."""
    try:
        return dtype(given)
    except FormatError:
        name = str(given).strip().lower().replace("-", "_")
        for pattern, advice in _ADVICE.items():
            if re.fullmatch(pattern, name):
                raise FormatError(f"sweep: {given} {advice}") from None
        raise


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split a text into stripped parts, but not within the brackets of a pattern or a format."""
    return [each.strip() for each in names.split_outside_brackets(text, separator)]
