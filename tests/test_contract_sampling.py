"""What every backend's samplers and free energies owe to the protocol, judged by enumeration."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logsumexp

from gpuboltz.backends.protocol import EVEN, ODD, Clock, Noise, Stream
from gpuboltz.model import Model
from tests import truth
from tests.truth import MODELS, SIGMAS

CHAINS = 2000
HALF = 3e-3  # means and weights may be rounded to 16 bits
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def noise(seed=1, step=0, first_chain=0, stream=Stream.GIBBS):
    return Noise(Clock(seed, step), stream, first_chain)


def put(backend, states):
    return [backend.matrix(x) for x in states]


def get(backend, states):
    return [backend.values(x) for x in states]


def one_state(model, rows):
    return [np.repeat(x, rows, axis=0) for x in truth.exact_draws(model, 1)]


@every_model
def test_gibbs_reaches_the_enumerated_distribution(backend, model):
    chains = put(backend, one_state(model, CHAINS))
    backend.gibbs(backend.load(model), chains, 12, noise())
    states, p = truth.joint(model)
    drawn = get(backend, chains)
    truth.assert_follows(drawn[0], states[0], p)
    truth.assert_follows(np.hstack(drawn[:2]), np.hstack(states[:2]), p)
    truth.assert_follows(np.hstack(drawn[1:]), np.hstack(states[1:]), p)


@pytest.mark.parametrize("name", ["rbm", "dbm", "gaussian", "potts"])
def test_each_chain_has_its_own_temperature(backend, name):
    model, ladder = MODELS[name], [0.0, 0.5]
    chains = put(backend, one_state(model, CHAINS))
    beta = backend.upload(np.resize(ladder, CHAINS).astype(np.float32))
    backend.gibbs(backend.load(model), chains, 6, noise(), beta=beta)
    for rung, value in enumerate(ladder):
        states, p = truth.joint(model, beta=value)
        truth.assert_follows(backend.values(chains[0])[rung::2], states[0], p)


@pytest.mark.parametrize(("name", "known"), [("rbm", 2), ("dbm", 2), ("potts", 3)])
def test_clamped_units_stay_and_the_rest_follow_the_conditional(backend, name, known):
    model = MODELS[name]
    start = one_state(model, CHAINS)
    chains, clamp = put(backend, start), np.zeros_like(start[0])
    clamp[:, :known] = 1
    backend.gibbs(backend.load(model), chains, 8, noise(), clamp=backend.matrix(clamp))
    states, p = truth.joint(model)
    p = p * (states[0][:, :known] == start[0][0, :known]).all(axis=1)
    truth.assert_follows(backend.values(chains[0]), states[0], p / p.sum())


def test_draws_are_unbiased(backend):
    """Many units share each field, which gives far more power than a small model's histogram."""
    fields, copies, rows = np.array([-3, -1.5, 1.5, 3]), 128, 1024
    hidden = np.tile(fields, copies)
    model = Model.from_arrays([hidden[None] / 2], [[30], hidden / 2])
    chains = put(backend, [np.ones((rows, 1)), np.zeros((rows, len(hidden)))])
    backend.gibbs(backend.load(model), chains, 1, noise())
    seen, p = backend.values(chains[1]).reshape(-1, len(fields)).mean(axis=0, dtype=float), expit(fields)
    assert np.all(np.abs(seen - p) < SIGMAS * np.sqrt(p * (1 - p) / (copies * rows)))


def test_a_sweep_from_grey_levels_reads_them_as_they_are(backend):
    model, grey = MODELS["rbm"], np.array([0.25, 0.5, 0.75, 0.125, 0.375])
    chains = put(backend, [np.tile(grey, (CHAINS, 1)), np.zeros((CHAINS, 3))])
    backend.gibbs(backend.load(model), chains, 1, noise())
    p = expit(grey @ model.weights[0] + model.biases[1])
    assert np.all(np.abs(backend.values(chains[1]).mean(axis=0) - p) < SIGMAS * np.sqrt(p * (1 - p) / CHAINS))


