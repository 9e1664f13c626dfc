"""`DataParallel`: one model on every rank, with gradients averaged at the end of `backward`."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, count
from typing import Any

from anyfloat.core import capture, copies, tape, writes
from anyfloat.core.arguments import as_integer
from anyfloat.core.host_calls import host_call
from anyfloat.core.tensor import Tensor
from anyfloat.distributed import absences, sums
from anyfloat.distributed.collectives import from_root
from anyfloat.distributed.job import World, init
from anyfloat.distributed.wire import averaged, unit_of, wire_format
from anyfloat.errors import ArgumentError, CaptureError, OperandError
from anyfloat.formats import Format, FormatLike, arithmetic_format, gradient_format
from anyfloat.nn.module import Module
from anyfloat.ops import streams
from anyfloat.ops.creation import asarray, empty, zeros

_OP = "DataParallel"
_RESIDUALS_VERSION = 1
#: This factor spreads a rank's number over a key's bits: 2^64 over the golden ratio.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15

#: This numbers the models, so that the gradients of one are not averaged with those of its twin.
_numbers = count(1)

_Named = tuple[str, Tensor]


class DataParallel(Module):
    """A model that starts as rank 0's, and whose gradients are averaged over the ranks by `backward`.

    `wire` is a narrower format to send gradients in, with error feedback. A parameter that no rank has used
    keeps a gradient of None, unless `zero_unused` is set. With `broadcast_buffers`, all take rank 0's buffers
    when gradients are averaged, or another's if `weighted` has left out its batch.

    >>> import anyfloat as af
    >>> model = af.distributed.DataParallel(af.nn.Linear(2, 1), wire="e4m3")
    >>> model(af.ones((4, 2))).mean().backward()
    >>> model.module.weight.grad.tolist()
    [[1.0, 1.0]]
    """

    def __init__(
        self,
        module: Module,
        *,
        wire: FormatLike | None = None,
        bucket_bytes: int = 16 << 20,
        broadcast_buffers: bool = True,
        zero_unused: bool = False,
    ) -> None:
        super().__init__()
        world = init()
        with world._checking(_OP):
            if not isinstance(module, Module):
                raise OperandError(f"{_OP}: expected an nn.Module, got {type(module).__name__}")
            self._wire = None if wire is None else wire_format(wire)
            self._bucket_bytes = as_integer(_OP, "bucket_bytes", bucket_bytes)
            if self._bucket_bytes < 1:
                raise ArgumentError(f"{_OP}: bucket_bytes must be positive, got {bucket_bytes}")
            if world.size > 1:
                for name, each in module.named_parameters():
                    writes.check_writable(f"{_OP}: {name}", each)
        self.module = module
        self._training = module.training
        self._shares_buffers = bool(broadcast_buffers)
        self._zeroes_unused = bool(zero_unused)
        self._residuals: dict[str, Tensor] = {}
        #: These count the `no_sync`s entered outside a capture, which a replay depends on, and inside one.
        self._pauses = [0, 0]
        self._number = 0
        if world.size == 1:
            return
        named = [*module.named_parameters(), *_writable_buffers(module)]
        world._agree(
            _OP,
            f"with {len(named)} tensors, wire={self._wire}, bucket_bytes={self._bucket_bytes}, "
            f"broadcast_buffers={self._shares_buffers}, zero_unused={self._zeroes_unused}",
        )
        self._number = next(_numbers)
        absences.watch(self)
        with tape.recording(False):
            for name, x in named:
                copies.copy_planes(x, from_root(world, _OP, [x], 0, f"{name}: ")[0])
                writes.mark_written(x, tracked=False)
        self._install_hooks()

    def _install_hooks(self) -> None:
        """Hook each parameter's record, anew since converting or unfreezing a parameter gives it another.

        The hook is weak, so that dropping the wrapper frees the module.
        """
        hook = partial(_call_if_alive, weakref.WeakMethod(self._average))
        for each in self.module.parameters():
            if each._record:
                each._record.after_backward = hook

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        world = init()
        if world.size > 1 and tape.is_recording():
            self._install_hooks()
        with _own_random_numbers(world.rank):
            return self.module(*arguments, **keywords)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """A `backward` in here sends nothing. The next one outside averages all that has been added up."""
        counter = 0 if capture.current() is None else 1
        self._pauses[counter] += 1
        try:
            yield
        finally:
            self._pauses[counter] -= 1

    def _average(self) -> None:
        if capture.guard(lambda: bool(self._pauses[0])) or self._pauses[1]:
            return
        world = init()
        named = [(name, each) for name, each in self.module.named_parameters() if each.requires_grad]
        used = _used(world, self._number, [each.grad is not None or self._zeroes_unused for _, each in named])
        for bucket in self._buckets([pair for pair, is_used in zip(named, used, strict=True) if is_used]):
            self._average_bucket(world, bucket)
        kept = {id(each) for each in self.module._state().values()}
        buffers = [each for _, each in _writable_buffers(self.module) if id(each) in kept]
        if self._shares_buffers and buffers:
            shared = host_call(_OP, self._shared_buffers, *buffers)
            for target, source in zip(buffers, shared, strict=True):
                # Its version stays, since another forward pass may have saved a constant one.
                copies.copy_planes(target, source)

    def _shared_buffers(self, *buffers: Tensor) -> Sequence[Tensor]:
        """The buffers of the first rank that was not left out, since statistics hold what a batch held."""
        world = init()
        return from_root(world, _OP, buffers, absences.least_absent(self, world.size), "buffers: ")

    def _buckets(self, named: Sequence[_Named]) -> list[list[_Named]]:
        buckets: list[list[_Named]] = []
        latest = dict[object, list[_Named]]()
        filled = dict[object, int]()
        for name, x in named:
            format = gradient_format(x.dtype)
            kind = (format, x.device)
            nbytes = x.size * format.storage_bits // 8
            if kind not in latest or filled[kind] + nbytes > self._bucket_bytes:
                latest[kind] = []
                filled[kind] = 0
                buckets.append(latest[kind])
            latest[kind].append((name, x))
            filled[kind] += nbytes
        return buckets

    def _wire_for(self, x: Tensor) -> Format | None:
        """The format to send a gradient in, or None if it is complex or no wider, and travels as it is."""
        format = gradient_format(x.dtype)
        return self._wire if self._wire and format.kind == "f" and self._wire.bits < format.bits else None

    def _residual(self, name: str, x: Tensor) -> Tensor:
        known = self._residuals.get(name)
        format = arithmetic_format(gradient_format(x.dtype))
        if known is None or (known.shape, known.dtype, known.device) != (x.shape, format, x.device):
            with capture.paused():
                known = self._residuals[name] = zeros(x.shape, format, device=x.device)
        return known

    def _average_bucket(self, world: World, bucket: Sequence[_Named]) -> None:
        first = bucket[0][1]
        note = f", the gradients from {bucket[0][0]} to {bucket[-1][0]}"
        format = gradient_format(first.dtype)
        wire = self._wire_for(first)
        starts = [0, *accumulate(x.size + -x.size % unit_of(wire) for _, x in bucket)]

        def parts(flat: Tensor) -> list[Tensor]:
            return [
                flat[at : at + x.size].reshape(x.shape) for at, (_, x) in zip(starts, bucket, strict=False)
            ]

        if wire:
            flat = zeros(starts[-1], arithmetic_format(format), device=first.device)
            residuals = [self._residual(name, x) for name, x in bucket]
            for part, (_, x), residual in zip(parts(flat), bucket, residuals, strict=True):
                part[...] = residual if x.grad is None else residual + x.grad
            mean, lost = host_call(_OP, lambda x: averaged(world, _OP, x, wire, note), flat)
            for residual, part in zip(residuals, parts(lost), strict=True):
                residual[...] = part
        else:
            flat = empty(starts[-1], format, device=first.device)
            for part, (_, x) in zip(parts(flat), bucket, strict=True):
                part[...] = 0 if x.grad is None else x.grad
            (mean,) = host_call(_OP, lambda x: [sums.reduced(world, _OP, x, "mean", format, note)], flat)
        for part, (_, x) in zip(parts(mean), bucket, strict=True):
            gradient = empty(x.shape, format, device=x.device) if x.grad is None else x.grad
            gradient[...] = part
            x.grad = gradient

    def residuals(self) -> dict[str, Tensor]:
        """What this rank's `wire` has yet to send, for `af.save`. The tensors share its memory."""
        named = [
            (name, x) for name, x in self.module.named_parameters() if x.requires_grad and self._wire_for(x)
        ]
        return {"version": asarray(_RESIDUALS_VERSION)} | {
            f"residual.{name}": self._residual(name, x) for name, x in named
        }

    def load_residuals(self, residuals: Mapping[str, Tensor]) -> None:
        """Go on from what `residuals` gave on this rank. If it raises, nothing is changed."""
        own = self.residuals()
        op = "load_residuals"
        if not isinstance(residuals, Mapping) or "version" not in residuals:
            raise OperandError(f"{op}: expected the dict that residuals() gave, with its version")
        given = {name: asarray(each) for name, each in residuals.items()}
        if (version := given["version"].tolist()) != _RESIDUALS_VERSION:
            raise ArgumentError(
                f"{op}: got version {version}, and this anyfloat reads version {_RESIDUALS_VERSION}; upgrade "
                "anyfloat"
            )
        for name in own | given:
            theirs, ours = (each[name].shape if name in each else "absent" for each in (given, own))
            if theirs != ours:
                raise ArgumentError(
                    f"{op}: {name} is {theirs} there and {ours} here; use the model and the wire that saved "
                    "it"
                )
        for name, each in own.items():
            each[...] = given[name].to_device(each.device)


