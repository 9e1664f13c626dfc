"""A language model's input: one row of token ids, a batch with or without padding, or ragged lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import anyfloat as af
from anyfloat.core.tensor import Tensor
from anyfloat.errors import OperandError, ShapeError
from anyfloat.runtime.devices import Device


class Prompts(NamedTuple):
    #: The ids, of (tokens,) or (batch, tokens). Ragged lists have been padded at their ends.
    tokens: Tensor
    #: If there may be padding, this has the shape of the ids and is false there.
    mask: Tensor | None = None
    #: The rows' lengths, if they were given as ragged lists.
    ragged_lengths: tuple[int, ...] = ()

    @staticmethod
    def of(op: str, token_ids: Any, attention_mask: Any, device: Device) -> Prompts:
        is_list = isinstance(token_ids, list | tuple)
        if isinstance(token_ids, str) or (is_list and any(isinstance(each, str) for each in token_ids)):
            raise OperandError(f"{op}: needs token ids, got text; see models.load_tokenizer")
        if is_list and all(map(_is_row, token_ids)) and len(set(map(len, token_ids))) > 1:
            if attention_mask is not None:
                raise ShapeError(
                    f"{op}: attention_mask is for padded rows of one length, and these differ in length; "
                    "leave it out"
                )
            return _padded(op, token_ids, device)
        tokens = _as_ids(op, token_ids, device)
        if attention_mask is None:
            return Prompts(tokens)
        mask = af.asarray(attention_mask).to_device(device)
        if mask.shape != tokens.shape:
            raise ShapeError(
                f"{op}: attention_mask must have the ids' shape {tokens.shape}, with 1 for a token and 0 for "
                f"padding; got shape {mask.shape}"
            )
        if mask.dtype.kind not in "biu" and not ((mask == 0) | (mask == 1)).all().item():
            raise OperandError(
                f"{op}: attention_mask must be 1 for a token and 0 for padding, and this one has other "
                "floats; for a mask that is added to scores, give mask == 0"
            )
        return Prompts(tokens, mask != 0)

    @property
    def is_ragged(self) -> bool:
        return bool(self.ragged_lengths)

    def check_lengths(self, op: str, new_tokens: int, context_length: int) -> None:
        """Padding takes no room in the context. The mask is read only if a row might be too long."""
        width = self.tokens.shape[-1]
        if width + new_tokens <= context_length:
            return
        lengths = [width] if self.mask is None else self.mask.reshape(-1, width).sum(-1).tolist()
        longest = max(lengths)
        if longest + new_tokens > context_length:
            of_row = f"row {lengths.index(longest)}'s " if len(lengths) > 1 else ""
            and_new = f" and {new_tokens} new ones" if new_tokens else ""
            raise ShapeError(
                f"{op}: {of_row}{longest} tokens{and_new} pass the model's context length of "
                f"{context_length}; use fewer"
            )

    def rows(self, op: str) -> list[list[int]]:
        """Each row's ids, without padding."""
        width = self.tokens.shape[-1]
        rows: list[list[int]] = self.tokens.reshape(-1, width).tolist()
        if self.mask is None:
            return rows
        for row, flags in enumerate(self.mask.reshape(-1, width).tolist()):
            rows[row] = [token for token, is_kept in zip(rows[row], flags, strict=True) if is_kept]
            if not rows[row]:
                raise ShapeError(f"{op}: needs at least one token, and attention_mask leaves row {row} none")
        return rows

    def right_padded(self, context_length: int) -> Tensor:
        """The ids as (batch, tokens), with all padding at the rows' ends and none beyond the context."""
        width = self.tokens.shape[-1]
        tokens = self.tokens.reshape(-1, width)
        if self.mask is None:
            return tokens
        mask = self.mask.reshape(-1, width)
        order = af.argsort((~mask).astype(af.uint8), axis=-1, stable=True)[:, :context_length]
        return af.take_along_axis(af.where(mask, tokens, 0), order, axis=-1)  # padding may be any number

    def as_given(self, logits: Tensor) -> Tensor | list[Tensor]:
        """Move the logits of `right_padded` ids to where those ids were given."""
        if self.is_ragged:
            return [logits[row, :length] for row, length in enumerate(self.ragged_lengths)]
        if self.mask is not None:
            mask = self.mask.reshape(len(logits), -1)
            positions = af.maximum(af.cumulative_sum(mask.astype(af.int64), axis=-1) - 1, 0)
            rows = af.arange(len(logits), device=logits.device)[:, None]
            logits = af.where(mask[..., None], logits[rows, positions], 0)
        return logits if self.tokens.ndim == 2 else logits[0]


def _is_row(given: Any) -> bool:
    return isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0


def _as_ids(op: str, given: Any, device: Device) -> Tensor:
    tokens = af.asarray(given).to_device(device)
    if tokens.ndim not in (1, 2) or not tokens.size:
        raise ShapeError(
            f"{op}: needs at least one token, as (tokens,) or (batch, tokens); got shape {tokens.shape}"
        )
    if tokens.dtype.kind not in "iu":
        raise OperandError(f"{op}: token ids must be integers, got {tokens.dtype}; use the model's tokenizer")
    return tokens.astype(af.int64, copy=False)


def _padded(op: str, rows: Sequence[Any], device: Device) -> Prompts:
    lengths = tuple(map(len, rows))
    if 0 in lengths:
        raise ShapeError(f"{op}: needs at least one token, and row {lengths.index(0)} has none")
    tokens = af.zeros((len(rows), max(lengths)), af.int64, device=device)
    for number, row in enumerate(rows):
        ids = _as_ids(op, row, device)
        if ids.ndim != 1:
            raise ShapeError(f"{op}: each row must be (tokens,), and row {number} has shape {ids.shape}")
        tokens[number, : len(ids)] = ids
    mask = af.arange(max(lengths), device=device) < af.asarray(lengths, device=device)[:, None]
    return Prompts(tokens, mask, lengths)