@pytest.mark.parametrize("name", ["dbm", "potts"])
def test_draws_depend_on_seed_step_stream_and_chain_alone(backend, name):
    model = MODELS[name]
    machine = backend.load(model)

    def run(rows, **keys):
        chains = put(backend, one_state(model, rows))
        backend.gibbs(machine, chains, 2, noise(**keys))
        return np.hstack(get(backend, chains))

    whole = run(70)
    assert np.array_equal(whole, np.vstack([run(37), run(33, first_chain=37)]))
    for keys in ({"seed": 2}, {"seed": 1 + 2**40}, {"step": 1}, {"stream": Stream.START}):
        assert not np.array_equal(whole, run(70, **keys))


def test_repeat_equals_the_same_steps_one_by_one(backend):
    model = MODELS["rbm"]
    machine = backend.load(model)
    together, apart = (put(backend, one_state(model, 40)) for _ in range(2))
    backend.repeat(lambda c: backend.gibbs(machine, together, 1, Noise(c, Stream.GIBBS)), 1, range(5, 9))
    for step in range(5, 9):
        backend.gibbs(machine, apart, 1, noise(step=step))
    assert np.array_equal(backend.values(together[0]), backend.values(apart[0]))


def test_huge_fields_neither_overflow_nor_flip(backend):
    model = Model.from_arrays([np.array([[400.0, 1e-3], [1e-3, -400.0]])], [[3e4, 500], [-200, -3e4]])
    machine, chains = backend.load(model), put(backend, [np.ones((9, 2)), np.zeros((9, 2))])
    backend.gibbs(machine, chains, 2, noise())
    assert np.array_equal(np.hstack(get(backend, chains)), np.tile([1, 1, 1, 0], (9, 1)))
    out = backend.upload(np.zeros(9))
    backend.free_energy(machine, chains, out)
    np.testing.assert_allclose(backend.download(out), -30700.001, rtol=1e-6)


@every_model
@pytest.mark.parametrize("summed", [ODD, EVEN])
def test_free_energy_sums_out_alternate_layers(backend, model, summed):
    states, machine = truth.exact_draws(model, 4), backend.load(model)
    out = backend.upload(np.zeros(4))
    for betas in (None, np.array([0, 0.3, 0.9, 1], np.float32)):
        beta = None if betas is None else backend.upload(betas)
        backend.free_energy(machine, put(backend, states), out, beta, summed)
        kept = [{i: x[r] for i, x in enumerate(states) if i % 2 != summed} for r in range(4)]
        exact = [-truth.log_sum(model, kept[r], 1 if betas is None else betas[r]) for r in range(4)]
        np.testing.assert_allclose(backend.download(out), exact, atol=3e-5)


@every_model
@pytest.mark.parametrize("parity", [ODD, EVEN])
def test_average_gives_conditional_means(backend, model, parity):
    start = truth.exact_draws(model, 3)
    states = put(backend, start)
    backend.average(backend.load(model), states, parity)
    for r in range(3):
        joint, p = truth.joint(model, {i: x[r] for i, x in enumerate(start) if i % 2 != parity})
        np.testing.assert_allclose(np.hstack(get(backend, states))[r], p @ np.hstack(joint), atol=HALF)


@settings(max_examples=8)
@given(
    widths=st.lists(st.sampled_from([1, 7, 17, 64, 65, 131]), min_size=2, max_size=4),
    rows=st.sampled_from([1, 10, 33, 70]),
    passes=st.integers(0, 3),
)
def test_relax_is_a_doubled_upward_pass_then_alternating_ones(backend, widths, rows, passes):
    model = truth.random_model(widths, spread=0.15)
    x = [np.random.default_rng(0).integers(0, 5, (rows, width)) / 4 for width in widths]
    states, top, w = put(backend, x), len(widths) - 1, model.weights
    backend.relax(backend.load(model), states, passes)
    for i in range(1, top + 1):
        x[i] = expit(model.biases[i] + (1 if i == top else 2) * x[i - 1] @ w[i - 1])
    for i in passes * [*range(2, top + 1, 2), *range(1, top + 1, 2)]:
        x[i] = expit(model.biases[i] + x[i - 1] @ w[i - 1] + (x[i + 1] @ w[i].T if i < top else 0))
    np.testing.assert_allclose(np.hstack(get(backend, states)), np.hstack(x), atol=HALF)


