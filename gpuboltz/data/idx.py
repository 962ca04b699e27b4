"""IDX, the format of MNIST, and the copy of MNIST that comes with gpuboltz."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from gpuboltz.data.streams import File
from gpuboltz.data.table import by
from gpuboltz.errors import GpuboltzError

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= 4


def read_idx(file: File) -> np.ndarray:
    with file.binary() as stream:
        _, _, code, axes = stream.read(4)
        shape = [int.from_bytes(stream.read(4), "big") for _ in range(axes)]
        dtype = np.dtype(_DTYPES[code])
        size = math.prod(shape) * dtype.itemsize
        content = bytearray()  # grows with what is really there, whatever the header claims
        while len(content) <= size and (piece := stream.read(1 << 20)):
            content += piece
    if len(content) != size:
        problem = "is cut short" if len(content) < size else "runs past its end"
        raise GpuboltzError(f"{file.name} {problem}: its header promises {by(shape)} values")
    return np.frombuffer(content, dtype).reshape(shape)


def _mnist(split: str, content: str) -> np.ndarray:
    if split not in ("train", "test"):
        raise GpuboltzError(
            f"MNIST has 'train' and 'test' rows, but no {split!r} rows: --holdout sets some aside"
        )
    prefix = "train" if split == "train" else "t10k"
    return read_idx(File(Path(__file__).with_name("mnist") / f"{prefix}-{content}-ubyte.gz"))


def mnist_images(split: str = "train") -> np.ndarray:
    """uint8 (rows, 28, 28)."""
    return _mnist(split, "images-idx3")


def mnist_labels(split: str = "train") -> np.ndarray:
    """The digit that each row of ``load("mnist", split=split)`` shows: uint8 (rows,)."""
    return _mnist(split, "labels-idx1")
