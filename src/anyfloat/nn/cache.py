"""`KVCache`: the keys and values of the tokens so far, for generating text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from anyfloat.core import capture, tape
from anyfloat.core.apply import as_tensor
from anyfloat.core.arguments import as_integer
from anyfloat.core.tensor import Tensor
from anyfloat.errors import ArgumentError, DeviceError, FormatError, GradientError, ShapeError
from anyfloat.formats import FormatLike, int64, promote
from anyfloat.formats import dtype as resolve_format
from anyfloat.nn.functional.attention.scaled_dot_product import (
    dot_product_attention,
    reads_to_position,
    scaled_dot_product_attention,
)
from anyfloat.ops.creation import empty, zeros
from anyfloat.ops.elementwise.casts import astype
from anyfloat.ops.indexing.gather_scatter import put
from anyfloat.ops.interop.host import check_one_device
from anyfloat.ops.manipulation.views import broadcast_to, moveaxis, reshape

_ATTEND = "KVCache.attend"
#: For each capture under way, the lengths that caches had when it began.
_first_lengths = WeakKeyDictionary[capture.Recorder, dict[int, int]]()


def _bucketed_length(length: int) -> int:
    """How many positions a decode step attends to, where it masks those beyond the length.

    Few shapes serve all lengths, so captures and plans last.
    """
    bucket = 128 if length <= 128 else max(256, 1 << (length.bit_length() - 3))
    return -(-length // bucket) * bucket


class KVCache:
    """Keys and values of shape (..., tokens, head_dim), in `dtype` or else in the format that they come in.

    The first `append` makes room for `capacity` tokens, and it grows by as many whenever it is full.

    >>> import anyfloat as af
    >>> cache, x = af.nn.KVCache(dtype="e4m3"), af.ones((2, 3, 8))
    >>> cache.attend(x, x, x).shape, cache.append(x, x)[0].shape, cache.length
    ((2, 3, 8), (2, 6, 8), 6)
    """

    #: How many tokens to make room for at once, where room that is not used costs no time.
    _expected = 0
    #: Whether the rows of the first axis differ in length. Then `length` is the longest's, and tokens come
    #: one at a time through `attend`.
    _is_ragged = False
    #: Each row's number, and how many tokens it has fewer than the longest. It is kept for later captures.
    _rows: Tensor | None = None

    def __init__(self, capacity: int = 256, *, dtype: FormatLike | None = None) -> None:
        self._step = as_integer("KVCache", "capacity", capacity)
        if self._step < 1:
            raise ArgumentError(f"KVCache: capacity must be at least 1, got {capacity}")
        self._format = None if dtype is None else resolve_format(dtype)
        if self._format and (self._format.kind != "f" or len(getattr(self._format, "tile", ())) > 1):
            raise FormatError(
                "KVCache: dtype must be a float format, or one with blocks along one axis; got "
                f"{self._format}"
            )
        if self._format and "tensor_scale" in self._format.parts:
            raise FormatError(
                f"KVCache: {self._format} has one scale for all tokens, which is not known until the last "
                "has come; use a format such as mxfp4"
            )
        self._stores: list[Tensor] = []
        self._length = 0
        #: The length as a tensor on the device, from the first token on.
        self._position: Tensor | None = None
        #: How often the cache has moved to other memory, which a replay must notice.
        self._moves = 0

    def __getstate__(self) -> dict[str, Any]:
        """Clear what lies beyond the length first, since it may be any earlier tensor's memory."""
        for store in self._stores:
            store[..., self._length :, :] = 0
        return vars(self)

    @property
    def length(self) -> int:
        """How many tokens the cache holds."""
        return self._guard(int)

    def _guard(self, function: Callable[[int], int]) -> int:
        """Give `function(length)`, and make that value a guard of any capture under way.

        A replay asks before it begins, when earlier tokens of its step are not yet in.
        """
        if (recorder := capture.current()) is None:
            return function(self._length)
        ahead = self._length - _first_lengths.setdefault(recorder, {}).setdefault(id(self), self._length)
        value = function(self._length)

        def state() -> tuple[int, int, bool]:
            return function(self._length + ahead), self._moves, self._is_ragged

        recorder.guards.append((state, (value, self._moves, self._is_ragged)))
        return int(value)

    @property
    def position(self) -> Tensor | int:
        """`length` as a tensor, so that one capture of `jit` serves many lengths.

        It is 0 while nothing is held.
        """
        if not self._guard(bool) or self._position is None:
            return 0
        if self._is_ragged and self._rows is not None:
            return self._position - reshape(self._rows[1], (-1, 1))
        return self._position.copy()

    def reset(self) -> None:
        """Forget the tokens, and keep the memory. Views from `append` will be written over."""
        self._truncate(0)
        self._is_ragged = False

    def _truncate(self, length: int) -> None:
        """Drop the tokens from `length` on.

        Where positions beyond the length are masked, they must hold only what a weight of 0 cancels.
        """
        self._guard(int)  # what follows in a captured step is counted from this length
        if self._stores and not reads_to_position(*self._stores):
            for store in self._stores:  # to the end, since a step that was cut short may have written there
                store[..., length:, :] = 0
        self._set_length(length)

    def _set_length(self, length: int) -> None:
        capture.on_host(lambda: setattr(self, "_length", length))
        if self._position is not None:
            self._position[...] = length

    def append(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Add tokens, and give views of all the keys and all the values."""
        op = "KVCache.append"
        new = [as_tensor(op, key), as_tensor(op, value)]
        start = self.length
        self._check(op, new, start)
        end = start + new[0].shape[-2]
        self._reserve(new, start, end)
        for store, x in zip(self._stores, new, strict=True):
            store[..., start:end, :] = x
        self._set_length(end)
        return self._stores[0][..., :end, :], self._stores[1][..., :end, :]

    def _reserve(self, new: list[Tensor], start: int, end: int) -> None:
        room = max(end, self._expected if reads_to_position(*new) else 0, 1)
        if (
            not self._stores
            or not all(map(self._fits, self._stores, new))
            or room > self._stores[0].shape[-2]
        ):
            self._grow(new, start, -(-room // self._step) * self._step)

    def _fill_rows(self, rows: Sequence[int], source: KVCache, lengths: Sequence[int]) -> None:
        """Take the rows of another cache, each up to its own length. `lengths` are those of all rows here."""
        if not self._length:
            longest = max(lengths)
            new = [broadcast_to(x[:1], (len(lengths), *x.shape[1:])) for x in source._stores]
            self._reserve(new, 0, longest)
            self._set_length(longest)
            if self._rows is None:
                self._rows = empty((2, len(lengths)), int64, device=new[0].device)
            self._rows[...] = [list(range(len(lengths))), [longest - each for each in lengths]]
            self._is_ragged = True
        for store, x in zip(self._stores, source._stores, strict=True):
            for number, row in enumerate(rows):
                store[row, ..., : lengths[row], :] = x[number, ..., : lengths[row], :]

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """`append`, and then causal attention of the new tokens to all, in the query's format."""
        op = _ATTEND
        query, key, value = (as_tensor(op, each) for each in (query, key, value))
        is_decode = attn_mask is None and query.shape[-2:-1] == key.shape[-2:-1] == (1,)
        if is_decode and self._guard(bool):
            return self._decode_step(query, key, value, scale=scale, enable_gqa=enable_gqa)
        start = self.length
        keys, values = self.append(key, value)
        try:
            result = scaled_dot_product_attention(
                query,
                keys,
                values,
                attn_mask,
                is_causal=True,
                scale=scale,
                enable_gqa=enable_gqa,
                query_offset=start,
            )
        except BaseException:
            self._truncate(start)
            raise
        return astype(result, promote([query.dtype]), copy=False)

    def _decode_step(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        """Attend with one new token. Nothing here depends on the length, but for the span."""
        self._check(_ATTEND, [key, value], self._length)
        if self._length == self._stores[0].shape[-2]:
            self._grow([key, value], self._length, self._length + self._step)
        room = self._stores[0].shape[-2]
        least = room if reads_to_position(*self._stores) else 0

        def span_at(length: int) -> int:
            """How many positions the step attends to. A full cache gives 0, so that no replay passes."""
            return min(max(_bucketed_length(length + 1), least), room) if length < room else 0

        span = self._guard(span_at)
        position = longest = self._position
        assert position is not None and longest is not None
        rows: tuple[Tensor, ...] = ()
        if self._is_ragged and self._rows is not None:
            by_row = reshape(self._rows, (2, -1) + (1,) * (key.ndim - 2))
            rows = (by_row[0],)
            position = longest - by_row[1]
        for store, x in zip(self._stores, (key, value), strict=True):
            put(_ATTEND, moveaxis(store, -2, 0), (position, *rows), x[..., 0, :])
        keys, values = (each[..., :span, :] for each in self._stores)
        try:
            result = dot_product_attention(query, keys, values, None, position=position, **options)
        except BaseException:
            self._truncate(self._length)
            raise
        longest += 1
        capture.on_host(lambda: setattr(self, "_length", self._length + 1))
        return astype(result, promote([query.dtype]), copy=False)

    def _check(self, op: str, new: list[Tensor], length: int) -> None:
        key, value = new
        check_one_device(op, key, value)
        if key.ndim < 2 or key.shape[:-1] != value.shape[:-1]:
            raise ShapeError(
                f"{op}: key and value must be (..., tokens, head_dim), and differ only in head_dim; got "
                f"{key.shape} and {value.shape}"
            )
        if any(tape.record_of(op, each) for each in new):
            raise GradientError(f"{op}: no gradient flows through a cache; generate under anyfloat.no_grad()")
        for store, x in zip(self._stores if length else (), new, strict=False):
            if store.device is not x.device:
                raise DeviceError(f"{op}: it holds tokens on {store.device}, and got some on {x.device}")
            if not self._fits(store, x):
                held = (*store.shape[:-2], length, store.shape[-1])
                raise ShapeError(
                    f"{op}: it holds shape {held}, which {x.shape} cannot follow; reset() it first"
                )

    def _fits(self, store: Tensor, x: Tensor) -> bool:
        is_alike = (store.shape[:-2], store.shape[-1], store.device) == (x.shape[:-2], x.shape[-1], x.device)
        return is_alike and bool(self._length or store.dtype is (self._format or promote([x.dtype])))

    def _grow(self, new: list[Tensor], length: int, capacity: int) -> None:
        capture.give_up("makes a KV cache grow")
        make = empty if reads_to_position(*new) else zeros
        with capture.paused():
            stores = [
                make(
                    (*x.shape[:-2], capacity, x.shape[-1]),
                    self._format or promote([x.dtype]),
                    device=x.device,
                )
                for x in (self._stores if length else new)
            ]
            for store, old in zip(stores, self._stores if length else (), strict=False):
                store[..., :length, :] = old[..., :length, :]
            if not length:
                self._position = zeros((), int64, device=new[0].device)
                self._rows = None
        self._stores = stores
        self._moves += 1
