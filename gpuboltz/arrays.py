"""Writing a table of numbers that need not fit in memory."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gpuboltz.atomic import replacing
from gpuboltz.data.writers import _npy_sink


def save_rows(path: str | Path, count: int, chunks: Iterable[np.ndarray]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as stream:
        sink = _npy_sink(stream, count)
        for chunk in chunks:
            sink(chunk)
