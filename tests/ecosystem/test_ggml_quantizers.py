"""Our quantizers against llama.cpp's own, with no importance matrix. GGML_LIBRARY names its libggml-base."""

import ctypes
import os

import numpy as np
import pytest

import anyfloat as af

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.skipif("GGML_LIBRARY" not in os.environ, reason="needs GGML_LIBRARY")

SHAPE = (16, 1024)
DATA = {
    "normal": lambda rng: rng.normal(0, 0.02, SHAPE),
    "heavy tails": lambda rng: rng.standard_t(3, SHAPE),
    "uniform": lambda rng: rng.uniform(-1, 1, SHAPE),
    "positive": lambda rng: rng.normal(5, 1, SHAPE),
    "tiny": lambda rng: rng.normal(0, 3e-4, SHAPE),
    "sparse": lambda rng: rng.normal(size=SHAPE) * (rng.random(SHAPE) < 0.1),
    "outlying channels": lambda rng: rng.normal(size=SHAPE) * np.exp(rng.normal(size=SHAPE[1])),
}


def round_trip(values, name):
    kind = gguf.GGMLQuantizationType[name.upper()]
    length, nbytes = gguf.GGML_QUANT_SIZES[kind]
    stored = np.zeros((len(values), values.shape[1] // length * nbytes), np.uint8)
    quantize = ctypes.CDLL(os.environ["GGML_LIBRARY"]).ggml_quantize_chunk
    quantize.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    quantize(kind, values.ctypes.data, stored.ctypes.data, 0, *values.shape, None)
    return gguf.dequantize(stored, kind), stored.nbytes


def both(name, data):
    values = DATA[data](np.random.default_rng(0)).astype(np.float32)
    ours = af.asarray(values).astype(name)
    theirs, nbytes = round_trip(values, name)
    assert ours.nbytes == nbytes
    return values.astype(np.float64), ours.numpy(), theirs


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"])
def test_a_search_has_less_squared_error(name, data):
    values, ours, theirs = both(name, data)
    assert ((ours - values) ** 2).sum() < ((theirs - values) ** 2).sum()


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_the_simple_types_give_the_same_values(name, data):
    _, ours, theirs = both(name, data)
    np.testing.assert_array_equal(ours, theirs)
