"""One model, trained on handwritten digits in six formats. Needs scikit-learn and `anyfloat[plot]`.

python examples/digits.py --plot digits.png
"""

import argparse

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import anyfloat as af
from anyfloat import nn

EPOCHS = 30
#: The format of the weights and of each product's operands; of its gradient; and of what layers pass on.
FORMATS = {
    "float64": ("float64", "float64", "float64"),
    "float32": ("float32", "float32", "float32"),
    "float16": ("float16", "float16", "float16"),
    "bfloat16": ("bfloat16", "bfloat16", "bfloat16"),
    "fp8": ("e4m3", "e5m2", "float32"),
    "mxfp4": ("mxfp4", "mxfp4", "float32"),
}


def train(data, operands, gradients, activations):
    """The model, and its training loss and held-out accuracy after each epoch."""
    images, held_images = (af.asarray(each / 16, dtype=activations) for each in data[:2])
    labels, held_labels = map(af.asarray, data[2:])
    af.random.seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10)).to(operands)
    optimizer = af.optim.AdamW(model.parameters(), lr=0.01)
    schedule = af.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    scaler = af.optim.LossScaler(init_scale=1024)
    predict = af.autocast(operands, gradient=gradients)(model.forward)

    @af.jit
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(predict(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    losses = []
    accuracies = []
    for _ in range(EPOCHS):
        batches = af.optim.batches(images, labels, batch_size=64, shuffle=True, drop_last=True)
        found = [step(x, y).item() for x, y in batches]
        schedule.step()
        losses.append(sum(found) / len(found))
        with af.no_grad():
            accuracies.append((predict(held_images).argmax(axis=1) == held_labels).mean().item())
    return model, losses, accuracies


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", default="digits.png", help="where the curves go (default: %(default)s)")
    path = parser.parse_args().plot
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, formats in FORMATS.items():
        model, losses, accuracies = train(data, *formats)
        print(f"{name:9} {accuracies[-1]:.1%} of held-out images, with weights in {model[0].weight.dtype}")
        left.semilogy(range(1, EPOCHS + 1), losses, label=name)
        right.plot(range(1, EPOCHS + 1), accuracies)
    left.set(xlabel="epoch", ylabel="training loss")
    right.set(xlabel="epoch", ylabel="held-out accuracy")
    left.legend()
    figure.savefig(path)
    print(f"The curves are in {path}")


if __name__ == "__main__":
    main()
