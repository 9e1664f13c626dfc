"""Pretrained models of transformers through `torch.compile(backend="anyfloat")`, beside eager PyTorch."""

from functools import partial

from benchmarks.results import Result
from benchmarks.timing import race

#: Each model's batch sizes, with the length of the text for one that reads text.
CASES = {
    "sentence-transformers/all-MiniLM-L6-v2": ((1, 16), (1, 128), (32, 128)),
    "google/vit-base-patch16-224": ((1, None), (8, None)),
}


def inputs_for(batch, length):
    import torch

    generator = torch.Generator().manual_seed(0)
    if length is None:
        return {"pixel_values": torch.randn(batch, 3, 224, 224, generator=generator)}
    ids = torch.randint(1000, 20_000, (batch, length), generator=generator)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def pytorch(rounds):
    import torch
    import transformers

    for name, sizes in CASES.items():
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        compiled = torch.compile(model, backend="anyfloat", dynamic=False)
        for batch, length in sizes:
            inputs = inputs_for(batch, length)
            ours = torch.no_grad()(partial(compiled, **inputs))
            eager = torch.no_grad()(partial(model, **inputs))
            ours(), ours()  # the third call is a replay
            torch.testing.assert_close(ours()[0], eager()[0], rtol=1e-3, atol=1e-3)
            times = race({"ours": ours}, {"eager PyTorch": eager}, rounds=rounds, seconds=1)
            case = f"{name.partition('/')[2]}, {batch} x {f'{length} tokens' if length else '224 x 224'}"
            yield Result(case, "float32", times["ours"], "eager PyTorch", times["eager PyTorch"], 1)
