"""One recorded call of a function, and the backward passes through it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from anyfloat.autograd import engine
from anyfloat.core import tape
from anyfloat.core.apply import apply
from anyfloat.core.arguments import as_integers
from anyfloat.core.copies import straight_through
from anyfloat.core.primitives import Composite, Vjp
from anyfloat.core.tape import Record
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, OperandError
from anyfloat.ops.creation import asarray, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.precision import loss_scale
from anyfloat.transforms.pytree import leaves, map_leaves

_ALIAS = Composite("grad", lambda wanted, x: (x.detach(), Vjp(straight_through)))


def argument_numbers(op: str, fn: Any, argnums: Any) -> tuple[int, ...]:
    if not callable(fn):
        raise OperandError(f"{op}: expected a function, got {type(fn).__name__}; for a tensor, see backward")
    return as_integers(op, "argnums", argnums)


def source(x: Tensor) -> tuple[Tensor, Record]:
    """Give an alias to differentiate by, with its record, which a write to the alias would replace."""
    alias = apply(_ALIAS, (x,))
    alias = alias if alias._record else tape.make_leaf(alias, "grad")
    assert alias._record
    return alias, alias._record


def retire(sources: Iterable[Record | None]) -> None:
    """Call this once a function of some sources has returned, so that they nest no later derivative."""
    for each in sources:
        if each and not each.parents:
            each.is_frozen = True


def pulled_back(
    roots: Sequence[Record | None], cotangents: Sequence[Tensor | None], sources: Collection[Record]
) -> dict[Record, Tensor]:
    """Give the wide gradient that reaches each of some records, from the cotangents of some others."""
    pairs = [(root, x) for root, x in zip(roots, cotangents, strict=True) if root and x is not None]
    if not pairs:
        return {}
    root, seed = pairs[0]
    if len(pairs) > 1:
        root, seed = tape.joint_root(*zip(*pairs, strict=True))
    ordered = engine.history(root, sources)
    with loss_scale.passing_back(ordered):
        return engine.gradients(ordered, seed, sources, retain=True)


class Linearization:
    """The call `fn(*arguments, **keywords)`, to be differentiated by the numbered arguments."""

    def __init__(
        self,
        op: str,
        fn: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        numbers: Sequence[int],
    ) -> None:
        if not all(-len(arguments) <= number < len(arguments) for number in numbers):
            shown = numbers[0] if len(numbers) == 1 else tuple(numbers)
            raise ArgumentError(
                f"{op}: argnums is {shown}, and the call has {len(arguments)} positional arguments"
            )
        self._device = next((each.device for each in leaves(arguments) if isinstance(each, Tensor)), None)
        self._records: dict[int, Record] = {}
        inputs = list(arguments)
        for number in {number % len(inputs) for number in numbers}:
            inputs[number] = map_leaves(self._source, inputs[number])
        #: The numbered arguments.
        self.inputs = tuple(map_leaves(lambda x: x, inputs[number], copies=True) for number in numbers)
        self.sources = set(self._records.values())
        with tape.differentiating():
            self._value = fn(*inputs, **keywords)
            #: The leaves of the result, and their records.
            self.outputs = list(leaves(self._value))
            self.roots = [tape.record_of(op, each) for each in self.outputs]
        retire(self.sources)
        self._history = [each for root in self.roots if root for each in engine.history(root, self.sources)]
        #: Whether the result depends on tensors that are tracked outside, so that its derivatives do too.
        self.is_nested = tape.is_recording() and any(
            each in self.sources if each.parents else not each.is_frozen for each in self._history
        )

    def _source(self, given: Any) -> Tensor:
        x = asarray(given, device=self._device if isinstance(given, int | float | complex) else None)
        alias, record = source(x)
        self._records[id(alias)] = record
        return alias

    @property
    def value(self) -> Any:
        if self.is_nested:
            return self._value
        return map_leaves(lambda x: x.detach() if isinstance(x, Tensor) else x, self._value)

    def recording(self, others: Sequence[Any] = ()) -> Any:
        """Give a block that records if a derivative needs that, which also depends on some other tensors."""
        is_tracked = any(tape.record_of("grad", each) for each in others)
        return tape.recording(tape.is_recording() and (self.is_nested or is_tracked))

    def wide_gradients(self, cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Give the gradient of each leaf of the inputs."""
        found = pulled_back(self.roots, cotangents, self.sources)
        return [found.get(self._records[id(x)]) for x in leaves(self.inputs)]

    def gradients(self, cotangents: Sequence[Tensor | None]) -> tuple[Any, ...]:
        """Give the gradient of each input, from a cotangent for each leaf of the result."""
        with self.recording(cotangents), loss_scale.passing_back(self._history):
            found = iter(self.wide_gradients(cotangents))
            result: tuple[Any, ...] = map_leaves(lambda x: rounded_like(x, next(found)), self.inputs)
            return result


def rounded_like(x: Tensor, derivative: Tensor | None) -> Tensor:
    format = loss_scale.gradient_format(x.dtype)
    return zeros(x.shape, format, device=x.device) if derivative is None else astype(derivative, format)