@pytest.mark.parametrize("name", ["rbm", "dbm", "gaussian", "potts"])
@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_annealing_weights_average_to_the_ratio_of_partition_functions(backend, name, ends):
    model, rows = MODELS[name], 600
    machine, chains = backend.load(model), put(backend, truth.exact_draws(model, rows, beta=ends[0]))
    betas, out = backend.upload(np.linspace(*ends, 9, dtype=np.float32)), backend.upload(np.zeros(rows))
    for steps in (range(3), range(3, 8)):
        backend.anneal(machine, chains, betas, steps, out, noise(stream=Stream.ANNEAL))
    log_weights = backend.download(out)
    estimate = logsumexp(log_weights) - np.log(rows)
    error = np.exp(log_weights - estimate).std() / np.sqrt(rows)
    exact = truth.log_sum(model, beta=ends[1]) - truth.log_sum(model, beta=ends[0])
    assert abs(estimate - exact) < SIGMAS * error < 0.3


@pytest.mark.parametrize("parity", [EVEN, ODD])
def test_exchange_swaps_whole_chains_at_the_metropolis_rate(backend, parity):
    rungs, ladders = 3, 500
    rows = rungs * ladders
    marks = np.tile(np.eye(rungs), (ladders, 1))
    chains, accepted = put(backend, [marks] * 3), backend.upload(np.zeros(rows, np.int32))
    own, other = backend.upload(np.full(rows, 7.0)), backend.upload(np.full(rows, 7.5))
    backend.exchange(chains, own, other, rungs, parity, accepted, noise(stream=Stream.EXCHANGE_EVEN))
    swapped = np.flatnonzero(backend.download(accepted))
    assert np.all(swapped % rungs == parity)
    assert abs(len(swapped) / ladders - np.exp(-1)) < SIGMAS * 0.49 / np.sqrt(ladders)
    marks[swapped], marks[swapped + 1] = marks[swapped + 1], marks[swapped]
    assert all(np.array_equal(x, marks) for x in get(backend, chains)[::2])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_gather_follows_the_order_and_binarises(backend, dtype):
    levels = np.array([[0, 255, 51, 204], [255, 0, 127, 128]])
    p = levels / 255
    data = backend.upload((levels if dtype == np.uint8 else p).astype(dtype))
    order = np.resize([0, 1, 1], (2, CHAINS)).astype(np.int32)
    on_device, out = backend.upload(order), backend.zeros(CHAINS, 4)

    def last_batch(how):
        backend.repeat(
            lambda c: backend.gather(data, on_device, out, how, Noise(c, Stream.BATCH)), 1, range(2)
        )
        return backend.values(out)

    p = p[order[1]]
    np.testing.assert_allclose(last_batch("grey"), p, atol=HALF)
    assert np.array_equal(last_batch("threshold"), p > 0.5)
    drawn = last_batch("draw")
    assert set(np.unique(drawn)) == {0, 1}
    assert np.all(np.abs((drawn - p).sum(axis=0)) <= SIGMAS * np.sqrt((p * (1 - p)).sum(axis=0)))


def test_copy_strides_and_wraps(backend):
    values = np.arange(18.0).reshape(6, 3)
    for rows, every, expected in [(2, 3, [0, 3]), (8, 1, [0, 1, 2, 3, 4, 5, 0, 1])]:
        out = backend.zeros(rows, 3)
        backend.copy(backend.matrix(values), out, every)
        assert np.array_equal(backend.values(out), values[expected])
