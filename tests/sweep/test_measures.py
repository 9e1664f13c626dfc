"""Errors and counts, against exact arithmetic and values worked out by hand."""

import math

import mpmath
import numpy as np
import pytest

import anyfloat as af
from anyfloat.sweep import measures
from anyfloat.sweep.ladder import cast
from anyfloat.sweep.measures import Losses, distance, losses
from tests.support.grid import BLOCKS

inf, nan = math.inf, math.nan


def wide(values):
    return af.asarray(np.array(values, np.float64))


def lost(values, format):
    return losses(wide(values), cast(wide(values), af.dtype(format)))


@pytest.mark.parametrize(
    ("reference", "result"),
    [
        ([3, 4], [3, 4.5]),
        ([3e300, 4e300], [3e300, 5e300]),
        ([3e-300, 4e-300], [3e-300, 5e-300]),
        ([5e-324, 1e-323], [0, 1e-323]),
        ([1.7e308, -1.7e308], [-1.7e308, 1.7e308]),
        ([1, 1e-250], [1, 0]),
        ([1e-200, 0], [1, 0]),
        ([1, 2], [1 + 2**-52, 2]),
    ],
)
def test_the_error_neither_overflows_nor_vanishes(reference, result):
    exact = mpmath.matrix(reference)
    expected = mpmath.norm(mpmath.matrix(result) - exact) / mpmath.norm(exact)
    assert distance(wide(reference), wide(result)).error == pytest.approx(float(expected), rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("reference", "result", "expected"),
    [
        ([], [], 0),
        ([0, 0], [0, -0.0], 0),
        ([0, 0], [0, 1], inf),
        ([1e-300, 0], [1e300, 0], inf),
        ([nan, inf, -inf, 4], [nan, inf, -inf, 3], 0.25),
        ([1, 2], [1, nan], inf),
        ([1, 2], [1, inf], inf),
        ([1, nan], [1, 2], inf),
        ([1, inf], [1, -inf], inf),
    ],
)
def test_the_error_of_special_values(reference, result, expected):
    assert distance(wide(reference), wide(result)).error == expected


@pytest.mark.parametrize(
    ("format", "held", "beyond"),
    [
        ("e4m3", [448, 464, -464, nan], [464.001, -470, 1e300, inf]),  # the tie goes down, to an even code
        ("e2m1", [6, 6.999, -6.999], [7, -7, -inf]),  # and here up
        ("float16", [65519, inf, -inf, nan], [65520, -1e9]),
        ("int8", [127.49, -128.5], [127.5, -128.6]),
    ],
)
def test_overflow_begins_where_rounding_leaves_the_range(format, held, beyond):
    assert lost(held, format) == Losses()
    assert lost(beyond, format) == Losses(overflow=len(beyond))


def test_only_values_that_were_not_zero_fall_to_zero():
    assert lost([0, -0.0, 0.25, -0.25, 1e-320, 0.26, 1], "e2m1") == Losses(underflow=3)


def test_blocks_clip_by_their_scale_and_overflow_by_their_range():
    def blocks(*starts):
        return [[*start, *[0] * (32 - len(start))] for start in starts]

    assert lost(blocks([6.9e3 * 1.024, 1024], [6.9, -6.9]), "mxfp4") == Losses()
    assert lost(blocks([7, -7.5, 0.1], [7 * 1024, 1024]), "mxfp4") == Losses(clipped=3, underflow=1)
    assert lost(blocks([1e60, 1], [-1e60]), "mxfp4") == Losses(overflow=2, underflow=1)
    assert lost(blocks([inf], [1]), "mxfp4") == Losses(overflow=32)


def test_counting_in_slices_misses_nothing(monkeypatch):
    values = np.random.default_rng(0).normal(0, 4, (13, 32))
    monkeypatch.setattr(measures, "_SLICE", 100)
    expected = Losses(overflow=np.sum(abs(values) >= 7), underflow=np.sum(abs(values) <= 0.25))
    assert lost(values, "e2m1") == expected


@pytest.mark.parametrize("format", BLOCKS, ids=str)
def test_every_block_format_counts_what_is_beyond_float32(format):
    values = np.zeros((128, 256))
    values[0, 0] = 1e60
    values[-1, -1] = -1e39
    assert lost(values, format) == Losses(overflow=2)


def test_a_block_overflows_where_rounding_would_reach_infinity():
    """The largest finite value of mxfp4 is 3 * 2**126, and the next would be 2**128."""
    assert lost([[3.4 * 2.0**126, *[0] * 31]], "mxfp4") == Losses()
    assert lost([[3.5 * 2.0**126, -3.9 * 2.0**126, *[0] * 30]], "mxfp4") == Losses(overflow=2)
