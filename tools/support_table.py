"""Writes the table in docs/devices.md from the capability records: `python -m tools.support_table`."""

import re
from pathlib import Path

import anyfloat as af
from anyfloat.backends.driver import Capabilities
from anyfloat.backends.webgpu.adapters import capabilities_with
from anyfloat.cli.info import abilities
from anyfloat.formats import BUILT_IN
from anyfloat.runtime.devices import holds

COLUMNS = {
    "`cpu`": Capabilities("a processor"),
    "`cuda`, `hip`": Capabilities("a card", has_streams=True),
    "`webgpu` with float64 and int64": capabilities_with({"float64", "int64"}),
    "`webgpu` with no optional feature": capabilities_with(()),
}
_TABLE = re.compile(r"(?<=<!-- support -->\n).*(?=<!-- end of support -->)", re.DOTALL)


def _answers(format):
    return tuple("yes" if holds(record, format) else "no" for record in COLUMNS.values())


def table():
    """Formats of one kind share a row as far as every device treats them alike."""
    groups = {}
    for name, format in BUILT_IN.items():
        kind = (
            "block"
            if isinstance(format, af.BlockFormat)
            else {"b": "i", "u": "i"}.get(format.kind, format.kind)
        )
        groups.setdefault((kind, _answers(format)), []).append(f"`{name}`")
    rows = [(" ".join(names), *answers) for (_, answers), names in groups.items()]
    rows += [(f"Your own, computed in {format}", *_answers(format)) for format in (af.float32, af.float64)]
    for ability, title in (
        ("int64", "64-bit integers"),
        ("arithmetic", "Float arithmetic"),
        ("a tensor", "One tensor"),
        ("streams", "Streams"),
    ):
        rows.append((title, *(abilities(record)[ability] for record in COLUMNS.values())))
    lines = [("", *COLUMNS), ("---",) * (len(COLUMNS) + 1), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def with_table(text):
    return _TABLE.sub(table(), text)


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs/devices.md"
    page.write_text(with_table(page.read_text("utf-8")), "utf-8")
