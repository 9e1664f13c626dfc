"""LSTMs and GRUs, and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError, ShapeError
from anyfloat.formats import Format, FormatLike, promote, widest_arithmetic
from anyfloat.layout import Shape
from anyfloat.nn.functional.checks import real_number
from anyfloat.nn.functional.dropping import dropout
from anyfloat.nn.functional.recurrent import Weights, run_layer
from anyfloat.nn.layer import Layer
from anyfloat.ops.creation import zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.manipulation.concat_split import concat, stack
from anyfloat.ops.manipulation.views import reshape, swapaxes
from anyfloat.runtime.devices import DeviceLike


class _Recurrent(Layer):
    _GATES: ClassVar[int]

    @property
    def _is_lstm(self) -> bool:
        return self._GATES == 4

    def __init__(self, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        super().__init__()
        self.input_size = self._count("input_size", input_size)
        self.hidden_size = self._count("hidden_size", hidden_size)
        self.bias = bias
        self.proj_size = as_integer(type(self).__name__, "proj_size", proj_size)
        if not 0 <= proj_size < (hidden_size if self._is_lstm else 1):
            raise ArgumentError(
                f"{type(self).__name__}: proj_size must be 0, or for an LSTM below hidden_size; got "
                f"{proj_size}"
            )

    def _count(self, name: str, given: int) -> int:
        if (count := as_integer(type(self).__name__, name, given)) < 1:
            raise ArgumentError(f"{type(self).__name__}: {name} must be at least 1, got {count}")
        return count

    def _add_weights(self, suffix: str, inputs: int, device: DeviceLike, dtype: FormatLike | None) -> None:
        rows = self._GATES * self.hidden_size
        shapes: dict[str, Shape] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.proj_size or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, self._empty_parameter(shape, device, dtype))

    def reset_parameters(self) -> None:
        self._init_uniform(self.hidden_size**-0.5, *self.parameters(recurse=False))

    def _weights(self, suffix: str) -> Weights:
        found: list[Any] = [getattr(self, name + suffix, None) for name in Weights._fields]
        return Weights(*found)

    def _input(self, given: Tensor, axes: str) -> Tensor:
        """Check an input. `axes` names its axes before the features. The batch's may be left out."""
        op = type(self).__name__
        x = as_tensor(op, given)
        rank = axes.count(",") + 2
        if x.ndim not in (rank - 1, rank) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{op}: expected ({axes}, {self.input_size}), with or without a batch; got {x.shape}"
            )
        if x.dtype.kind != "f":
            raise OperandError(f"{op}: the input must hold real floats, got {x.dtype}; use astype")
        return x

    def _initial_state(self, hx: Any, x: Tensor, leading: Shape) -> tuple[list[Tensor], Format, Format]:
        """The first state, the result's format and that of the arithmetic."""
        op = type(self).__name__
        formats = [x.dtype, *(each.dtype for each in self.parameters())]
        # Block weights have float32 biases, which must not widen the result.
        format = promote([x.dtype, next(self.parameters()).dtype])
        shapes = [(*leading, self.proj_size or self.hidden_size)]
        if self._is_lstm:
            shapes.append((*leading, self.hidden_size))
        if hx is None:
            wide = widest_arithmetic(formats)
            return [zeros(each, wide, device=x.device) for each in shapes], format, wide
        if self._is_lstm and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise OperandError(f"{op}: hx must be a pair (h, c) or None, got {type(hx).__name__}")
        state = [as_tensor(op, each) for each in (hx if self._is_lstm else [hx])]
        if [each.shape for each in state] != shapes:
            expected = " and ".join(map(str, shapes))
            got = " and ".join(str(each.shape) for each in state)
            raise ShapeError(f"{op}: for this input, hx must have shape {expected}; got {got}")
        formats += [each.dtype for each in state]
        return state, format, widest_arithmetic(formats)

    def _final_state(self, state: Sequence[Tensor], hx: Any, format: Format) -> Any:
        """Round the last state.

        A state that was given wider than the result stays so, and then nothing is lost between calls.
        """
        if hx is not None:
            format = promote(
                [format, *(as_tensor("hx", each).dtype for each in (hx if len(state) == 2 else [hx]))]
            )
        rounded = tuple(astype(each, format, copy=False) for each in state)
        return rounded if len(state) == 2 else rounded[0]

    def extra_repr(self) -> str:
        defaults = {
            "proj_size": 0,
            "num_layers": 1,
            "bias": True,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
        }
        changed = [
            f", {name}={getattr(self, name)}"
            for name, usual in defaults.items()
            if getattr(self, name, usual) != usual
        ]
        return f"{self.input_size}, {self.hidden_size}" + "".join(changed)


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        x = self._input(input, "batch")
        state, format, wide = self._initial_state(hx, x, x.shape[:-1])
        if x.ndim == 1:
            state = [each[None] for each in state]
        _, last = run_layer(x[None] if x.ndim == 2 else x[None, None], state, self._weights(""), wide)
        return self._final_state(last if x.ndim == 2 else [each[0] for each in last], hx, format)


