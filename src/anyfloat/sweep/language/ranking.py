"""The divergence with one matrix at a time in a narrow format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from anyfloat import nn
from anyfloat.core import interception
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.sweep.language.scoring import Reference, hidden_states
from anyfloat.sweep.language.variants import Variant
from anyfloat.sweep.layers import Layer, Site
from anyfloat.sweep.layers import ranked as ranked_layers
from anyfloat.sweep.ledger import Ledger
from anyfloat.sweep.measures import losses
from anyfloat.sweep.metrics import Score
from anyfloat.sweep.modules.uses import Survey
from anyfloat.sweep.ranges import Range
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

    survey = Survey(variant.originals, model.dtype)
    with interception.intercepting(survey):
        for window in reference.windows:
            model._logits(hidden_states(model, window))
    ledger = Ledger()
    sites = {}
    scores = {}
    sizes = {}
    for done, (name, layer) in enumerate(variant.layers.items()):
        progress(done, len(variant.layers), name)
        variant.become({name: format})
        score = reference.score(model, partial(states, depths.get(layer, 0)))
        ledger.count(name, losses(variant.originals[name], layer.weight))
        sites[name] = Site(Range.of(variant.originals[name]), survey.inputs.get(name))
        scores[name] = Score(score.kl, score.kl_error, score.top1)
        sizes[name] = layer.weight.nbytes
    variant.become({})
    return ranked_layers(format, sites, scores, sizes, ledger, power=1)
