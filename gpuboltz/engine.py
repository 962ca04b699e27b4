"""Where an algorithm runs."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuboltz.allowance import available_memory
from gpuboltz.backends.protocol import Backend
from gpuboltz.errors import GpuboltzError
from gpuboltz.ranks import Ranks

VALUES_PER_CHUNK = 2**23  # of all layers together: 32 MB in float32


@dataclass(frozen=True)
class Engine:
    backend: Backend
    ranks: Ranks = field(default_factory=Ranks)

    def require_memory(self, widths: Sequence[int], copies: int, rows: int) -> None:
        """Refuse at once a job that holds ``copies`` of the weights and ``rows`` rows of states."""
        weights = sum(below * above for below, above in itertools.pairwise(widths))
        needed = 4 * (copies * weights + 3 * rows * sum(widths))
        free = min(self.backend.free_memory(), available_memory())
        if needed > free:
            raise GpuboltzError(
                f"a {'-'.join(map(str, widths))} model with {rows:,} rows in flight needs about "
                f"{needed / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB is free"
            )


def chunks(count: int, width: int) -> list[range]:
    """``range(count)`` in pieces of bounded memory, for rows of ``width`` values."""
    size = max(1, VALUES_PER_CHUNK // width)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def derived_seed(seed: int, purpose: str) -> int:
    """A seed for one purpose, so that no use of random numbers disturbs another."""
    return int(np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1, np.uint64)[0])
