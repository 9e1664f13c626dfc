"""Train a small transformer to predict the next character of a text file.

python examples/characters.py book.txt --dtype bf16

Ctrl-C saves the run. The same command takes it up again, and ends with the same bits as if it had never
stopped.
"""

import argparse
import hashlib
import signal
import threading
from pathlib import Path

from rich.progress import MofNCompleteColumn, Progress

import anyfloat as af
from anyfloat import nn
from anyfloat.models.reading import read_text

WIDTH = 64
HEADS = 4
LAYERS = 2
CONTEXT = 64
BATCH = 16
SAVE_EVERY = 500


class Model(nn.Module):
    def __init__(self, characters, dtype):
        super().__init__()
        # Weights may be in any format, but a sum of many branches needs 16 bits.
        self.activations = dtype if dtype.bits >= 16 else af.float32
        self.characters = nn.Embedding(characters, WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, characters))
        self.to(dtype)

    def forward(self, ids):
        x = self.characters(ids).astype(self.activations)
        x = x + self.places(af.arange(ids.shape[1], device=ids.device)).astype(self.activations)
        for layer in self.layers:
            x = layer(x, is_causal=True)
        return self.head(x)


def train(model, ids, steps, path, origin):
    """Whether it got to the end. `origin` says which runs may be resumed."""
    optimizer = af.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = af.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=50)
    scaler = af.optim.LossScaler(init_scale=1024, enabled=model.activations == af.float16)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}
    done = 0
    if path.exists():
        saved = af.optim.unflatten_state(af.load(path))
        if saved.get("origin") != origin:
            raise SystemExit(f"{path} is a run on another text or in another format; give another --state")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        af.random.set_state(saved["random"])
        done = saved["done"]

    @af.jit
    def step():
        starts = af.random.integers(len(ids) - CONTEXT, size=(BATCH, 1), device=ids.device)
        windows = ids[starts + af.arange(CONTEXT + 1, device=ids.device)]
        optimizer.zero_grad()
        logits = model(windows[:, :-1])
        loss = nn.functional.cross_entropy(logits.reshape(BATCH * CONTEXT, -1), windows[:, 1:].reshape(-1))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        return loss

    # Ctrl-C only asks to stop, so that no step is left half done.
    stop = threading.Event()
    usual = signal.signal(signal.SIGINT, lambda *_: stop.set())
    try:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
            task = progress.add_task("loss", total=steps, completed=done)
            is_over = done >= steps
            while not is_over:
                progress.update(task, advance=1, description=f"loss {step().item():.3f}")
                done += 1
                is_over = done == steps or stop.is_set()
                if is_over or done % SAVE_EVERY == 0:
                    state = {name: part.state_dict() for name, part in parts.items()}
                    state |= {"origin": origin, "random": af.random.get_state(), "done": done}
                    af.save(path, af.optim.flatten_state(state))
    finally:
        signal.signal(signal.SIGINT, usual)
    return done >= steps


@af.no_grad()
def sample(model, ids, count):
    """It goes on from a full window of ids."""
    model.eval()
    for _ in range(count):
        logits = model(ids[None, -CONTEXT:])[0, -1:].astype(af.float32)
        noise = -af.log(-af.log(af.random.random(logits.shape, device=ids.device)))
        ids = af.concat([ids, (logits + noise).argmax(axis=1)])  # a draw from the softmax
    return ids[CONTEXT:].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--dtype", default="float32", help="of the weights, such as bf16, e4m3 or mxfp4")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--sample", type=int, default=300, help="how many characters to write at the end")
    parser.add_argument("--state", type=Path, default="characters.safetensors", help="where the run is saved")
    options = parser.parse_args()
    try:
        text = read_text(options.text)
        dtype = af.dtype(options.dtype)
        if len(text) <= CONTEXT:
            parser.error(f"{options.text} has {len(text)} characters, and more than {CONTEXT} are needed")
        if options.state.suffix != ".safetensors" or not options.state.parent.is_dir():
            parser.error(f"--state must be a .safetensors file in a folder that exists, got {options.state}")
        alphabet = sorted(set(text))
        numbers = {character: number for number, character in enumerate(alphabet)}
        ids = af.asarray([numbers[each] for each in text], device=options.device)
        af.random.seed(0)
        model = Model(len(alphabet), dtype).to(options.device)
        origin = [hashlib.sha256(text.encode()).hexdigest(), str(dtype)]
        if train(model, ids, options.steps, options.state, origin):
            print("".join(alphabet[each] for each in sample(model, ids[:CONTEXT], options.sample)))
        else:
            print(f"Stopped and saved in {options.state}. Run the same command to go on.")
    except (OSError, af.Error) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
