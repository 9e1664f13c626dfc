"""What the files in this folder hold. Each format holds its numbers exactly, so they are their own oracle."""

import pickle
from pathlib import Path

import numpy as np

import anyfloat as af

FOLDER = Path(__file__).with_name("version1")
REAL = np.array([[0.5, -1, 6, 0, 3], [1.5, 2, -4, 1, -0.5]])
#: Each row reaches the top of e2m1, for scales that are no powers of two.
FULL = REAL[:1] * [[1], [-0.5]]
#: Two blocks of 32 and a short one, each with a scale of its own.
LONG = np.tile(REAL, 14) * 2.0 ** (np.arange(70) // 32)

FLOATS = "float64 float32 tfloat32 float16 bfloat16 e4m3 e5m2 float8_e4m3fnuz float8_e5m2fnuz e2m3 e3m2 e2m1"
MX = "mxfp8 mxfp8_e5m2 mxfp6 mxfp6_e3m2 mxfp4 mxint8"
#: By name: the format and the values.
TENSORS = {
    **{name: (af.dtype(name), REAL) for name in FLOATS.split()},
    **{f"int{bits}": (af.dtype(f"int{bits}"), 2 * REAL // 2) for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": (af.dtype(f"uint{bits}"), abs(2 * REAL)) for bits in (4, 8, 16, 32, 64)},
    **{f"complex{bits}": (af.dtype(f"complex{bits}"), REAL + 1j * REAL[::-1]) for bits in (32, 64, 128)},
    **{name: (af.dtype(name), LONG) for name in MX.split()},
    "bool": (af.bool, REAL > 0),
    "e8m0": (af.float8_e8m0fnu, 2.0 ** np.array([-127, 0, 127])),
    "nvfp4": (af.nvfp4, FULL * 448),
    "own float": (af.FloatFormat(4, 2, bias=5, specials="fnuz"), REAL),
    "own wide float": (af.FloatFormat(9, 30), REAL * 2.0**200),
    "own complex": (af.ComplexFormat(af.bfloat16), REAL * 1j),
    "own tiles": (af.BlockFormat("e2m1", (2, 32), "float16"), LONG),
    "own rows": (af.BlockFormat("e2m1", None, "float32"), FULL),
    "scalar": (af.bfloat16, np.array(-2.5)),
    "empty": (af.mxfp4, np.zeros((0, 3))),
}


def llama_weights():
    """Of a model with the default sizes of `write_llama` and 8 tokens. mxfp4 holds its matrices."""
    layer = {
        "self_attn.q_proj": (32, 32),
        "self_attn.k_proj": (16, 32),
        "self_attn.v_proj": (16, 32),
        "self_attn.o_proj": (32, 32),
        "mlp.gate_proj": (64, 32),
        "mlp.up_proj": (64, 32),
        "mlp.down_proj": (32, 64),
        "input_layernorm": (32,),
        "post_attention_layernorm": (32,),
    }
    shapes = {f"layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    shapes |= {"embed_tokens": (8, 32), "norm": (32,)}
    return {
        f"model.{name}.weight": np.take(REAL / 16, np.arange(n, n + np.prod(shape)) ** 2 % 101 % 10).reshape(
            shape
        )
        for n, (name, shape) in enumerate(shapes.items())
    }


#: The pickled models were given these.
TOKENS = [1, 5, 2, 6]
IMAGES = np.cos(np.arange(192, dtype=np.float32)).reshape(1, 3, 8, 8)


def unpickled(name):
    return pickle.loads((FOLDER / name).read_bytes())
