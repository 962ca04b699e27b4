"""Paths of the Numba backend that small, tame models never take, judged by float64 arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from gpuboltz.backends.jit import machine, open_numba, rounding, workspace
from gpuboltz.backends.protocol import Clock, Noise, Optimiser, Rule, Stream
from gpuboltz.model import Layer, Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian
from tests import truth
from tests.test_jit import NOISE, field_on, model_of, sampled, states_of, trained
from tests.truth import MODELS, SIGMAS

TOO_LARGE_TO_ROUND = 100


def poison(monkeypatch, byte):
    """Every request for scratch gets new memory, filled with one byte: 255 makes NaN, or -1."""

    def filled(shape, dtype=np.float32):
        return np.full((*shape, np.dtype(dtype).itemsize), byte, np.uint8).view(dtype)[..., 0]

    monkeypatch.setattr(workspace.Workspace, "array", lambda self, purpose, *layout: filled(*layout))
    for module in (machine, rounding):
        monkeypatch.setattr(module, "aligned", filled)


def free_energy(model, states, betas):
    """Of a Bernoulli model without a base."""
    terms = [
        np.logaddexp(0, betas * field_on(model, states, i)) if i % 2 else betas * x * model.biases[i]
        for i, x in enumerate(states)
    ]
    return -np.hstack(terms).sum(axis=1)


def annealed(model, chains, betas, *spans):
    backend, chains, log_weights = open_numba(2), [x.copy() for x in chains], np.zeros(len(chains[0]))
    for steps in spans:
        backend.anneal(backend.load(model), chains, np.array(betas, "f4"), steps, log_weights, NOISE)
    return chains, log_weights


def test_without_a_base_the_learned_precision_holds_at_every_beta():
    backend, model = open_numba(), replace(MODELS["gaussian"], base=None)
    learner, phases = backend.load(model), (states_of(model, 4), [3 * x for x in states_of(model, 4)])
    optimiser = Optimiser(Rule(4, 4), [np.zeros(width, "f4") for width in model.widths], [], [])
    backend.update(learner, optimiser, *phases, np.array([[0.2, 0]], "f4"), Clock(0))
    betas, learned = np.linspace(0, 1, 4, dtype="f4"), backend.unload(learner)
    backend.free_energy(learner, phases[1], found := np.empty(4), betas)
    exact = [-truth.log_sum(learned, {0: x}, beta) for x, beta in zip(phases[1][0], betas, strict=True)]
    np.testing.assert_allclose(found, exact, atol=1e-4)


@pytest.mark.parametrize("byte", [255, 71])
def test_no_result_depends_on_what_scratch_memory_held(monkeypatch, byte):
    expected = trained(open_numba(2))
    poison(monkeypatch, byte)
    np.testing.assert_array_equal(trained(open_numba(2)), expected)


@pytest.mark.parametrize("passes", [0, 1, 2, 40])
@pytest.mark.parametrize("depth", range(2, 7))
def test_mean_field_follows_every_pass_of_a_deep_stack(monkeypatch, depth, passes):
    poison(monkeypatch, 255)
    backend, model = open_numba(2), model_of((9, 70, 3, 130, 5, 66, 2)[: depth + 1], 0.4)
    states, x = states_of(model, 140), states_of(model, 140)
    backend.relax(backend.load(model), states, passes)
    for i in range(1, depth + 1):
        x[i] = expit(model.biases[i] + (1 if i == depth else 2) * x[i - 1] @ model.weights[i - 1])
    before = np.hstack(x)
    for _ in range(passes):
        before = np.hstack(x)
        for i in (*range(2, depth + 1, 2), *range(1, depth + 1, 2)):
            x[i] = expit(field_on(model, x, i))
    # A row that is still on its way to a fixed point magnifies any rounding.
    errors, moves = (np.abs(np.hstack(x) - other).max(axis=1) for other in (np.hstack(states), before))
    assert (errors < (2e-4 + moves / 100 if passes == 40 else 1e-2)).all(), errors.max()


def test_each_of_many_rows_has_its_own_beta_in_a_free_energy():
    backend, model = open_numba(2), model_of((1100, 9), 0.1)
    states, betas = states_of(model, 700), np.linspace(0, 1, 700, dtype="f4")
    backend.free_energy(backend.load(model), states, found := np.empty(700), betas)
    np.testing.assert_allclose(found, free_energy(model, states, betas[:, None]), atol=1e-3)


def test_each_of_many_rows_has_its_own_beta_at_a_site():
    units, hot = Categorical((2,)), np.random.default_rng(0).random(100) < 0.5
    layers = [Layer(units, [50, 0]), Layer(Bernoulli(), [0])]
    model = Model(layers, [np.zeros((2, 1))], base=Layer(units, [0, 50]))
    visible, _ = sampled(model, states_of(model, 100), 1, beta=(~hot).astype("f4"))
    np.testing.assert_array_equal(visible[:, 1], hot)


@pytest.mark.parametrize("units", [Bernoulli(), Gaussian(np.ones(40, "f4"))], ids=lambda units: units.name)
def test_float32_sweeps_move_only_the_unclamped_units(units):
    model = model_of((40, 3), 0.1)
    model.layers[0].units, model.weights[0][0, 0] = units, TOO_LARGE_TO_ROUND
    start, clamp = [np.full((20, width), 0.5, "f4") for width in model.widths], states_of(model, 20)[0]
    np.testing.assert_array_equal(sampled(model, start, 2, clamp=clamp)[0] == 0.5, clamp)


@pytest.mark.parametrize("peaks", [(0.1, 3), (3, 0.1), (3, 0.8)], ids=str)
def test_only_a_matrix_of_small_weights_is_summed_in_packed_fours(peaks):
    """So cold that a unit takes the sign of its field, which a sum that overflowed would turn."""
    model = model_of((200, 150, 200), 0.02)
    model.weights[0][:4, :4], model.weights[1][4:8, 4:8] = peaks
    start = states_of(model, 300)
    drawn, field = sampled(model, start, 1, beta=np.full(300, 1e4, "f4"))[1], field_on(model, start, 1)
    decided = abs(field) > 0.02
    np.testing.assert_array_equal(drawn[decided], field[decided] > 0)


@pytest.mark.parametrize("peak", [0, TOO_LARGE_TO_ROUND], ids=["rounded", "float32"])
def test_annealing_draws_afresh_for_each_layer_and_step(peak):
    model = model_of((64, 64), 0)
    model.weights[0][0, 0], start = peak, states_of(model, 200)
    one, two = (annealed(model, start, [0, 0, 0], range(steps))[0] for steps in (1, 2))
    for first, second in (one, (one[0], two[0])):
        assert abs((first == second).mean() - 0.5) < SIGMAS * 0.5 / np.sqrt(first.size)
    np.testing.assert_array_equal(annealed(model, start, [0, 0, 0], range(1), range(1, 2))[0], two)


def test_annealing_weighs_a_start_from_means_as_it_is():
    model = model_of((30, 20, 10), 0.3)
    start = [0.25 + x / 2 for x in states_of(model, 5)]
    expected = free_energy(model, start, 0.25) - free_energy(model, start, 1)
    np.testing.assert_allclose(annealed(model, start, [0.25, 1], range(1))[1], expected, atol=1e-4)


def test_annealing_weights_count_what_rounding_lost():
    weights = np.full((100, 50), 4e-4)
    weights[0, 0] = 30  # beside which the rest round to 0
    model = Model.from_arrays([weights], [np.full(100, 64), np.zeros(50)])  # visible units stay on
    start = [np.ones((3, width), "f4") for width in model.widths]
    expected = free_energy(model, start, 0.5) - free_energy(model, start, 1)
    found = annealed(model, start, [0.5, 0.75, 1], range(2))[1]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_swaps_of_a_ladder_are_independent_and_keyed_by_their_row():
    def swaps(rows, first_chain=0):
        own, other, accepted = np.zeros(rows), np.full(rows, np.log(2) / 2), np.zeros(rows, "i4")
        noise = Noise(Clock(1), Stream.EXCHANGE_EVEN, first_chain)
        open_numba().exchange([np.zeros((rows, 1), "f4")], own, other, 4, 0, accepted, noise)
        return accepted

    accepted = swaps(4000)
    assert abs((accepted[::4] == accepted[2::4]).mean() - 0.5) < SIGMAS * 0.5 / np.sqrt(1000)
    np.testing.assert_array_equal(swaps(400, 3600), accepted[3600:])


def test_annealing_after_an_update_weighs_the_new_model():
    backend, rng = open_numba(), np.random.default_rng(0)
    machine = backend.load(Model.from_arrays([rng.normal(size=(9, 7))], [np.zeros(9), np.zeros(7)]))

    def log_weights(machine):
        chains, found = backend.states(machine, 20), np.zeros(20)
        backend.anneal(machine, chains, np.linspace(0, 1, 6, dtype="f4"), range(5), found, NOISE)
        return found

    log_weights(machine)
    zeros = backend.states(machine, 1)
    optimiser = Optimiser(Rule(1, 1), [x[0].copy() for x in zeros], [], [])
    backend.update(machine, optimiser, [x + 1 for x in zeros], zeros, np.ones((1, 2), "f4"), Clock(0))
    np.testing.assert_array_equal(log_weights(machine), log_weights(backend.load(backend.unload(machine))))