class _Layers(_Recurrent):
    num_layers: int
    batch_first: bool
    dropout: float
    bidirectional: bool

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: FormatLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, proj_size)
        self.dropout = real_number(type(self).__name__, "dropout", dropout, 0, 1)
        self.num_layers = self._count("num_layers", num_layers)
        self.batch_first = batch_first
        self.bidirectional = bidirectional
        for layer in range(num_layers):
            inputs = (proj_size or hidden_size) * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", inputs, device, dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Do nothing, since the weights need not lie together in memory."""

    @property
    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        x = self._input(input, "batch, steps" if self.batch_first else "steps, batch")
        is_batched = x.ndim == 3
        count = self.num_layers * len(self._directions)
        if not is_batched:
            x = x[:, None]
        elif self.batch_first:
            x = swapaxes(x, 0, 1)
        if not x.shape[0]:
            raise ShapeError(f"{type(self).__name__}: needs at least one step, got shape {input.shape}")
        leading = (count, x.shape[1]) if is_batched else (count,)
        first, format, wide = self._initial_state(hx, x, leading)
        first = first if is_batched else [each[:, None] for each in first]
        last = list[Sequence[Tensor]]()
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            sides = []
            for direction in self._directions:
                weights = self._weights(f"_l{layer}{direction}")
                state = [each[len(last)] for each in first]
                outputs, final = run_layer(x, state, weights, wide, is_reversed=bool(direction))
                sides.append(stack(outputs))
                last.append(final)
            x = concat(sides, axis=-1) if self.bidirectional else sides[0]
        x = astype(x, format, copy=False)
        ends = [reshape(stack(each), (*leading, each[0].shape[-1])) for each in zip(*last, strict=True)]
        if not is_batched:
            x = x[:, 0]
        elif self.batch_first:
            x = swapaxes(x, 0, 1)
        return x, self._final_state(ends, hx, format)


class LSTM(_Layers):
    """Long short-term memory. It gives each step's output, and the last `(h, c)` of each layer and direction.

    >>> import anyfloat as af
    >>> output, (h, c) = af.nn.LSTM(3, 4, num_layers=2, dtype="bf16")(af.ones((5, 1, 3), dtype="bf16"))
    >>> output.shape, h.shape, c.dtype
    ((5, 1, 4), (2, 1, 4), bfloat16)
    """

    _GATES = 4


class GRU(_Layers):
    """Gated recurrent units. It gives each step's output, and the last `h` of each layer and direction.

    >>> import anyfloat as af
    >>> output, h = af.nn.GRU(3, 4, bidirectional=True)(af.ones((5, 3)))
    >>> output.shape, h.shape
    ((5, 8), (2, 4))
    """

    _GATES = 3


class LSTMCell(_Cell):
    """One step of an `LSTM`. It gives the next `(h, c)`.

    >>> import anyfloat as af
    >>> [each.shape for each in af.nn.LSTMCell(3, 4)(af.ones((2, 3)))]
    [(2, 4), (2, 4)]
    """

    _GATES = 4


class GRUCell(_Cell):
    """One step of a `GRU`. It gives the next `h`.

    >>> import anyfloat as af
    >>> af.nn.GRUCell(3, 4)(af.ones(3)).shape
    (4,)
    """

    _GATES = 3
