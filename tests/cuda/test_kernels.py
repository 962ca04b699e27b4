"""Every variant against NumPy and against the others: emulated, and on a card under the gpu marker."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuboltz
from gpuboltz.backends.cuda import self_check
from gpuboltz.backends.cuda.backend import CudaBackend
from gpuboltz.backends.cuda.variants import RESIDENCES, SMALL, TILES, variants_for
from gpuboltz.backends.protocol import EVEN, ODD, Clock, Optimiser, Rule
from gpuboltz.backends.reference import NumpyBackend
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian, softplus
from tests import test_contract_sampling as contract
from tests import truth
from tests.cuda import emulated_device
from tests.cuda.double import T4
from tests.cuda.problems import NOISE, coin_flips, dyadic_model, each, pinned, sampled

WIDTHS = st.sampled_from([1, 3, 8, 16, 17, 33, 64, 100, 129, 260])
ROWS = st.sampled_from([1, 7, 8, 17, 65, 130])


def test_every_variant_passes_its_self_check(gpu):
    assert sorted(CudaBackend(gpu).self_check()) == sorted(variant.name for variant in variants_for(gpu.card))


def test_kernels_round_to_float16_as_numpy_does(gpu):
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.stack([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), halves[1:]])
    backend = pinned(gpu, SMALL)
    out, order = backend.zeros(*values.shape), backend.upload(np.arange(5, dtype=np.int32)[None])
    backend.gather(backend.upload(values), order, out, "grey", NOISE)
    assert np.array_equal(backend.values(out), values.astype(np.float16))


def test_the_oldest_card_has_its_own_loads_and_products():
    model, old = dyadic_model((150, 40, 9)), emulated_device(card=T4)
    expected = sampled(pinned(emulated_device(), SMALL), model, 20, 2)
    assert np.array_equal(sampled(CudaBackend(old), model, 20, 2), expected)


@each(TILES)
@settings(max_examples=5)
@given(widths=st.lists(WIDTHS, min_size=2, max_size=5), rows=ROWS, adam=st.booleans(), split=st.booleans())
def test_tiles_agree_with_numpy_on_any_shape(gpu, shape, widths, rows, adam, split):
    problem = self_check.Problem(pinned(gpu, shape), shape.name, Bernoulli(), tuple(widths), rows)
    problem.gibbs(sweeps=1, clamped=False)
    problem.means_and_free_energies()
    problem.update(adam, split)


@each(TILES)
@pytest.mark.parametrize("kind", ["gaussian", "categorical"])
def test_other_units_span_several_tiles(gpu, shape, kind):
    sizes = (21, 2, 1, 140, *[3] * 35)
    units = (
        Categorical(sizes)
        if kind == "categorical"
        else Gaussian(np.geomspace(0.1, 50, sum(sizes), dtype="f4"))
    )
    problem = self_check.Problem(pinned(gpu, shape), shape.name, units, (sum(sizes), 9), 18)
    problem.gibbs(sweeps=1, clamped=False)
    problem.anneal(steps=1)
    problem.means_and_free_energies()


@each([*TILES[1:], *RESIDENCES])
@settings(max_examples=5)
@given(visible=WIDTHS, hidden=st.sampled_from([1, 9, 16, 50]), rows=st.sampled_from([1, 8, 9, 35]))
def test_all_variants_draw_the_same_chains(gpu, shape, visible, hidden, rows):
    model = dyadic_model((visible, hidden))

    def run(backend):
        clamp = backend.matrix(coin_flips([visible], rows)[0][::-1])
        beta = backend.upload(np.resize(np.float32([1, 0.5, 0]), rows))
        return sampled(backend, model, rows, 3, beta=beta, clamp=clamp)

    assert np.array_equal(run(pinned(gpu, shape)), run(pinned(gpu, SMALL)))


@pytest.mark.parametrize(("widths", "blocks"), [((805, 100), 1), ((784, 500), 8)])
def test_the_resident_path_holds_the_benchmark_models(gpu, widths, blocks):
    model = dyadic_model(widths)
    expected = sampled(pinned(gpu, SMALL), model, 16, 2)
    for shape in RESIDENCES:
        if shape.blocks == blocks and shape.holds(gpu.card, widths):
            assert np.array_equal(sampled(pinned(gpu, shape), model, 16, 2), expected)
        else:
            assert shape.blocks != blocks or gpu.card.architecture != 90


@each([SMALL, RESIDENCES[0], RESIDENCES[-1]])
def test_each_path_follows_the_enumerated_distribution(gpu, shape):
    contract.test_gibbs_reaches_the_enumerated_distribution(pinned(gpu, shape), truth.MODELS["rbm"])
    contract.test_annealing_weights_average_to_the_ratio_of_partition_functions(
        pinned(gpu, shape), "rbm", (0, 1)
    )


@each([SMALL, RESIDENCES[0]])
def test_chains_past_four_billion_draw_afresh_however_they_are_split(gpu, shape):
    backend = pinned(gpu, shape)
    machine = backend.load(Model.from_arrays([np.zeros((64, 3))], [np.zeros(64), np.zeros(3)]))

    def flips(first, rows):
        chains = backend.states(machine, rows)
        backend.gibbs(machine, chains, 1, replace(NOISE, first_chain=first))
        return backend.values(chains[0])

    assert np.array_equal(flips(2**32 - 2, 4), np.vstack([flips(2**32 - 2, 2), flips(2**32, 2)]))
    drawn = np.vstack([flips(first, 1) for first in (0, 2**32, 2**33, 2**39, 10**12)])
    assert len(np.unique(drawn, axis=0)) == 5


def test_a_long_chain_replays_graphs_and_draws_afresh_in_each(gpu):
    model = dyadic_model((9, 5))
    tiled, resident = (sampled(pinned(gpu, shape), model, 9, 53) for shape in (SMALL, RESIDENCES[0]))
    assert np.array_equal(tiled, resident)


@each([SMALL, RESIDENCES[0]])
def test_likelihoods_are_those_of_the_float32_model(gpu, shape):
    """Every weight rounds down, so the rounded model's free energy is off by about 0.1."""
    backend, weights = pinned(gpu, shape), np.full((64, 4), 1 + 2**-11 - 2**-20)
    model = Model.from_arrays([weights], [np.full(64, 30.0), np.zeros(4)])
    machine, chains = backend.load(model), [backend.matrix(np.ones((3, 64))), backend.zeros(3, 4)]
    exact = softplus(weights.sum(axis=0)).sum()
    out = backend.upload(np.zeros(3))
    backend.free_energy(machine, chains, out)
    np.testing.assert_allclose(backend.download(out), -64 * 30 - exact, atol=1e-3)

    # At these temperatures no visible unit ever leaves 1, so the log weights are known.
    out, betas = backend.upload(np.zeros(3)), backend.upload(np.float32([0.5, 0.75, 1]))
    backend.anneal(machine, chains, betas, range(2), out, NOISE)
    np.testing.assert_allclose(backend.download(out), (64 * 30 + exact) / 2, atol=1e-3)


