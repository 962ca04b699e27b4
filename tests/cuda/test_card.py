"""What only a real card can show: full-size problems under its own rounding, its memory, and NCCL."""

import numpy as np
import pytest

import gpuboltz
from gpuboltz.backends.cuda import open_cuda, self_check
from gpuboltz.backends.cuda.variants import RESIDENCES, SMALL, TILES
from gpuboltz.backends.protocol import Optimiser, Rule
from gpuboltz.errors import GpuboltzError
from gpuboltz.units import Bernoulli
from tests.cuda.problems import coin_flips, dyadic_model, each, pinned, sampled

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def card():
    return open_cuda()


@pytest.mark.parametrize(
    ("widths", "rows"),
    [((784, 500), 64), ((805, 100), 2000), ((784, 500, 1000), 100), ((4096, 2048), 1024), ((20_001, 33), 40)],
    ids=str,
)
def test_full_size_problems_agree_with_numpy(card, widths, rows):
    problem = self_check.Problem(card, "the rule's choice", Bernoulli(), widths, rows)
    problem.gibbs(sweeps=1, clamped=False)
    problem.means_and_free_energies()
    # Among millions of weights, one lands so near 0 that rounding decides the sign of its L1 penalty.
    problem.update(adam=False, split=False, l1=0)


@each([*TILES[1:], *RESIDENCES])
def test_long_chains_on_a_busy_card_are_the_same_on_every_path(card, shape):
    """One stale read in a billion draws would part the chains for good."""
    model = dyadic_model((784, 500) if getattr(shape, "blocks", None) == 8 else (256, 64))
    found, expected = (sampled(pinned(card.gpu, each), model, 5000, 200) for each in (shape, SMALL))
    assert np.array_equal(found, expected)


def test_a_million_rows(card):
    model = dyadic_model((9, 5))
    assert np.array_equal(
        *(sampled(backend, model, 2**20 + 1, 2) for backend in (card, pinned(card.gpu, SMALL)))
    )


def test_running_out_of_memory_is_one_line_and_leaves_the_card_usable(card):
    with pytest.raises(GpuboltzError, match="out of memory"):
        card.zeros(2**24, 2**20)
    assert card.values(card.zeros(2, 3)).tolist() == [[0] * 3] * 2


def test_nccl_over_one_rank_changes_nothing(card):
    if not pytest.importorskip("cupy.cuda.nccl").available:
        pytest.skip("NCCL is not installed")
    model = dyadic_model((70, 33))

    def updated(reduce):
        machine, schedule = card.load(model), card.upload(np.full((5, 2), 0.1, np.float32))
        optimiser = Optimiser(Rule(9, 20), [card.upload(np.full(w, 0.4, "f4")) for w in model.widths], [], [])
        phases = [[card.matrix(x) for x in coin_flips(model.widths, rows)] for rows in (9, 20)]
        card.repeat(lambda c: card.update(machine, optimiser, *phases, schedule, c, reduce), 0, range(5))
        return np.concatenate([p.ravel() for p in card.unload(machine).parameters])

    np.testing.assert_allclose(
        updated(card.nccl_sum(1, 0, lambda identity: identity)), updated(None), atol=1e-6
    )


def test_cupy_arrays_train_as_numpy_arrays_do(card):
    rows = coin_flips([12], 200)[0]
    first, second = (
        gpuboltz.train(data, backend=card, hidden=4, epochs=2)
        for data in (rows, pytest.importorskip("cupy").asarray(rows))
    )
    assert np.array_equal(first.weights[0], second.weights[0])
