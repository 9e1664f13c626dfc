"""Which tensors of a checkpoint are swept, along which axis, and what the rows say."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.sweep.checkpoints import sweep_checkpoint, weight_matrices


def shapes_of(shapes):
    tensors = {name: af.empty(shape) for name, shape in shapes.items()}
    tensors["ids"] = af.empty((4, 4), dtype=af.int64)
    return {name: x.shape for name, x in weight_matrices(tensors).items()}


def test_gpt2_is_transposed_and_its_masks_are_left_out():
    given = {
        "h.0.attn.bias": (1, 1, 8, 8),
        "h.0.attn.mask": (8, 8),
        "h.0.attn.c_attn.weight": (4, 12),
        "h.0.attn.c_attn.bias": (12,),
        "h.0.mlp.c_proj.weight": (16, 4),
        "wte.weight": (50, 4),
    }
    assert shapes_of(given) == {
        "h.0.attn.c_attn.weight": (12, 4),
        "h.0.mlp.c_proj.weight": (4, 16),
        "wte.weight": (50, 4),
    }


def test_other_layouts():
    linear = {"c_attn.weight": (12, 4), "c_proj.weight": (4, 16), "conv.weight": (8, 3, 2, 2)}
    assert shapes_of(linear | {"token": (1, 4), "empty": (0, 4)}) == linear
    assert shapes_of({"conv/kernel": (2, 2, 3, 8)}) == {"conv/kernel": (8, 2, 2, 3)}


def test_rows_show_what_the_weights_lose():
    generator = np.random.default_rng(0)
    weights = {"fine": generator.normal(size=(16, 64)), "tiny": generator.normal(0, 1e-7, (16, 64))}
    weights = {name: w.astype(np.float32) for name, w in weights.items()}
    report = sweep_checkpoint("model", {name: af.asarray(w) for name, w in weights.items()}, ["float16"])
    activations = af.random.default_rng(0).standard_normal((16, 64)).numpy().astype(np.float64)
    exact = {name: activations @ w.T for name, w in weights.items()}
    apart = {name: activations @ w.astype(np.float16).T - exact[name] for name, w in weights.items()}

    def error(*names):
        expected = np.linalg.norm([apart[n] for n in names]) / np.linalg.norm([exact[n] for n in names])
        return pytest.approx(expected, abs=1e-6)  # the products themselves are in float32

    (row,) = report.rows
    assert row.error == error("fine", "tiny")
    assert row.worst == (("tiny", error("tiny")), ("fine", error("fine")))
    assert (row.bytes, row.overflow) == (4096, 0)
    assert row.underflow == np.sum(weights["tiny"].astype(np.float16) == 0) > 0


def test_blocks_run_along_the_summed_axis():
    """Each output has a magnitude of its own, so only blocks along the inputs hold the weights exactly."""
    stored = af.asarray(np.tile(np.float32(2.0 ** (np.arange(128) % 16)), (64, 1)))
    (right,) = sweep_checkpoint("model", {"c_fc.weight": stored}, ["mxfp4"]).rows
    (across,) = sweep_checkpoint("model", {"linear.weight": stored}, ["mxfp4"]).rows
    assert right.underflow == 0 and right.error < 1e-6
    assert across.underflow == 64 * 128 * 12 // 16


def test_a_format_that_fails_names_the_tensor():
    tensors = {"z": af.asarray(np.ones((2, 2), np.complex64))}
    (row,) = sweep_checkpoint("model", tensors, ["mxfp4"]).rows
    assert row.failure.startswith("z: sweep: mxfp4 cannot hold complex")
