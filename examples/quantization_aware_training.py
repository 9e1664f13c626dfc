"""Fine-tuning through quantized weights wins back much of what rounding a trained model loses.

python examples/quantization_aware_training.py --dtype q2_k

The model predicts the next byte of Python's own manual. One from `af.models.load` is fine-tuned likewise.
"""

import argparse
import copy
from pydoc_data.topics import topics

import anyfloat as af
from anyfloat import nn

CONTEXT = 8


def windows(texts):
    """Each byte of some texts, after those that lead up to it."""
    ids = af.asarray(list("".join(texts).encode("ascii", "ignore")))
    return af.stack([ids[n : len(ids) - CONTEXT + n] for n in range(CONTEXT + 1)], axis=1)


def loss_of(model, rows):
    return nn.functional.cross_entropy(model(rows[:, :-1]), rows[:, -1])


def train(model, rows, steps, lr):
    """For quantized weights the optimizer steps a float32 copy, and rounds them from that each time."""
    optimizer = af.optim.AdamW(model.parameters(), lr=lr)
    schedule = af.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    generator = af.random.default_rng(steps)

    @af.jit
    def step(batch):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()

    for _ in range(steps):
        step(rows[generator.integers(0, len(rows), 256)])
        schedule.step()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dtype", default="q2_k", help="the weights' format (default: %(default)s)")
    format = parser.parse_args().dtype
    paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    held_out = windows(paragraphs[::10])
    rows = windows(each for number, each in enumerate(paragraphs) if number % 10)

    af.random.seed(0)
    layers = nn.Embedding(128, 32), nn.Flatten(), nn.Linear(32 * CONTEXT, 256), nn.ReLU(), nn.Linear(256, 128)
    trained = train(nn.Sequential(*layers), rows, 2000, lr=0.01)
    # Both get the same further steps, so only the time of rounding differs.
    wide = train(copy.deepcopy(trained), rows, 500, lr=0.002)
    aware = train(copy.deepcopy(trained).to(format), rows, 500, lr=0.002)

    models = {
        "float32": wide,
        f"{format}, rounded after training": copy.deepcopy(wide).to(format),
        f"{format}, fine-tuned while rounded": aware,
    }
    with af.no_grad():
        for name, model in models.items():
            print(f"{name:36} held-out loss {loss_of(model, held_out).item():.3f}")


if __name__ == "__main__":
    main()
