"""Writes the tables of devices and of ops in the manual: `python -m tools.support_table`."""

import re
from pathlib import Path

import anyfloat as af
from anyfloat.backends.driver import Capabilities
from anyfloat.backends.webgpu.adapters import capabilities_with
from anyfloat.cli.info import abilities
from anyfloat.formats import BUILT_IN
from anyfloat.runtime.devices import holds
from tests.table import BY_NAME
from tests.table.others import OTHERS, WRITES

COLUMNS = {
    "`cpu`": Capabilities("a CPU"),
    "`cuda`, `hip`": Capabilities("a GPU", has_streams=True),
    "`webgpu` with float64 and int64": capabilities_with({"float64", "int64"}),
    "`webgpu` with no optional feature": capabilities_with(()),
}
KINDS = {"bool": "b", "Integers, from 4 bits": "i", "Floats, from 4 bits, and blocks": "f", "Complex": "c"}
_OPS = re.compile(r"(?<=<!-- ops -->\n).*(?=<!-- end of ops -->)", re.DOTALL)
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
    return _markdown(("", *COLUMNS), rows)


def _markdown(heading, rows):
    lines = [heading, ("---",) * len(heading), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def with_table(text):
    return _TABLE.sub(table(), text)


def with_ops(text):
    """Ops that lack the same kinds of format share a row. Those that lack none are only counted."""
    groups = {}
    for name, row in sorted([*BY_NAME.items(), *((each.name, each) for each in OTHERS + WRITES)]):
        groups.setdefault(tuple("yes" if kind in row.kinds else "-" for kind in KINDS.values()), []).append(
            f"`{name}`"
        )
    everything = ("yes",) * len(KINDS)
    count = len(groups.pop(everything))
    rows = [(" ".join(names), *answers) for answers, names in groups.items()]
    rows.append((f"The other {count} ops", *everything))
    return _OPS.sub(_markdown(("Ops", *KINDS), rows), text)


if __name__ == "__main__":
    for name, update in (("devices", with_table), ("ops", with_ops)):
        page = Path(__file__).parents[1] / f"docs/{name}.md"
        page.write_text(update(page.read_text("utf-8")), "utf-8")
