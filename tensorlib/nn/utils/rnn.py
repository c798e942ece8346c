"""Batches of sequences of unequal lengths."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorlib._core.dtypes import int64
from tensorlib._core.tensor import Tensor, layout_in
from tensorlib.ops.creation import arange, as_tensor

__all__ = [
    "PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence",
    "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class PackedSequence(NamedTuple):
    """Each step of the sequences that are still going, longest first, and how many those are at each step."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *targets: Any, **options: Any) -> PackedSequence:
        """With `Tensor.to` applied to the data."""
        return self._replace(data=self.data.to(*targets, **options))


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding. With `enforce_sorted`, the longest sequences have to come first."""
    name, counts = "pack_padded_sequence", as_tensor(lengths, int64)
    if len(layout_in(name, input).shape) < 2:
        raise RuntimeError(f"{name}: expected dimensions for time and batch, got {input._layout}")
    steps = input.transpose(0, 1) if batch_first else input
    if counts.shape != steps.shape[1:2] or not len(counts) or counts.min() < 1 or counts.max() > len(steps):
        raise RuntimeError(f"{name}: {input._layout} needs a length from 1 to {len(steps)} for each sequence")
    ordered, order = counts.sort(descending=True)
    if enforce_sorted and not ordered.equal(counts):
        raise RuntimeError(f"{name}: the lengths must not increase, unless enforce_sorted=False")
    going = arange(ordered[0])[:, None] < ordered
    data = steps[: len(going)].index_select(1, order)[going]
    return PackedSequence(data, going.sum(1), *(() if enforce_sorted else (order, order.argsort())))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, and its lengths."""
    data, sizes, _, order = sequence
    if total_length is not None and total_length < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length {total_length} is below the longest, {len(sizes)}"
        )
    going = arange(sizes[0]) < sizes[:, None]
    padded = data.new_full((total_length or len(sizes), going.shape[1], *data.shape[1:]), padding_value)
    padded[: len(sizes)][going] = data
    lengths = going.sum(0)
    if order is not None:
        padded, lengths = padded.index_select(1, order), lengths[order]
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors that differ in their first dimension, padded to the longest."""
    listed = list(sequences)
    shapes = [layout_in("pad_sequence", each).shape for each in listed]
    if not all(shapes) or len({shape[1:] for shape in shapes}) != 1:
        raise RuntimeError(f"pad_sequence: expected tensors that differ only in length, got shapes {shapes}")
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}")
    longest = max(shapes)[0]
    padded = listed[0].new_full((len(listed), longest, *shapes[0][1:]), padding_value)
    for row, each in zip(padded, listed, strict=True):
        row.narrow(0, longest - len(each) if padding_side == "left" else 0, len(each)).copy_(each)
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """Views of the sequences without their padding."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """`pack_padded_sequence` of a list."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences as a list."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def __dir__() -> list[str]:
    return __all__
