"""The order of rows, in memory and streamed."""

import threading
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuboltz import data
from gpuboltz.backends.reference import NumpyBackend
from gpuboltz.data import batches, table
from gpuboltz.data.batches import Batches

BITS = 16


def numbered(count):
    """Each row spells its own number."""
    return (np.arange(count)[:, None] >> np.arange(BITS) & 1).astype(np.uint8)


def batches_of(rows, size, weights=None, seed=0):
    rows = data.load(rows)
    return Batches(NumpyBackend(), rows, np.ones(len(rows)) if weights is None else weights, size, seed)


def seen(source, steps, span=10**6):
    """The numbers of the rows in each batch, (steps, size)."""
    found, step = [], steps.start
    while step < steps.stop:
        rows, order = source.span(range(step, min(step + span, steps.stop)))
        found.append((rows[order] > 0) @ 2 ** np.arange(BITS))
        step += len(order)
    return np.concatenate(found)


@pytest.fixture
def streamed(monkeypatch):
    """Blocks of 256 runs of 2 rows."""
    monkeypatch.setattr(table, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(batches, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(batches, "BLOCK_BYTES", 512 * BITS)


@pytest.mark.parametrize(("size", "steps"), [(1, 6), (3, 2), (4, 2), (6, 1), (7, 1)])
def test_an_epoch_is_as_long_as_the_rows_with_weight_need(size, steps):
    assert batches.steps_per_epoch(np.tile([0, 0.25, 9], 3), size) == steps


@given(st.integers(2, 300), st.integers(1, 70))
def test_an_epoch_sees_every_row_and_the_next_differs(count, size):
    source = batches_of(numbered(count), size)
    first, second = np.split(seen(source, range(2 * source.steps_per_epoch)), 2)
    times = np.bincount(first.ravel(), minlength=count)
    assert times.min() >= 1 and times.max() - times.min() <= 1 and first.size < count + size
    assert count < 10 or not np.array_equal(first, second)


@pytest.mark.parametrize("mode", ["resident", "streamed"])
def test_a_batch_depends_on_the_seed_and_the_step_alone(request, mode):
    if mode == "streamed":
        request.getfixturevalue(mode)
    rows = numbered(1501)
    whole = seen(batches_of(rows, 30), range(150))
    for start, span in [(0, 1), (17, 7), (51, 1000), (149, 1)]:
        assert np.array_equal(seen(batches_of(rows, 30), range(start, 150), span), whole[start:])
    assert not np.array_equal(seen(batches_of(rows, 30, seed=1), range(150)), whole)


@pytest.mark.parametrize("mode", ["resident", "streamed"])
def test_rows_are_seen_as_often_as_their_weights_say(request, mode):
    if mode == "streamed":
        request.getfixturevalue(mode)
    weights, epochs = np.repeat([0.0, 1.0, 0.25, 6.0], 400), 60
    source = batches_of(numbered(len(weights)), 20, weights)
    drawn = seen(source, range(epochs * source.steps_per_epoch)).ravel()
    times, expected = np.bincount(drawn, minlength=len(weights)), len(drawn) * weights / weights.sum()
    # Systematic resampling misses by less than one row an epoch, so its variance is at most 1/4.
    assert not times[:400].any() and np.abs(times - expected).max() < 5 * np.sqrt(epochs / 4)


@pytest.mark.parametrize("size", [16, 1024])
def test_a_sorted_file_streams_in_mixed_batches(streamed, size):
    count = 8192
    drawn = seen(batches_of(numbered(count), size), range(count // size))
    assert np.array_equal(np.sort(drawn.ravel()), np.arange(count))
    upper_half = (drawn >= count / 2).mean(axis=1)
    assert upper_half.std() < 2 * np.sqrt(0.25 / size)


@pytest.mark.parametrize("name", ["rows.npy", "rows.h5"])
def test_a_file_streams_in_bounded_memory_and_is_read_ahead(tmp_path, monkeypatch, streamed, name):
    monkeypatch.setattr(batches, "BLOCK_BYTES", 2**18)
    monkeypatch.setattr(batches, "RUNS_PER_BLOCK", 8)
    rows = np.tile(numbered(8192), 64)
    np.save(tmp_path / "rows.npy", rows)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file.create_dataset("rows", data=rows, chunks=(64, 1024), compression="lzf")
    source, readers, read = batches_of(tmp_path / name, 16), [], data.Dataset.rows
    monkeypatch.setattr(
        data.Dataset, "rows", lambda *args: readers.append(threading.current_thread()) or read(*args)
    )
    tracemalloc.start()
    total = 0
    for step in range(source.steps_per_epoch):
        block, order = source.span(range(step, step + 1))
        total += (block[order[0]] > 0).sum(axis=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(total, rows.sum(axis=0)) and peak < rows.nbytes / 4
    assert readers.count(threading.current_thread()) == 8  # only the first block is waited for
