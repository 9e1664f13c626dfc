"""Attention against PyTorch's, in float64."""

import numpy as np
import pytest

import anyfloat as af
from anyfloat.nn import functional as F
from tests.support.attention import cut_scores

torch = pytest.importorskip("torch")

PLAIN = ((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6))
GROUPED = ((2, 6, 5, 4), (2, 2, 7, 4), (2, 2, 7, 6))
CASES = {
    "plain": (PLAIN, None, {}),
    "causal": (PLAIN, None, {"is_causal": True, "scale": -0.3}),
    "more queries than keys": (((7, 4), (5, 4), (5, 4)), None, {"is_causal": True}),
    "bool mask": (PLAIN, ((2, 1, 5, 7), bool), {}),
    "float mask": (PLAIN, ((5, 7), float), {}),
    "mask of keys": (PLAIN, ((2, 1, 1, 7), float), {}),
    "groups": (GROUPED, ((6, 5, 7), float), {"enable_gqa": True}),
    "broadcast": (((2, 1, 5, 4), (7, 4), (1, 3, 7, 6)), None, {}),
    "no keys": (((2, 5, 4), (2, 0, 4), (2, 0, 6)), None, {}),
}


@pytest.mark.parametrize("block", [1 << 20, 80, 15], ids=["one block", "whole rows", "cut rows"])
@pytest.mark.parametrize(("shapes", "mask", "keywords"), CASES.values(), ids=CASES)
def test_outputs_and_gradients(shapes, mask, keywords, block, monkeypatch):
    cut_scores(monkeypatch, block)
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in shapes]
    if mask:
        values = generator.normal(size=mask[0])
        arrays.append(values > -0.5 if mask[1] is bool else np.where(values > -1, values, -np.inf))
    ours = [af.asarray(each, device="cpu", requires_grad=each.dtype != bool) for each in arrays]
    theirs = [torch.tensor(each, requires_grad=each.dtype != bool) for each in arrays]
    result = F.scaled_dot_product_attention(*ours, **keywords)
    expected = torch.nn.functional.scaled_dot_product_attention(*theirs, **keywords)
    np.testing.assert_allclose(result.detach().numpy(), expected.detach(), rtol=1e-12, atol=1e-13)
    seed = generator.normal(size=result.shape)
    result.backward(af.asarray(seed, device="cpu"))
    expected.backward(torch.tensor(seed))
    for x, y in zip(ours, theirs, strict=True):
        if y.requires_grad:
            np.testing.assert_allclose(x.grad.numpy(), y.grad, rtol=1e-12, atol=1e-13)
