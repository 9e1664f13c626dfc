"""Fine-tuning a loaded model through its quantized weights, against NumPy."""

import numpy as np
import pytest

import anyfloat as af
from tests.models.architectures.test_language_models import FAMILIES, TOKENS, mxfp4, stored, values


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_moves_the_original_weights_by_the_gradient_at_the_rounded_ones(tmp_path, family):
    write, logits = FAMILIES[family]
    model = af.models.load(write(tmp_path / "in"), dtype="mxfp4").requires_grad_()
    original, rounded = stored(tmp_path / "in"), stored(tmp_path / "in", "mxfp4")
    optimizer = af.optim.SGD(model.parameters(), lr=0.1)
    matrices = {name: each for name, each in model.named_parameters() if each.dtype.is_block}
    for name, weight in matrices.items():
        optimizer.state[weight]["master"] = af.asarray(original[name].copy())
    (model(TOKENS) ** 2).mean().backward()
    optimizer.step()
    af.models.save(tmp_path / "out", model)
    saved = af.models.load(tmp_path / "out").state_dict()

    for name, weight in matrices.items():
        master = values(optimizer.state[weight]["master"])
        gradient = (original[name] - master) / 0.1
        ahead, behind = (
            (logits(rounded | {name: rounded[name] + step * gradient}, TOKENS) ** 2).mean()
            for step in (1e-4, -1e-4)
        )
        assert (ahead - behind) / 2e-4 == pytest.approx((gradient**2).sum(), rel=1e-3)
        expected = mxfp4(master.T).T if ".h." in name else mxfp4(master)
        np.testing.assert_array_equal(values(saved[name].astype(af.float32)), expected)
        assert (expected != rounded[name]).any()
