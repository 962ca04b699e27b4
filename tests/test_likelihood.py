"""log Z, likelihoods and bounds against enumeration."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import gpuboltz
from gpuboltz import Model, Reading, enumeration
from gpuboltz.annealing import forward_log_z
from gpuboltz.backends import open_backend
from gpuboltz.data import load
from gpuboltz.engine import Engine
from gpuboltz.inference import Posterior, Probes
from gpuboltz.model import Layer
from gpuboltz.report import nearest_distances
from gpuboltz.units import Bernoulli
from tests import truth
from tests.truth import MODELS, SIGMAS

RBMS = {
    "hidden-listed": MODELS["rbm"],
    "visible-listed": truth.random_model((3, 6)),
    "spin": truth.random_model((4, 3), "spin"),
    "gaussian": MODELS["gaussian"],
}


@pytest.mark.parametrize("model", RBMS.values(), ids=RBMS)
def test_an_enumerable_rbm_is_scored_exactly(backend, model):
    rows = truth.exact_draws(model, 6)[0]
    result = gpuboltz.evaluate(model, rows, backend=backend)
    assert (result.log_likelihood_is, result.log_z_stderr) == ("exact", 0)
    assert result.log_z == pytest.approx(truth.log_sum(model), abs=1e-4)
    exact = truth.log_likelihood(model, rows)
    assert result.log_likelihood == pytest.approx(exact.mean(), abs=1e-4)
    np.testing.assert_allclose(
        -gpuboltz.free_energy(model, rows, backend=backend) - result.log_z, exact, atol=1e-4
    )
    alone = Model([model.base, model.layers[1]], [0 * model.weights[0]])
    assert result.independent_log_likelihood == pytest.approx(
        truth.log_likelihood(alone, rows).mean(), abs=1e-4
    )


@pytest.mark.parametrize(
    "model", [*MODELS.values(), truth.random_model(((2, 3), 7), "categorical")], ids=[*MODELS, "sites-listed"]
)
def test_enumeration_in_many_chunks(backend, model, monkeypatch):
    monkeypatch.setattr(enumeration, "VALUES_PER_CHUNK", 60)
    assert enumeration.exact_log_z(Engine(backend), model) == pytest.approx(truth.log_sum(model), abs=1e-4)


def test_error_bars_cover_the_truth_at_their_stated_rate():
    model, runs, engine = truth.random_model((8, 6), spread=1.2), 300, Engine(open_backend("numba"))
    estimates = [forward_log_z(engine, model, 100, 60, seed) for seed in range(runs)]
    z = (np.array([e.value for e in estimates]) - truth.log_sum(model)) / [e.stderr for e in estimates]
    for sigmas in (1, 2):
        rate = 2 * stats.norm.cdf(sigmas) - 1
        assert abs((np.abs(z) < sigmas).mean() - rate) < SIGMAS * np.sqrt(rate * (1 - rate) / runs)


@pytest.mark.parametrize("name", ["visible-listed", "spin", "gaussian"])
def test_ais_and_raise_close_in_on_the_truth(backend, name):
    model = RBMS[name]
    rows = truth.exact_draws(model, 64)[0]
    result = gpuboltz.evaluate(
        model, rows, method="ais", chains=64, temperatures=150, raise_rows=64, backend=backend
    )
    exact = truth.log_likelihood(model, rows).mean()
    assert (result.log_likelihood_is, result.estimates_agree) == ("estimate", True)
    assert abs(result.log_z - truth.log_sum(model)) < SIGMAS * result.log_z_stderr < 0.3
    # A mean of log weights lies below the log of their mean by about half their variance.
    shortfall = 64 * result.raise_stderr**2 / 2
    assert abs(result.raise_log_likelihood + shortfall - exact) < SIGMAS * result.raise_stderr < 0.3


def test_a_mode_that_ais_misses_does_not_flatter_the_result():
    """The base rates lie in a light mode; the data and nearly all of the mass lie in the other."""
    half = np.full(14, -14.0)
    model = Model.from_arrays([np.full((14, 14), 2.0)], [half + 0.5, half])
    model = replace(model, base=Layer(Bernoulli(), np.full(14, -8.0)))
    result = gpuboltz.evaluate(model, np.ones((20, 14)), method="ais", temperatures=200, backend="numba")
    assert result.ais_log_likelihood > 5  # impossible, as probabilities cannot pass 1
    assert (result.estimates_agree, result.log_z_is, result.log_likelihood_is) == (
        False,
        "raise",
        "lower bound",
    )
    assert result.log_likelihood == result.raise_log_likelihood < 0


def test_mean_field_never_lowers_the_bound_nor_passes_the_likelihood(backend):
    model = MODELS["dbm"]
    rows = truth.configurations(model.layers[0])[0].astype(np.float32)
    posterior = Posterior(backend, backend.load(model), rows)

    def bound(passes):
        means = [rows, *(posterior.means(layer, passes) for layer in (1, 2, 3))]
        entropy = stats.bernoulli(np.hstack(means[1:]).astype(float)).entropy().sum(axis=1)
        return entropy - truth.energy(model, means) - truth.log_sum(model)

    bounds = np.array([bound(passes) for passes in (0, 1, 2, 3, 5, 30)])
    assert np.diff(bounds, axis=0).min() > -1e-4 and (bounds[-1] - bounds[1]).max() > 1e-2
    assert np.all(bounds[-1] <= truth.log_likelihood(model, rows) + 1e-4)
    np.testing.assert_allclose(-posterior.free_energy() - truth.log_sum(model), bounds[-1], atol=1e-3)
    assert posterior.residual().max() < 2e-3
    result = gpuboltz.evaluate(model, rows, backend=backend)
    assert (result.log_likelihood_is, result.log_z_is) == ("lower bound", "exact")
    assert result.log_likelihood == pytest.approx(bounds[-1].mean(), abs=1e-3)


def test_transform_gives_an_rbms_exact_posterior(backend):
    model = RBMS["spin"]
    rows = truth.exact_draws(model, 5)[0]
    exact = [p @ states[1] for states, p in (truth.joint(model, {0: row}) for row in rows)]
    np.testing.assert_allclose(gpuboltz.transform(model, rows, backend=backend), exact, atol=3e-3)


@pytest.mark.parametrize("name", ["rbm", "potts"])
def test_pseudo_likelihood_is_unbiased(name):
    model, backend, probes_per_row = MODELS[name], open_backend("numpy"), 4000
    row = truth.exact_draws(model, 1)[0].astype(np.float32)
    states = truth.configurations(model.layers[0])[0]
    log_p = truth.log_likelihood(model, states)
    sites = np.split(np.arange(row.size), np.cumsum(getattr(model.units, "sizes", [1] * row.size))[:-1])
    others = [(np.delete(states, site, 1) == np.delete(row, site, 1)).all(axis=1) for site in sites]
    terms = truth.log_likelihood(model, row)[0] - np.array([logsumexp(log_p[same]) for same in others])

    probes, machine = Probes.around(model, row, probes_per_row, np.random.default_rng(0)), backend.load(model)
    found = probes.pseudo_likelihood(
        *(Posterior(backend, machine, x).free_energy() for x in (row, probes.rows))
    )
    assert abs(found[0] - terms.sum()) < SIGMAS * len(sites) * terms.std() / np.sqrt(probes_per_row)


@given(scale=st.floats(0.01, 1000), shift=st.floats(-1e4, 1e4))
def test_a_gaussian_likelihood_is_in_the_datas_own_units(scale, shift):
    rows = 5 + shift + scale * np.random.default_rng(0).normal(size=(50, 3))
    options = {"hidden": 2, "epochs": 1, "lr": 0, "init_spread": 0, "holdout": 0, "backend": "numpy"}
    model = gpuboltz.train(rows, reading=Reading(units="gaussian"), **options)
    expected = stats.norm(rows.mean(axis=0), rows.std(axis=0)).logpdf(rows).sum(axis=1).mean()
    assert gpuboltz.evaluate(model, rows, backend="numpy").log_likelihood == pytest.approx(expected, abs=2e-3)


def test_grey_levels_are_binarised_as_stated():
    model, grey = MODELS["rbm"], np.full((4000, 5), 0.75)
    cut = gpuboltz.evaluate(model, grey, binarise="threshold", backend="numpy")
    assert cut.binarisation == "threshold"
    assert cut.log_likelihood == pytest.approx(truth.log_likelihood(model, np.ones((1, 5)))[0], abs=1e-4)
    states = truth.configurations(model.layers[0])[0]
    p, log_p = np.where(states, 0.75, 0.25).prod(axis=1), truth.log_likelihood(model, states)
    drawn = gpuboltz.evaluate(model, grey, backend="numpy")
    assert drawn.binarisation == "draw"
    assert abs(drawn.log_likelihood - p @ log_p) < SIGMAS * np.sqrt(p @ (log_p - p @ log_p) ** 2 / len(grey))


def test_nearest_neighbours_show_copies():
    rows = np.random.default_rng(0).integers(0, 2, (40, 60)).astype(np.float32)
    of_data, of_samples = nearest_distances(load(rows), np.vstack([rows[:20], 1 - rows[:20]]), "draw", 0)
    pairwise = np.linalg.norm(rows[:, None] - rows, axis=2) + 99 * np.eye(40)
    np.testing.assert_allclose(of_data, pairwise.min(axis=1), atol=1e-4)
    assert not of_samples[:20].any() and of_samples[20:].min() > 3
