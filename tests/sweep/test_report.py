"""The table, the JSON and the picture."""

import itertools
import json
import math

import pytest

import anyfloat as af
from anyfloat.sweep import Report, Row
from anyfloat.sweep.ladder import chosen_formats
from anyfloat.sweep.plots.rows import figure_of

LONG = af.dtype("block[e2m1:64:e8m0:scale_rule=rceil]")
AWKWARD = Report(
    "a $title$ " * 12,
    [
        Row(af.float64, 0.0, 999_999, 0.99996),
        Row(
            af.float8_e4m3fnuz,
            1.5e-120,
            7 * 10**11,
            12345.0,
            999_999,
            999_999,
            999_999,
            (("x" * 99 + "z", 2),),
        ),
        Row(LONG, math.inf, 1, 2e-7, 123 * 10**9),
        Row(af.mxfp4, failure="a long reason " * 12),
    ],
)


def test_the_table_fits_80_columns_with_every_number_whole():
    lines = str(AWKWARD).splitlines()
    assert max(map(len, lines)) <= 80
    cells = [" ".join(line.split()) for line in lines]
    assert "float64 0 0 0 0 1 MB 1 s" in cells
    assert "float8_e4m3fnuz 1.50e-120 999,999 999,999 999,999 700 GB 12345 s" in cells
    assert cells[cells.index(LONG.name) + 1] == "inf 123G 0 0 1 B 0.2 us"
    assert " ".join(cells).count("a long reason") == 12
    assert any("2.00e+00 ...xxx" in line and line.endswith("xz") for line in cells)


def test_the_data_is_strict_json():
    rows = json.loads(json.dumps(AWKWARD.to_dict(), allow_nan=False))["rows"]
    assert [af.dtype(row["format"]) for row in rows] == [row.format for row in AWKWARD.rows]
    assert [row["error"] for row in rows] == [0, 1.5e-120, None, None]
    assert rows[1]["worst"] == [{"name": "x" * 99 + "z", "error": 2}]


CROWDED = Report("all alike", [Row(format, 0.1, 1000, 0.001) for format in chosen_formats(None)])


@pytest.mark.parametrize("report", [AWKWARD, CROWDED], ids=["awkward", "crowded"])
def test_every_point_has_a_label_that_covers_no_other(report):
    figure = figure_of(report)
    figure.canvas.draw()
    assert [axes.get_xlabel() for axes in figure.axes] == ["size", "time"]
    for axes in figure.axes:
        names = [text.get_text().replace("\n", "").split("(")[0].strip() for text in axes.texts]
        assert names == [row.format.name for row in report.rows if not row.failure]
        boxes = [text.get_window_extent() for text in axes.texts]
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
        assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.get_points())
