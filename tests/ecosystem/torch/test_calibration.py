"""Calibrating PyTorch's modules, with errors measured against PyTorch's own results."""

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 60}


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


@pytest.mark.filterwarnings("error:calibrate")
@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(**SIZES, initializer_range=0.2),
        transformers.Phi3Config(**SIZES, intermediate_size=64, pad_token_id=0, initializer_range=0.2),
    ],
    ids=lambda config: config.model_type,
)
def test_a_transformer_loses_less_than_if_it_is_rounded_to_nearest(config):
    torch.manual_seed(0)
    module = Logits(transformers.AutoModelForCausalLM.from_config(config)).eval()
    with torch.no_grad():
        for name, x in module.named_parameters():
            if x.ndim == 1 and name.endswith("weight"):
                x *= 0.85 ** torch.arange(len(x))
        *batches, unseen = torch.randint(60, (5, 8, 32))
        wanted = module(unseen).numpy()
    with af.no_grad():
        calibrated = np.asarray(af.calibrate(module, "q4_0", batches)(unseen))
        nearest = np.asarray(af.from_torch(module, unseen).to("q4_0")(unseen))
    assert np.linalg.norm(calibrated - wanted) < 0.7 * np.linalg.norm(nearest - wanted)


def test_a_module_with_dropout_is_swept_while_it_is_training():
    module = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Dropout(), torch.nn.Linear(64, 8))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(256, 32)), 128)
    for calibrate in (False, loader):
        (row,) = af.sweep(module, torch.randn(16, 32), formats="q8_0", calibrate=calibrate).rows
        assert 0 < row.error < 0.02
