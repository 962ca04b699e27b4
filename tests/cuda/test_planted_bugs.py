"""Each proof has to catch the mistakes that it exists for. These are planted in the shipped text."""

import pytest

from gpuboltz.backends.cuda import self_check
from gpuboltz.backends.cuda.device import KernelFault
from tests.cuda import emulated_device
from tests.cuda.double import EmulatorError
from tests.cuda.problems import SHAPES, planted


def bug(name, shape, right, wrong, message, quick=False):
    return pytest.param(shape, right, wrong, message, id=name, marks=[] if quick else pytest.mark.slow)


WRONG_ANSWERS = [
    bug("fragment order", "small", "inner = second ? low : high", "inner = high", "sampling"),
    bug("early read", "medium", "cp_async_wait<STAGES - 2>", "cp_async_wait<STAGES>", "sampling|in flight"),
    bug("phases added", "small", "scale(-job.rule.chains", "scale(job.rule.chains", "update", quick=True),
    bug("one count for both", "small", "-job.rule.chains / job.rule.batch_size", "-1.f", "update"),
    bug("no centring", "small", " - moment * upper_offset[i]", "", "update"),
    bug("stale rounded copy", "small", "store_quad(job.rounded, row, column, weights);", "", "update"),
    bug("frozen clock", "small", "job.elapsed[1] += job.by.tick;", "", "update", quick=True),
    bug("no residual", "small", "int rounded = 0", "int rounded = 1", "annealing|free energy"),
    bug("layers share numbers", "resident_8", "now, 1, row", "now, 0, row", "sampling"),
    bug("sweeps share numbers", "resident_8", "block.now.sweep += !annealing;", "", "sampling"),
    bug("last symbol never drawn", "small", "symbol < size - 1", "symbol < size - 2", "categorical"),
    bug("share lost", "cluster_8", "int source = 1", "int source = 2", "sampling"),
    bug("no barrier", "resident_8", "sync_blocks();  // the hidden", "//", "sampling", quick=True),
]


@pytest.mark.parametrize(("shape", "right", "wrong", "message"), WRONG_ANSWERS)
def test_the_self_check_catches(shape, right, wrong, message):
    with pytest.raises((KernelFault, EmulatorError), match=message):
        self_check.check(emulated_device(edit=planted(right, wrong), shuffle=1), SHAPES[shape])


# A card might well give the right answer in spite of these.
ILLEGAL = [
    bug("misaligned", "small", " && u64(from) % 4 == 0", "", "misaligned"),
    bug(
        "early peer",
        "cluster_8",
        "sync_blocks();  // every block",
        "__syncthreads();  //",
        "not have started",
        True,
    ),
    bug("lone exit", "small", "if (left >= layer.positive.width)", "if (column >= 40)", "deadlock"),
]


@pytest.mark.parametrize(("shape", "right", "wrong", "message"), ILLEGAL)
def test_the_emulator_catches(shape, right, wrong, message):
    with pytest.raises(EmulatorError, match=message):
        self_check.check(emulated_device(edit=planted(right, wrong)), SHAPES[shape])


RACES = [
    bug("stage reused", "small", "__syncthreads();  // the stages are", "//", "race in shared"),
    bug("next sweep", "resident_8", "__syncthreads();  // the visible", "//", "race in shared"),
    bug(
        "across blocks",
        "cluster_8",
        "sync_blocks();  // the hidden",
        "__syncthreads();  //",
        "race|nobody wrote",
    ),
    bug("one slot", "small", "u64(tile.column_slot) * rows + row", "row", "race in global"),
]


@pytest.mark.parametrize(("shape", "right", "wrong", "message"), RACES)
def test_the_watcher_catches(shape, right, wrong, message):
    with pytest.raises(EmulatorError, match=message):
        self_check.check(emulated_device(edit=planted(right, wrong), mode="watched"), SHAPES[shape])
