"""The sampling API against enumerated distributions."""

import numpy as np
import pytest
from scipy.special import expit

import gpuboltz
from gpuboltz import GpuboltzError, Model, engine
from tests import truth
from tests.truth import MODELS, SIGMAS

SPINS = truth.random_model((4, 3), "spin", spread=0.4)


def two_modes(units=12, coupling=1.5, tilt=1.0):
    """All off or all on, with a barrier that Gibbs sampling does not cross; "on" is e^tilt times likelier."""
    weights, half = np.full((units, units), coupling), np.full(units, -coupling * units / 2)
    return Model.from_arrays([weights], [half + tilt / units, half])


@pytest.mark.parametrize("model", [MODELS["dbm"], MODELS["gaussian"], SPINS], ids=["dbm", "gaussian", "spin"])
def test_samples_come_in_the_users_values_and_follow_the_model(backend, model):
    states, p = truth.joint(model)
    truth.assert_follows(gpuboltz.sample(model, 1500, steps=12, seed=1, backend=backend), states[0], p)


def test_categorical_samples_are_symbols(backend):
    model = MODELS["potts"]
    states, p = truth.joint(model)
    symbols = np.stack([site.argmax(axis=1) for site in np.split(states[0], [3, 4, 6], axis=1)], axis=1)
    truth.assert_follows(gpuboltz.sample(model, 1500, steps=8, seed=1, backend=backend), symbols, p)


@pytest.mark.parametrize("backend_name", ["numpy", "numba"])
def test_tempering_weighs_two_modes_where_gibbs_stays_in_one(backend_name, caplog):
    caplog.set_level("INFO", "gpuboltz")
    model, count, off = two_modes(), 600, np.zeros((1, 12))

    def share_on(**options):
        rows = gpuboltz.sample(model, count, start=off, steps=300, seed=0, backend=backend_name, **options)
        return (rows.mean(axis=1) > 0.5).mean()

    assert share_on() == 0
    assert abs(share_on(method="pt") - expit(1.0)) < SIGMAS * 0.45 / np.sqrt(count)
    assert "swap rates" in caplog.text


def test_tempered_samples_follow_the_model(backend):
    states, p = truth.joint(MODELS["dbm"])
    drawn = gpuboltz.sample(MODELS["dbm"], 600, steps=10, method="pt", rungs=3, seed=1, backend=backend)
    truth.assert_follows(drawn, states[0], p)


@pytest.mark.parametrize(
    ("model", "row", "options"),
    [
        (MODELS["rbm"], [1, np.nan, 0, np.nan, np.nan], {}),
        (MODELS["dbm"], [np.nan, 1, np.nan, np.nan, 1], {"method": "pt", "rungs": 2}),
        (SPINS, [-1, np.nan, np.nan, 1], {}),
        (MODELS["gaussian"], [1.25, np.nan], {}),
    ],
    ids=["rbm", "tempered-dbm", "spin", "gaussian"],
)
def test_given_values_stay_and_the_rest_follow_the_conditional(backend, model, row, options):
    known = ~np.isnan(row)
    filled = gpuboltz.sample(model, given=np.tile(row, (800, 1)), steps=8, seed=2, backend=backend, **options)
    assert (filled[:, known] == np.array(row)[known]).all()
    states, p = truth.joint(model)
    p = p * (states[0][:, known] == np.array(row)[known]).all(axis=1)
    truth.assert_follows(filled[:, ~known], states[0][:, ~known], p / p.sum())


def test_probabilities_average_to_the_exact_means():
    states, p = truth.joint(SPINS)
    means = gpuboltz.sample(SPINS, 2000, steps=15, seed=0, probabilities=True, backend="numpy")
    assert np.abs(means).max() < 1
    assert np.all(np.abs(means.mean(axis=0) - p @ states[0]) < SIGMAS * means.std(axis=0) / np.sqrt(2000))


@pytest.mark.parametrize("options", [{}, {"method": "pt", "rungs": 3}])
def test_a_seed_fixes_each_sample_whatever_the_count_or_the_chunks(monkeypatch, options):
    def run(count, seed=5):
        return gpuboltz.sample(MODELS["dbm"], count, steps=120, seed=seed, backend="numba", **options)

    whole = run(50)
    monkeypatch.setattr(engine, "VALUES_PER_CHUNK", 200)
    assert np.array_equal(run(70)[:50], whole)
    assert not np.array_equal(run(50, seed=6), whole)
    assert not np.array_equal(run(50, seed=None), run(50, seed=None))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 0}, "at least 1|from 1"),
        ({"n": 3, "given": np.full((2, 5), np.nan)}, "each of its 2 rows"),
        ({"given": np.zeros((2, 4))}, "4"),
        ({"rungs": 4}, "--method pt"),
        ({"mask": np.ones(5)}, "--given"),
        ({"burn": 5}, "unknown setting 'burn'"),
    ],
)
def test_a_bad_request_names_its_cause(options, cause):
    with pytest.raises(GpuboltzError, match=cause):
        gpuboltz.sample(MODELS["rbm"], backend="numpy", **options)
