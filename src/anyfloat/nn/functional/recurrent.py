"""One layer of an LSTM or a GRU in one direction. All that it stores is wide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyfloat.core.derivatives import record_several
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.exp_log import sigmoid, tanh
from anyfloat.ops.manipulation.concat_split import concat, split, unstack
from anyfloat.ops.results import evaluate
from anyfloat.transforms.fuse import fuse


class Weights(NamedTuple):
    """In the order of the state dict."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None = None


def _lstm_gates(shares: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """From the input's share of each gate, and then the state's."""
    admit, keep, new, show = (a + b for a, b in zip(shares[:4], shares[4:], strict=True))
    return sigmoid(admit), sigmoid(keep), tanh(new), sigmoid(show)


@fuse
def _lstm_forward(cell: Tensor, *shares: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, new, show = _lstm_gates(shares)
    cell = keep * cell + admit * new
    return show * tanh(cell), cell


@fuse
def _lstm_backward(of_hidden: Tensor, of_cell: Tensor, cell: Tensor, *shares: Tensor) -> tuple[Tensor, ...]:
    admit, keep, new, show = _lstm_gates(shares)
    squashed = tanh(keep * cell + admit * new)
    of_cell = of_cell + of_hidden * show * (1 - squashed * squashed)
    return (
        of_cell * keep,
        of_cell * new * admit * (1 - admit),
        of_cell * cell * keep * (1 - keep),
        of_cell * admit * (1 - new * new),
        of_hidden * squashed * show * (1 - show),
    )


def _lstm_step(cell: Tensor, given: Tensor, own: Tensor) -> list[Tensor]:
    """Its derivative is one kernel, where that of the fused function would be one for each result."""

    def derivative(
        gradients: Sequence[Tensor | None], cell: Tensor, given: Tensor, own: Tensor
    ) -> Sequence[Tensor]:
        seeds = [0.0 if each is None else each for each in gradients]
        of_cell, *of_gates = _lstm_backward(*seeds, cell, *split(given, 4, -1), *split(own, 4, -1))
        of_shares = concat(of_gates, axis=-1)
        return of_cell, of_shares, of_shares

    results = list(_lstm_forward(cell.detach(), *split(given.detach(), 4, -1), *split(own.detach(), 4, -1)))
    record_several("LSTM", results, (cell, given, own), derivative, (cell, given, own))
    return results


def _gru_gates(hidden: Tensor, *shares: Tensor) -> Tensor:
    """From the input's share of each gate, the state's, and then any biases of the state's."""
    given = shares[:3]
    own = list(shares[3:6])
    for number, bias in enumerate(shares[6:]):
        own[number] = own[number] + bias
    new = tanh(given[2] + sigmoid(given[0] + own[0]) * own[2])
    return new + sigmoid(given[1] + own[1]) * (hidden - new)


def run_layer(
    x: Tensor, state: Sequence[Tensor], weights: Weights, wide: Format, *, is_reversed: bool = False
) -> tuple[list[Tensor], Sequence[Tensor]]:
    """The output of each step of (steps, batch, features), and the last state. An LSTM's state is a pair."""
    is_lstm = len(state) == 2
    state = [astype(each, wide, copy=False) for each in state]
    bias = weights.bias_ih
    own_biases = []
    if bias is not None and weights.bias_hh is not None:
        if is_lstm:
            bias = evaluate(lambda a, b: astype(a, wide) + astype(b, wide), bias, weights.bias_hh)
        else:
            own_biases = split(weights.bias_hh, 3)
    given = einsum("tbi,gi->tbg", x, weights.weight_ih, dtype=wide, addend=bias, beta=int(bias is not None))
    order = -1 if is_reversed else 1
    outputs = []
    for shares in unstack(given)[::order]:
        own = einsum("bi,gi->bg", state[0], weights.weight_hh, dtype=wide)
        if is_lstm:
            state = _lstm_step(state[1], shares, own)
        else:
            state = [evaluate(_gru_gates, state[0], *split(shares, 3, -1), *split(own, 3, -1), *own_biases)]
        if weights.weight_hr is not None:
            state[0] = einsum("bi,gi->bg", state[0], weights.weight_hr, dtype=wide)
        outputs.append(state[0])
    return outputs[::order], state