@each(TILES)
def test_a_small_centred_gradient_survives_a_large_batch(gpu, shape):
    """One unit differs in 6,000 rows: 1 / batch and the centred products would be lost in float16."""
    positive = coin_flips((3, 2), 6000)
    negative = [x.copy() for x in positive]
    negative[0][0, 0] = 1 - negative[0][0, 0]
    model = Model.from_arrays([np.zeros((3, 2))], [np.zeros(3), np.zeros(2)])
    offsets = [np.float32([0.501, 0.3, 0.7]), np.float32([0.499, 0.9])]
    backend = pinned(gpu, shape)
    machine, optimiser = (
        backend.load(model),
        Optimiser(Rule(6000, 6000), [*map(backend.upload, offsets)], [], []),
    )
    phases = [[backend.matrix(x) for x in phase] for phase in (positive, negative)]
    backend.update(machine, optimiser, *phases, backend.upload(np.float32([[1, 0]])), Clock(0))
    exact = np.outer(positive[0][0] - negative[0][0], positive[1][0] - offsets[1].astype(float)) / 6000
    np.testing.assert_allclose(backend.unload(machine).weights[0], exact, atol=2e-7)


@pytest.mark.parametrize("name", ["rbm", "gaussian", "potts"])
def test_parameters_that_are_not_finite_stay_so_and_crash_nothing(gpu, name):
    backend, model = CudaBackend(gpu), truth.MODELS[name]
    machine = backend.load(model.with_parameters([p * np.float32(np.nan) for p in model.parameters]))
    states = [backend.matrix(x) for x in truth.exact_draws(model, 4)]
    optimiser = Optimiser(Rule(4, 4), [backend.upload(np.zeros(w, np.float32)) for w in model.widths], [], [])
    backend.gibbs(machine, states, 2, NOISE)
    for parity in (ODD, EVEN):
        backend.average(machine, states, parity)
    backend.update(machine, optimiser, states, states, backend.upload(np.float32([[0.1, 0]])), Clock(0))
    assert all(np.isnan(p).all() for p in backend.unload(machine).parameters)


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": 6},
        {"hidden": 6, "method": "pt", "rungs": 3},
        {"hidden": (6, 3), "method": "cd", "pretrain_epochs": 6},
    ],
    ids=["pcd", "pt", "dbm"],
)
def test_a_whole_run_learns_and_repeats_bit_for_bit(gpu, options):
    rng = np.random.default_rng(0)
    patterns = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1, 1]])
    rows = (patterns[rng.integers(0, 2, 96)] ^ (rng.random((96, 8)) < 0.05)).astype(np.float32)
    settings = {"k": 2, "epochs": 12, "batch_size": 16, "lr": 0.5, "seed": 1, **options}
    first, second, on_cpu = (
        gpuboltz.train(rows, backend=backend, **settings)
        for backend in (CudaBackend(gpu), CudaBackend(gpu), NumpyBackend())
    )
    assert all(np.array_equal(a, b) for a, b in zip(first.parameters, second.parameters, strict=True))
    score, reference = (truth.log_likelihood(model, rows[:24]).mean() for model in (first, on_cpu))
    assert score > max(-8 * np.log(2) + 1.5, reference - 0.5)
