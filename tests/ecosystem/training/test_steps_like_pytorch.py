"""Whole models follow PyTorch's loss from the same weights."""

import numpy as np
import pytest

import anyfloat as af

torch = pytest.importorskip("torch")
STEPS = 50


def convolutional(library):
    nn = library.nn
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 3, groups=2),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 3),
    )
    return model, lambda parameters: library.optim.SGD(parameters, lr=0.1, momentum=0.9, weight_decay=0.01)


def images(generator):
    labels = generator.integers(3, size=8)
    return generator.normal(labels[:, None, None, None], 1, (8, 1, 8, 8)), labels


def transformer(library):
    nn = library.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(7, 16), nn.Linear(16, 7)
            self.layers = nn.ModuleList(
                nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True, norm_first=is_first)
                for is_first in (True, False)
            )

        def forward(self, ids):
            x, mask = self.embedding(ids), library.asarray(np.triu(np.ones((6, 6), bool), 1))
            for layer in self.layers:
                x = layer(x, mask, is_causal=True)
            return self.head(x).reshape(-1, 7)

    return Model(), lambda parameters: library.optim.AdamW(parameters, lr=0.01)


def tokens(generator):
    ids = (generator.integers(7, size=(4, 1)) + np.arange(7)) % 7
    return ids[:, :-1].copy(), ids[:, 1:].flatten()


def losses(library, model, make_optimizer, batches, wrap=lambda step: step):
    optimizer = make_optimizer(model.parameters())
    schedule = library.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        library.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        return loss

    return [step(library.asarray(x), library.asarray(y)).item() for x, y in batches]


@pytest.mark.parametrize(("format", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
@pytest.mark.parametrize(("build", "draw"), [(convolutional, images), (transformer, tokens)])
def test_fifty_steps(build, draw, format, tolerance):
    generator = np.random.default_rng(0)
    batches = [draw(generator) for _ in range(STEPS)]
    batches = [(x.astype(format) if x.dtype.kind == "f" else x, y) for x, y in batches]
    torch.manual_seed(0)
    theirs, make_optimizer = build(torch)
    weights = {name: x.numpy().copy() for name, x in theirs.to(getattr(torch, format)).state_dict().items()}
    expected, found = losses(torch, theirs, make_optimizer, batches), []
    for wrap in (lambda step: step, af.jit):
        ours, make_optimizer = build(af)
        ours.to(format).load_state_dict(weights)
        curve = losses(af, ours, make_optimizer, batches, wrap)
        found.append((curve, {name: x.numpy().tobytes() for name, x in ours.state_dict().items()}))
    assert found[0] == found[1]
    np.testing.assert_allclose(found[0][0], expected, rtol=tolerance)
    assert np.mean(expected[-5:]) < expected[0] / 2
