"""The divergence with one matrix at a time in a narrow format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from anyfloat import nn
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.sweep.language.report import Layer
from anyfloat.sweep.language.scoring import Reference, hidden_states
from anyfloat.sweep.language.variants import Variant
from anyfloat.sweep.trials import Progress


@contextmanager
def _memoized(blocks: Sequence[nn.Module], outputs: dict[nn.Module, Tensor]) -> Iterator[None]:
    """Inside this context, each of `blocks` runs only if `outputs` does not have their result yet."""

    def forward(block: nn.Module, *arguments: Any) -> Tensor:
        if block not in outputs:
            outputs[block] = type(block).forward(block, *arguments)
        return outputs[block]

    for block in blocks:
        vars(block)["forward"] = partial(forward, block)
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]


def ranked(variant: Variant, reference: Reference, format: Format, progress: Progress) -> list[Layer]:
    """Rank the matrices, the most sensitive first.

    The blocks before a matrix are not run again, which halves the work.
    """
    model = variant.model
    (blocks,) = (list(each) for each in model.modules() if isinstance(each, nn.ModuleList))
    depths = {layer: depth for depth, block in enumerate(blocks) for layer in block.modules()}
    outputs: list[dict[nn.Module, Tensor]] = [{} for _ in reference.windows]

    def states(depth: int, number: int) -> Tensor:
        with _memoized(blocks[:depth], outputs[number]):
            return hidden_states(model, reference.windows[number])

    found = []
    for done, (name, layer) in enumerate(variant.layers.items()):
        progress(done, len(variant.layers), name)
        variant.become({name: format})
        score = reference.score(model, partial(states, depths.get(layer, 0)))
        found.append(Layer(name, format, score.kl, score.top1, layer.weight.nbytes))
    variant.become({})
    return sorted(found, key=lambda each: -each.kl)
