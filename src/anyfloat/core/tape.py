"""The tape: each tensor that gradients flow through has a record of how it was made."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

from anyfloat.core.primitives import Derivative, KernelPrimitive, Kind, Vjp
from anyfloat.core.saving import Saved
from anyfloat.core.tensor import Tensor
from anyfloat.errors import GradientError
from anyfloat.formats import float32
from anyfloat.process.scopes import changing, setting
from anyfloat.runtime import batches
from anyfloat.runtime.views import Spec, dense_spec

_recording: ContextVar[bool] = ContextVar("recording", default=True)
is_recording = _recording.get


NOT_RECORDING = {_recording: False}
recording = partial(changing, _recording)

_differentiating: ContextVar[bool] = ContextVar("differentiating", default=False)
#: Whether the function of an `af.grad` is running, whose whole purpose is the gradient.
is_differentiating = _differentiating.get


def differentiating() -> setting:
    return setting({_recording: True, _differentiating: True})


#: A journal is told of an object, and of the attributes that are about to change.
Journal = Callable[[object, Sequence[str]], None]
_journals: ContextVar[tuple[Journal, ...]] = ContextVar("journals", default=())


def journaling(journal: Journal) -> setting:
    return setting({_journals: (*_journals.get(), journal)})


def remember(owner: object, *names: str) -> None:
    """Call this before changing what the tape knows of a tensor that exists, so that it can be undone."""
    for journal in _journals.get():
        journal(owner, names)


next_number = itertools.count().__next__
_NO_BATCHES = frozenset[batches.Batch]()


class Record:
    """`function(gradient, *saved)` gives a gradient for each parent. A leaf has no parents."""

    __slots__ = (
        "__weakref__",
        "after_backward",
        "batches",
        "function",
        "gradient",
        "is_frozen",
        "name",
        "number",
        "parents",
        "saved",
        "spec",
        "wide_gradient",
    )

    def __init__(
        self,
        name: str,
        spec: Spec,
        parents: Sequence[Record | None] = (),
        function: Callable[..., Sequence[Tensor | None]] | None = None,
        saved: Sequence[Any] = (),
    ) -> None:
        self.name = name
        self.spec = spec
        self.parents = parents
        self.function = function
        #: Its place among all records, after its parents'.
        self.number = next_number()
        #: The batches of `vmap` in which each example has a gradient of its own.
        self.batches = _NO_BATCHES
        self.saved = [Saved(each) if isinstance(each, Tensor) else each for each in saved]
        #: What `backward` has added up for a leaf.
        self.gradient: Tensor | None = None
        #: The same before rounding, with the version of `gradient` that it stands for.
        self.wide_gradient: tuple[Tensor, int] | None = None
        #: Whether it is a leaf that collects no gradient for now.
        self.is_frozen = False
        #: For a leaf, what is called at the end of each `backward` that reaches it. Leaves may share one.
        self.after_backward: Callable[[], None] | None = None

    def pass_back(self, gradient: Tensor, **options: Any) -> Sequence[Tensor | None]:
        if self.function is None:
            raise GradientError(
                f"backward: the record of {self.name} was freed by an earlier backward; "
                "compute the value again, or pass retain_graph=True the first time"
            )
        saved = (each.restore(self.name) if isinstance(each, Saved) else each for each in self.saved)
        return self.function(gradient, *saved, **options)

    def free(self) -> None:
        """Let go of the saved operands. A record that saved none can be passed through again."""
        if any(isinstance(each, Saved) for each in self.saved):
            remember(self, "function", "saved")
            self.function = None
            self.saved = []


class Overwrite(Record):
    """The record of a write to a part of its first parent.

    Its function gets a gradient that nothing else refers to, and gives that back for the first parent,
    changed in place. So it costs the part and not the whole.
    """

    __slots__ = ()


class Summing(Record):
    """The record of an op that can add up the examples' gradients of an operand that they share, as it goes.

    Its function may be given `summed`: for each parent, the batches that it may sum over. A gradient for
    each example would take far more memory and time, if the operand is a weight.
    """

    __slots__ = ()


class Tap(Record):
    """A leaf that keeps no gradient. Each part of it is handed to `take` as soon as it has been computed."""

    __slots__ = ("take",)

    def __init__(self, spec: Spec, take: Callable[[Tensor], None]) -> None:
        super().__init__("leaf", spec)
        self.take = take


def _noted(new: Record, *results: Tensor) -> Record:
    if batches.in_use:
        of_parents = (each.batches for each in new.parents if each)
        new.batches = _NO_BATCHES.union(*map(batches.all_of, results), *of_parents)
    return new


def make_leaf(x: Tensor, name: str = "leaf") -> Tensor:
    if x.dtype.kind not in "fc":
        raise GradientError(
            f"requires_grad: only float tensors have gradients, and this is {x.dtype}; use astype"
        )
    x._record = _noted(Record(name, x._spec), x)
    x._rewrites = None
    return x


def record_of(name: str, operand: Any) -> Record | None:
    """An operand's record, if gradients flow through it here."""
    if type(operand) is not Tensor or not is_recording():
        return None
    if operand._rewrites is not None and operand._rewrites != operand._storages[0].rewrites:
        raise GradientError(
            f"{name}: an operand is a view that was made before a gradient-tracked write to its base; "
            "make the view again after the write"
        )
    record = operand._record
    if operand._storages[0].rewrites < 0 and record and record.parents and operand._rewrites is None:
        raise GradientError(
            f"{name}: an operand is the base of a view that a layer changed with inplace=True, which "
            "gradients cannot follow; leave out inplace, and assign the result to the base"
        )
    return record


