"""A replayed step must do what its Python would have done, to the bit."""

import sys

import numpy as np
import pytest

from gpuboltz.backends.jit import open_numba, tape, team
from gpuboltz.backends.protocol import EVEN, Clock, Noise, Optimiser, Rule, Stream
from gpuboltz.engine import Engine
from gpuboltz.model import Layer, Model
from gpuboltz.training.recipe import choose
from gpuboltz.training.settings import Settings
from gpuboltz.training.update import Learner, Learning
from gpuboltz.units import Bernoulli, Categorical, Gaussian

WIDTH, ROWS, STEPS = 150, 200, 7
UNITS = {
    "bernoulli": Bernoulli(),
    "gaussian": Gaussian(np.ones(WIDTH, "f4")),
    "categorical": Categorical((3,) * (WIDTH // 3)),
}


def model_of(units, hidden):
    rng = np.random.default_rng(0)
    layers = [Layer(units, np.zeros(WIDTH)), *(Layer(Bernoulli(), np.zeros(width)) for width in hidden)]
    return Model(layers, [rng.normal(0, 0.1, shape) for shape in zip((WIDTH, *hidden), hidden, strict=False)])


def learned(units, spans, threads, **options):
    rng, settings = np.random.default_rng(1), Settings(k=2, batch_size=40, lr=0.02, **options)
    rows = units.sample(
        np.zeros((ROWS, WIDTH), "f4"), rng.integers(2**32, size=(ROWS, units.words(WIDTH)), dtype="u4")
    )
    order, model = rng.integers(ROWS, size=(STEPS, 40), dtype="i4"), model_of(units, settings.hidden)
    start = Learning(model, [np.full(width, 0.3) for width in model.widths])
    learner = Learner(Engine(open_numba(threads)), choose(settings, units, ROWS, WIDTH, 5), start, 3, "grey")
    for steps in spans:
        learner.run(rows, order[steps], steps, 5)
    end = learner.learning()
    swaps = [learner.ladders.swaps()] if learner.ladders else []
    return np.concatenate([x.ravel() for x in (*end.model.parameters, *end.offsets, *end.chains, *swaps)])


@pytest.mark.parametrize("units", UNITS.values(), ids=UNITS)
@pytest.mark.parametrize("hidden", [(20,), (140, 30, 70)], ids=str)
@pytest.mark.parametrize(
    "options",
    [{"method": "cd"}, {"method": "pt", "rungs": 3}, {"optimiser": "adam"}],
    ids=["cd", "pt", "adam"],
)
def test_replayed_training_equals_training_step_by_step(units, hidden, options):
    apart = learned(units, [range(step, step + 1) for step in range(STEPS)], 1, hidden=hidden, **options)
    assert np.isfinite(apart).all()
    np.testing.assert_array_equal(learned(units, [range(STEPS)], 3, hidden=hidden, **options), apart)


@pytest.mark.parametrize("watched", [True, False], ids=["a-step-at-once", "all-at-once"])
def test_weights_may_leave_the_flip_samplers_range_and_return(monkeypatch, watched):
    monkeypatch.setattr(tape, "SECONDS_PER_REPLAY", 1e6)
    backend, model = open_numba(), model_of(Bernoulli(), (20,))
    schedule = np.array([[rate, 0] for rate in (0, 0, 40, 0, 0, -40, 0, 0, 0)], "f4")
    positive, negative = ([np.zeros((1, width), "f4") for width in model.widths] for _ in range(2))
    positive[0][0, 0] = positive[1][0, 0] = 1

    def run(repeat):
        machine, ranges = backend.load(model), []
        chains = backend.states(machine, 50)
        optimiser = Optimiser(Rule(1, 1), [np.zeros(width, "f4") for width in model.widths], [], [])

        def step(clock):
            ranges.append(machine.can_flip())
            backend.gibbs(machine, chains, 1, Noise(clock, Stream.GIBBS))
            if watched:
                tape.on_host(lambda: history.append(chains[0].copy()))
            backend.update(machine, optimiser, positive, negative, schedule, clock)

        history = []
        repeat(step)
        return [*history, chains[0]], ranges

    replayed, ranges = run(lambda step: backend.repeat(step, 1, range(len(schedule))))
    assert ranges == [True, False, True]  # and so six of the nine steps ran without their Python
    expected, _ = run(lambda step: [step(Clock(1, tick, tick)) for tick in range(len(schedule))])
    np.testing.assert_array_equal(replayed, expected)


@pytest.mark.parametrize("last_rate", [0, np.nan])
def test_mean_field_follows_weights_that_leave_16_bits_and_return(last_rate):
    backend, model = open_numba(2), model_of(Bernoulli(), (140, 30))
    rates = 0, 2, 0, 40, 0, 0, -40, 0, -2, 0, last_rate, 0
    schedule, history = np.array([[rate, 0] for rate in rates], "f4"), []
    optimiser = Optimiser(Rule(1, 1), [np.zeros(width, "f4") for width in model.widths], [], [])
    machine = backend.load(model)
    positive, negative, means = (backend.states(machine, rows) for rows in (1, 1, 50))
    positive[1][0, 0] = positive[2][0, 0] = 1
    means[0][:] = np.random.default_rng(0).random(means[0].shape)

    def step(clock):
        backend.relax(machine, means, 10)
        tape.on_host(lambda: history.append((backend.unload(machine), np.hstack(means))))
        backend.update(machine, optimiser, positive, negative, schedule, clock)

    backend.repeat(step, 1, range(len(rates)))
    assert [backend.load(then).can_flip() for then, _ in history[3:8]] == [True, False, False, False, True]
    for then, replayed in history:
        backend.relax(backend.load(then), means, 10)
        np.testing.assert_array_equal(replayed, np.hstack(means))


@pytest.mark.parametrize("most_jobs", [tape.MOST_JOBS, 3], ids=["recorded", "too-long"])
def test_work_on_the_host_keeps_its_place_in_a_step(monkeypatch, most_jobs):
    monkeypatch.setattr(tape, "MOST_JOBS", most_jobs)
    backend = open_numba()
    machine = backend.load(model_of(UNITS["gaussian"], (20,)))
    together, apart = (backend.states(machine, 9) for _ in range(2))

    def step(states, clock):
        backend.gibbs(machine, states, 1, Noise(clock, Stream.GIBBS))
        backend.average(machine, states, EVEN)  # in NumPy, for these units
        backend.gibbs(machine, states, 1, Noise(clock, Stream.START))

    backend.repeat(lambda clock: step(together, clock), 2**63 + 5, range(3, 9))
    for number in range(3, 9):
        step(apart, Clock(2**63 + 5, number))
    np.testing.assert_array_equal(together[0], apart[0])


def test_a_failed_step_leaves_no_recording_behind():
    with pytest.raises(ZeroDivisionError):
        open_numba().repeat(lambda clock: 1 / 0, 0, range(2))
    assert tape._thread.tape is None


def test_ctrl_c_as_a_launch_begins_leaves_the_helpers_free():
    """Python raises it when a built-in call returns, such as the one that claims the helpers."""
    backend, x = open_numba(2), np.zeros((300, 300), "f4")

    def interrupt(frame, event, _):
        if event == "c_return" and frame.f_code is tape._run.__code__:
            raise KeyboardInterrupt

    backend.copy(x, x)
    sys.setprofile(interrupt)  # which Python removes once it raises
    with pytest.raises(KeyboardInterrupt):
        backend.copy(x, x)
    assert not team.team_of(2).callers
