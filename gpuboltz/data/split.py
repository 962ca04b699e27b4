"""Setting rows aside to judge a model by."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpuboltz.engine import chunks
from gpuboltz.errors import GpuboltzError
from gpuboltz.observed import effective_rows

if TYPE_CHECKING:
    from gpuboltz.data import Dataset

# A row is common if it occurs COMMON_COUNT times, and is either that many times as frequent as the
# median row or this share of the data. So a file that merely repeats all its rows is still split.
COMMON_COUNT = 4
COMMON_SHARE = 0.01
WEIGHT_RANGE = (1e-38, 3e38)  # of the largest: training holds the weights in float32


@dataclass(frozen=True)
class Split:
    """Identical rows stay on one side, or copies would flatter the held-out score.

    A common row is never held out: in a magnet, "all up" can be a third of the data, and a model that
    never saw it is useless. Any fresh sample would hold it too, so its score counts as it stands.
    """

    training: np.ndarray  # float32 (rows,): each row's weight in training, 0 where it is held out
    judged: np.ndarray  # the sorted indices of the held-out rows and of one copy of each common row
    shares: np.ndarray  # their weights in the held-out score, which sum to 1
    held_out: int


def split_rows(data: Dataset, fraction: float, rng: np.random.Generator) -> Split:
    if data.weights is not None and not WEIGHT_RANGE[0] <= data.weights.max() <= WEIGHT_RANGE[1]:
        raise GpuboltzError(
            f"{data.name}: the largest row weight, {data.weights.max():g}, is out of range for training; "
            "divide them all by it"
        )
    training = np.ones(len(data), np.float32) if data.weights is None else data.weights.astype(np.float32)
    if not fraction:
        return Split(training, np.zeros(0, int), np.zeros(0), 0)
    group, first = _groups(data)
    share = np.bincount(group, training) / training.sum(dtype=np.float64)
    frequent = min(COMMON_SHARE, COMMON_COUNT * float(np.median(share[share > 0])))
    common = share >= max(frequent, COMMON_COUNT / effective_rows(data))
    rare = np.flatnonzero(~common & (share > 0))
    held = rng.choice(rare, int(fraction * len(rare)), replace=False)
    rare_share = share[rare].sum()
    if not len(held) and rare_share > COMMON_SHARE:  # too few rows to spare one
        return split_rows(data, 0, rng)
    is_held = np.zeros(len(share), bool)
    is_held[held] = True
    held_rows = is_held[group]
    training[held_rows] = 0
    if len(held):
        share[held] *= rare_share / share[held].sum()
    judged = np.flatnonzero(is_held | common)
    judged = judged[np.argsort(first[judged])]
    return Split(training, first[judged], share[judged], int(held_rows.sum()))


def _groups(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group of identical rows, and one row of each group."""
    hashes = np.empty(len(data), np.uint64)
    row_bytes = data.schema.width * np.dtype(data.dtype).itemsize
    multipliers = np.random.default_rng(0).integers(2**63, size=-(-row_bytes // 4), dtype=np.uint64) * 2 + 1
    for chunk in chunks(len(data), row_bytes):
        words = data.rows(chunk.start, chunk.stop).view(np.uint8)
        if row_bytes % 4:
            words = np.pad(words, ((0, 0), (0, -row_bytes % 4)))
        hashes[chunk.start : chunk.stop] = np.einsum("rw,w->r", words.view(np.uint32), multipliers)
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    starts = np.append(True, hashes[1:] != hashes[:-1])
    group = np.empty(len(data), np.int32)
    group[order] = np.cumsum(starts, dtype=np.int32) - 1
    return group, order[starts]
