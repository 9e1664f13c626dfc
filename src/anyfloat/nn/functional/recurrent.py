"""One layer of an LSTM or a GRU in one direction. All that it stores is wide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anyfloat.core.apply import apply_many
from anyfloat.core.formulas import evaluate
from anyfloat.core.primitives import Vjp, Wanted, composite
from anyfloat.core.tensor import Tensor
from anyfloat.formats import Format
from anyfloat.ops.contraction.einsum import einsum
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.elementwise.exp_log import sigmoid, tanh
from anyfloat.ops.manipulation.concat_split import concat, split, unstack
from anyfloat.transforms.fuse import fuse


class Weights(NamedTuple):
    """The weights of one layer and direction, in the order of the state dict."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None
    bias_hh: Tensor | None
    weight_hr: Tensor | None = None


def _lstm_gates(projections: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The four gates, from the input's projection for each, and then the hidden state's."""
    input_gate, forget_gate, candidate, output_gate = (
        a + b for a, b in zip(projections[:4], projections[4:], strict=True)
    )
    return sigmoid(input_gate), sigmoid(forget_gate), tanh(candidate), sigmoid(output_gate)


@fuse
def _lstm_forward(cell: Tensor, *projections: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, candidate, output_gate = _lstm_gates(projections)
    cell = forget_gate * cell + input_gate * candidate
    return output_gate * tanh(cell), cell


@fuse
def _lstm_backward(
    grad_hidden: Tensor, grad_cell: Tensor, cell: Tensor, *projections: Tensor
) -> tuple[Tensor, ...]:
    input_gate, forget_gate, candidate, output_gate = _lstm_gates(projections)
    squashed = tanh(forget_gate * cell + input_gate * candidate)
    grad_cell = grad_cell + grad_hidden * output_gate * (1 - squashed * squashed)
    return (
        grad_cell * forget_gate,
        grad_cell * candidate * input_gate * (1 - input_gate),
        grad_cell * cell * forget_gate * (1 - forget_gate),
        grad_cell * input_gate * (1 - candidate * candidate),
        grad_hidden * squashed * output_gate * (1 - output_gate),
    )


@composite("LSTM")
def _lstm_step(
    wanted: Wanted, cell: Tensor, from_input: Tensor, from_hidden: Tensor
) -> tuple[Sequence[Tensor], Vjp]:
    """The next hidden and cell states.

    The VJP is one kernel, where that of the fused function would be one for each result.
    """

    def derivative(
        gradients: Sequence[Tensor | None], cell: Tensor, from_input: Tensor, from_hidden: Tensor
    ) -> Sequence[Tensor]:
        seeds: list[Any] = [0.0 if each is None else each for each in gradients]
        grad_cell, *grad_gates = _lstm_backward(
            *seeds, cell, *split(from_input, 4, -1), *split(from_hidden, 4, -1)
        )
        grad_projections = concat(grad_gates, axis=-1)
        return grad_cell, grad_projections, grad_projections

    results = _lstm_forward(cell, *split(from_input, 4, -1), *split(from_hidden, 4, -1))
    return results, Vjp(derivative, (cell, from_input, from_hidden))


def _gru_gates(hidden: Tensor, *projections: Tensor) -> Tensor:
    """The next hidden state, from the input's projection for each gate, the state's, and any state biases."""
    from_input = projections[:3]
    from_hidden = list(projections[3:6])
    for number, bias in enumerate(projections[6:]):
        from_hidden[number] = from_hidden[number] + bias
    candidate = tanh(from_input[2] + sigmoid(from_input[0] + from_hidden[0]) * from_hidden[2])
    return candidate + sigmoid(from_input[1] + from_hidden[1]) * (hidden - candidate)


def run_layer(
    x: Tensor, state: Sequence[Tensor], weights: Weights, wide: Format, *, is_reversed: bool = False
) -> tuple[list[Tensor], Sequence[Tensor]]:
    """The output of each step of (steps, batch, features), and the last state. An LSTM's state is a pair."""
    is_lstm = len(state) == 2
    state = [astype(each, wide, copy=False) for each in state]
    bias = weights.bias_ih
    hidden_biases = []
    if bias is not None and weights.bias_hh is not None:
        if is_lstm:
            bias = evaluate(lambda a, b: astype(a, wide) + astype(b, wide), bias, weights.bias_hh)
        else:
            hidden_biases = split(weights.bias_hh, 3)
    from_input = einsum(
        "tbi,gi->tbg", x, weights.weight_ih, dtype=wide, addend=bias, beta=int(bias is not None)
    )
    order = -1 if is_reversed else 1
    outputs = []
    for projections in unstack(from_input)[::order]:
        from_hidden = einsum("bi,gi->bg", state[0], weights.weight_hh, dtype=wide)
        if is_lstm:
            state = list(apply_many(_lstm_step, (state[1], projections, from_hidden)))
        else:
            state = [
                evaluate(
                    _gru_gates,
                    state[0],
                    *split(projections, 3, -1),
                    *split(from_hidden, 3, -1),
                    *hidden_biases,
                )
            ]
        if weights.weight_hr is not None:
            state[0] = einsum("bi,gi->bg", state[0], weights.weight_hr, dtype=wide)
        outputs.append(state[0])
    return outputs[::order], state
