"""xarray's labelled arrays, with tensors inside."""

import numpy as np
import pytest

import anyfloat as af
from tests.ecosystem.support import FLOATS, assert_agrees

xarray = pytest.importorskip("xarray")


def labelled(x):
    labels = {"time": np.arange(12), "season": ("time", np.arange(12) % 3)}
    return xarray.DataArray(x, dims=("time", "place")[: x.ndim], coords=labels, name="value")


def written(a):
    labelled(a.x).loc[{"time": [1, 4]}] = 2
    return a.x


CALLS = {
    "arithmetic": lambda a: labelled(a.x)[2:] * 2 - abs(labelled(a.line)[:-2]),
    "ufuncs": lambda a: (xarray.ufuncs.exp(labelled(a.x)), labelled(a.x).clip(0, 1)),
    "numpy": lambda a: (np.exp(labelled(a.x)), np.maximum(labelled(a.x), 0), a.x + labelled(a.y)),
    "indexing": lambda a: (
        labelled(a.x).sel(time=slice(2, 5)),
        labelled(a.x).isel(time=[3, 1], place=[0, 4]),
    ),
    "writing": written,
    "where": lambda a: (labelled(a.x).where(labelled(a.line) > 0, af.nan), labelled(a.holes).fillna(1)),
    "concat": lambda a: [xarray.concat([labelled(a.x), labelled(a.y)], axis) for axis in ("time", "run")],
    "groupby": lambda a: labelled(a.x).groupby("season") - labelled(a.holes).groupby("season").mean(),
    "coarsen": lambda a: labelled(a.x).coarsen(time=3).max(),
    "stack": lambda a: labelled(a.x).stack(both=("place", "time")),
    "rolling": lambda a: labelled(a.x).rolling(time=3).construct("window", fill_value=af.nan).mean("window"),
    "shift": lambda a: labelled(a.x).shift(time=2, fill_value=af.nan),
    "pad": lambda a: labelled(a.x).pad(time=1, constant_values=af.nan),
    "dot": lambda a: labelled(a.x).dot(labelled(a.line)),
    "dataset": lambda a: labelled(a.holes).to_dataset().mean("time")["value"],
}


@pytest.mark.parametrize("format", FLOATS)
@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_numpy(name, format):
    assert_agrees(CALLS[name], format)


@pytest.mark.parametrize("skipna", [None, False])
@pytest.mark.parametrize(
    "name",
    ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "cumsum", "cumprod", "median"],
)
def test_reductions(name, skipna, device):
    assert_agrees(lambda a: getattr(labelled(a.holes), name)("time", skipna=skipna), "float32", device=device)


@pytest.mark.parametrize("skipna", [None, False])
def test_quantiles(skipna):
    assert_agrees(lambda a: labelled(a.holes).quantile([0.2, 0.5], "time", skipna=skipna), "float64")


@pytest.mark.parametrize("format", ["bfloat16", "e4m3"])
def test_narrow_formats(format):
    assert labelled(af.ones(12, format)).mean().dtype is af.dtype(format)
    for name in ("arithmetic", "where", "groupby", "concat"):
        assert_agrees(CALLS[name], format, tolerance=af.finfo(format).eps)
