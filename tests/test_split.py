import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuboltz.data import Reading, load
from gpuboltz.data.split import split_rows
from gpuboltz.errors import GpuboltzError
from gpuboltz.observed import effective_rows
from gpuboltz.training.plan import Plan
from gpuboltz.training.settings import Settings


@given(seed=st.integers(0, 100), width=st.integers(9, 21))
def test_identical_rows_stay_on_one_side(seed, width):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 2, (600, width))[rng.integers(600, size=1000)]
    split = split_rows(load(rows), 0.1, rng)
    held, kept = ({row.tobytes() for row in rows[side]} for side in (split.training == 0, split.training > 0))
    assert not held & kept
    assert split.held_out == (split.training == 0).sum() > 30
    assert split.shares.sum() == pytest.approx(1)


def test_a_common_row_is_always_learned_and_counts_by_its_share():
    rng = np.random.default_rng(0)
    rows = np.vstack([np.ones((400, 30)), rng.integers(0, 2, (600, 30))])
    split = split_rows(load(rows), 0.9, rng)
    assert split.training[:400].all()
    assert (split.judged[0], split.shares[0]) == (0, pytest.approx(0.4))


def test_a_file_that_repeats_every_row_is_still_split():
    rng = np.random.default_rng(0)
    assert split_rows(load(np.tile(rng.integers(0, 2, (200, 30)), (10, 1))), 0.1, rng).held_out == 200


def test_too_few_rows_are_not_split():
    split = split_rows(load(np.eye(4)), 0.1, np.random.default_rng(0))
    assert split.training.all() and not len(split.judged)


@pytest.mark.parametrize("scale", [1e-50, 1e45])
def test_weights_beyond_float32_are_refused(scale):
    rows = load(np.column_stack([np.full(4, scale), np.eye(4)]), Reading(weights="1"))
    with pytest.raises(GpuboltzError, match="divide them all"):
        split_rows(rows, 0, np.random.default_rng(0))


def test_huge_boltzmann_factors_are_not_counts():
    rows, factors = np.eye(8), np.exp(np.linspace(0, 1, 8))
    small, huge = (load(np.c_[rows, scale * factors], Reading(weights="9")) for scale in (1, 1e25))
    assert 7 < effective_rows(small) < 8
    assert effective_rows(huge) == pytest.approx(effective_rows(small))


def test_validating_on_the_training_rows_is_called_out(caplog):
    rows = np.random.default_rng(0).integers(0, 2, (40, 8))
    for valid, expected in ((rows[:20] ^ 1, False), (rows, True)):
        Plan.make(load(rows), load(valid), None, Settings())
        assert ("not held out" in caplog.text) == expected
