"""The kernels under ASan, UBSan, the race watcher and shuffled schedules, and past 32-bit indices."""

import mmap
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gpuboltz.backends.cuda import self_check
from gpuboltz.backends.cuda.device import Device
from gpuboltz.backends.cuda.memory import Buffer, HalfMatrix
from gpuboltz.backends.cuda.variants import RESIDENCES, SMALL, TILES
from tests.cuda import build, emulated_device
from tests.cuda.double import T4, Cupy
from tests.cuda.problems import NOISE, coin_flips, dyadic_model, each, pinned, planted, sampled

pytestmark = pytest.mark.slow

SANITISED = """
import os, sys
del os.environ["LD_PRELOAD"]  # or g++ would run under ASan too
from gpuboltz.backends.cuda.backend import CudaBackend
from tests.cuda import emulated_device
from tests.cuda.problems import planted
gpu = emulated_device(mode="sanitised", edit=planted(*sys.argv[1:]))
print(len(CudaBackend(gpu).self_check()), "variants")
"""


def sanitised(right="", wrong=""):
    asan = subprocess.check_output([build.compiler(), "-print-file-name=libasan.so"], text=True).strip()
    environment = {**os.environ, "LD_PRELOAD": asan, "ASAN_OPTIONS": "detect_leaks=0"}
    command, root = [sys.executable, "-c", SANITISED, right, wrong], build.EMULATOR.parents[2]
    return subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)


def test_the_sanitizers_find_nothing():
    done = sanitised()
    assert done.returncode == 0 and "variants" in done.stdout, done.stderr[-4000:]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("int(row) < rows)", "int(row) <= rows)", "heap-buffer-overflow"),
        ("sums[i][j][e] *= factor", "sums[i][j][e + 1] *= factor", "out of bounds"),
    ],
)
def test_the_sanitizers_catch_a_planted_overrun(right, wrong, message):
    assert message in sanitised(right, wrong).stderr


@each([*TILES, *RESIDENCES])
def test_no_race_and_no_bank_conflict_in_shuffled_order(shape):
    runtime = build.runtime()
    accesses, conflicts = runtime.shared_instructions(), runtime.bank_conflicts()
    self_check.check(emulated_device(mode="watched", shuffle=1), shape)
    assert runtime.shared_instructions() > accesses
    assert runtime.bank_conflicts() == conflicts


@each([*TILES[:2], RESIDENCES[1]])
def test_no_race_on_the_oldest_card(shape):
    self_check.check(emulated_device(card=T4, mode="watched", shuffle=2), shape)


def test_bank_conflicts_are_seen_without_the_swizzle():
    gpu = emulated_device(mode="watched", edit=planted("chunk ^ row * SWIZZLE", "chunk ^ 0"))
    conflicts = build.runtime().bank_conflicts()
    sampled(pinned(gpu, SMALL), dyadic_model((40, 9)), 3, 1)
    assert build.runtime().bank_conflicts() > conflicts


def sparse(shape, dtype):
    """Gigabytes of zeros, as an array and as a buffer, that take no memory until they are touched."""
    pages = mmap.mmap(
        -1, int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | 0x4000
    )  # NORESERVE
    array = np.frombuffer(pages, dtype).reshape(shape)
    return array, Buffer(shape, array.dtype, array.ctypes.data, pages)


@each([*TILES, RESIDENCES[0], RESIDENCES[-1]])
def test_the_last_rows_of_a_matrix_past_32_bit_indices(shape):
    cupy, rows, model = Cupy(), 2**24 + 5, dyadic_model((264, 8))
    backend, (array, buffer), start = (
        pinned(Device(cupy, 0), shape),
        sparse((rows, 264), "f2"),
        coin_flips((264,), 5),
    )
    array[-5:], (hidden, hidden_buffer) = start[0], sparse((rows, 8), "f2")
    machine, few = backend.load(model), [backend.matrix(start[0]), backend.zeros(5, 8)]
    backend.gibbs(machine, few, 1, replace(NOISE, first_chain=NOISE.first_chain + rows - 5))
    expected = [backend.values(x) for x in few]
    cupy.last_clusters = 9
    backend.gibbs(machine, [HalfMatrix(buffer, rows, 264), HalfMatrix(hidden_buffer, rows, 8)], 1, NOISE)
    cupy.finish()
    assert np.array_equal(array[-5:], expected[0]) and np.array_equal(hidden[-5:], expected[1])


def test_gather_and_copy_reach_rows_past_32_bit_indices():
    backend, rows = pinned(emulated_device(), SMALL), 2**24 + 5
    out, order = backend.zeros(2, 264), backend.upload(np.int32([[0, rows - 1]]))
    for dtype, one in [("u1", 255), ("f2", 1)]:
        array, buffer = sparse((rows, 264), dtype)
        array[-1] = one
        if dtype == "u1":
            backend.gather(buffer, order, out, "grey", NOISE)
        else:
            backend.copy(HalfMatrix(buffer, rows, 264), out := backend.zeros(2, 264), every=rows - 1)
        assert np.array_equal(backend.values(out), np.repeat([[0], [1]], 264, axis=1))