def refuse_gradient(op: str, operand: Any, way_out: str) -> None:
    """For an argument that no gradient flows to, which must not pass for having a gradient of zero."""
    if record_of(op, operand):
        raise GradientError(f"{op}: no gradient flows to its parameters; detach them, or {way_out}")


def record(
    name: str, result: Tensor, parents: Sequence[Record | None], vjp: Vjp, kind: type[Record] = Record
) -> None:
    """Put a result on the tape, unless its format has no gradients."""
    if result._spec.format.kind in "fc":
        result._record = _noted(kind(name, result._spec, parents, vjp.function, vjp.saved), result)


class _Pieces(Tensor):
    """The gradients of several results, each under its number.

    To the backward pass it is an empty gradient, and adding two only gathers their pieces. So a VJP that
    needs them all is called once.
    """

    __slots__ = ("pieces",)
    pieces: dict[int, Tensor]

    def __add__(self, other: Any) -> Tensor:
        self.pieces.update(other.pieces)
        return self


def _piece(number: int, gradient: Tensor) -> tuple[Tensor]:
    result = object.__new__(_Pieces)
    result._spec = dense_spec(float32, (0,), gradient.device)
    result._storages = ()
    result._record = None
    result._rewrites = None
    result.pieces = {number: gradient}
    return (result,)


def joint_root(roots: Sequence[Record], cotangents: Sequence[Tensor]) -> tuple[Record, Tensor]:
    """Give a record and a gradient for it, from which a backward pass reaches several with theirs."""
    (seed,) = _piece(0, cotangents[0])
    return _noted(Record("grad", seed._spec, roots, lambda _: cotangents)), seed


def record_jointly(name: str, results: Sequence[Tensor], parents: Sequence[Record | None], vjp: Vjp) -> None:
    """Record some results whose VJP takes a list of their gradients, with None for those that have none."""
    if not results:
        return
    count = len(results)
    function = vjp.function

    def together(gathered: _Pieces, *saved: Any) -> Sequence[Tensor | None]:
        return function([gathered.pieces.get(number) for number in range(count)], *saved)

    whole = Record(name, dense_spec(float32, (0,), results[0].device), parents, together, vjp.saved)
    _noted(whole, *results)
    for number, result in enumerate(results):
        record(name, result, (whole,), Vjp(partial(_piece, number)))


@lru_cache(maxsize=1 << 12)
def _derivative(
    primitive: KernelPrimitive, kinds: tuple[Kind, ...], wanted: tuple[bool, ...], result: int
) -> Derivative | None:
    return primitive.derivative(kinds, wanted, result)


def record_kernel(primitive: KernelPrimitive, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
    """Record the results of a kernel, if gradients flow through any of its operands."""
    parents = [record_of(primitive.name, operand) for operand in operands]
    if not any(parents):
        return
    kinds = tuple([operand._spec if type(operand) is Tensor else operand.__class__ for operand in operands])
    wanted = tuple([parent is not None for parent in parents])
    for number, result in enumerate(results):
        if result.dtype.kind in "fc" and (derivative := _derivative(primitive, kinds, wanted, number)):
            saved = [operands[needed] for needed in derivative.needs]
            kind = Summing if derivative.sums_examples else Record
            result._record = _noted(
                kind(primitive.name, result._spec, parents, derivative.function, saved), result
            )
