"""Making the same call of another library on tensors and on NumPy arrays."""

from types import SimpleNamespace

import numpy as np

import anyfloat as af

FLOATS = ["float32", "float64"]


def _operands(format, device):
    """Tensors, and arrays of the same values. Those of a narrow format are float32."""
    generator = np.random.default_rng(0)
    values = {
        "x": generator.normal(size=(12, 5)),
        "y": generator.normal(0.3, size=(12, 5)),
        "chances": generator.uniform(0.1, 0.9, (12, 5)),
        "line": generator.normal(size=12),
        "weights": generator.uniform(0.5, 2, 12),
    }
    values["holes"] = np.where(values["x"] > 0.9, np.nan, values["x"])
    tensors = {name: af.asarray(each).astype(format, device=device) for name, each in values.items()}
    arrays = {
        name: each.numpy().astype(format if format in FLOATS else "f4") for name, each in tensors.items()
    }
    arrays["labels"] = np.arange(12) % 3
    tensors["labels"] = af.asarray(arrays["labels"], device=device, copy=True)
    return SimpleNamespace(xp=af, **tensors), SimpleNamespace(xp=np, **arrays)


def _leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for each in result for leaf in _leaves(each)]
    return [result.data if hasattr(result, "dims") else result]


def assert_agrees(call, format, *, tolerance=None, device="cpu"):
    """`call(operands)` gives tensors where NumPy's operands give arrays, with the same shapes and values.

    By default they agree to a hundred roundings, and float32 and float64 results keep NumPy's dtype.
    """
    results, expected = (_leaves(call(each)) for each in _operands(format, device))
    assert format in FLOATS or tolerance is not None
    bound = 100 * af.finfo(format).eps if tolerance is None else tolerance
    for result, array in zip(results, expected, strict=True):
        if type(result) in (int, float) and isinstance(array, int | float):
            result = af.asarray(np.asarray(result))
        else:
            assert isinstance(result, af.Tensor) and result.device == device
            assert tolerance is not None or result.dtype is af.dtype(np.asarray(array).dtype)
        assert result.shape == np.shape(array)
        np.testing.assert_allclose(np.array(result.tolist()), array, rtol=bound, atol=bound)