def _call_if_alive(method: weakref.WeakMethod[Any]) -> None:
    if alive := method():
        alive()


def _writable_buffers(module: Module) -> list[_Named]:
    return [
        (name, x) for name, x in module.named_buffers() if x._storages[0].writable and not x._spec.repeats
    ]


def _used(world: World, number: int, own: list[bool]) -> list[bool]:
    """Which parameters have a gradient on any rank."""
    first: list[bool] = []

    def work() -> tuple[()]:
        from mpi4py import MPI

        world._agree(_OP, f"to average the gradients of {len(own)} parameters of model {number}")
        flags = bytearray(own)
        world._communicator.Allreduce(MPI.IN_PLACE, flags, MPI.BOR)
        with world._checking(_OP):
            if first and first != [*map(bool, flags)]:
                raise CaptureError(
                    f"{_OP}: the ranks use other parameters than when jit captured the step; pass "
                    "zero_unused=True"
                )
        first[:] = map(bool, flags)
        return ()

    host_call(_OP, work)
    return first


@contextmanager
def _own_random_numbers(rank: int) -> Iterator[None]:
    """Give this rank its own random numbers.

    The shared stream's key is changed in place and back, which a replay does too.
    """
    if not rank:
        yield
        return
    key = streams.shared()._key
    salt = rank * _GOLDEN_GAMMA % (1 << 63)
    key ^= salt
    try:
        yield
    finally:
        key ^= salt
