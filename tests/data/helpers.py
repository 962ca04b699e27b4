import numpy as np
import pytest

from gpuboltz.data import load
from gpuboltz.errors import GpuboltzError


def states(dataset):
    rows = dataset.rows(0, len(dataset))
    assert rows.dtype == dataset.dtype and rows.flags.c_contiguous
    return rows / np.float32(255) if rows.dtype == np.uint8 else rows


def values(dataset):
    return dataset.schema.decode(states(dataset))


def text(rows, header=None, separator=",", end="\n"):
    rows = [header, *rows] if header else rows
    return "".join(separator.join(map(str, row)) + end for row in rows)


def refusal(*arguments, by=load, **options):
    with pytest.raises(GpuboltzError) as caught:
        by(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
