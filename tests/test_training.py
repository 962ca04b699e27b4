"""Training, judged by the exact likelihood of small models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import gpuboltz
from gpuboltz import Diverged, GpuboltzError, Model
from gpuboltz.training import pretraining
from gpuboltz.training.recipe import choose
from gpuboltz.training.settings import Settings
from gpuboltz.units import Bernoulli
from tests import truth

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(2, size=(256, 1))
BITS = (CLASSES ^ np.array([0, 0, 1, 0, 1]) ^ (RNG.random((256, 5)) < 0.08)).astype(np.float32)
DATA = {
    "bernoulli": BITS,
    "spin": 2 * BITS - 1,
    "gaussian": 100 + 4.0 * CLASSES + RNG.normal(size=(256, 2)),
    "categorical": np.array(list("abc"))[(CLASSES + (RNG.random((256, 3)) < 0.15)) % 3],
}
QUICK = {
    "weight_decay": 0,
    "k": 2,
    "epochs": 15,
    "lr": 0.5,
    "init_spread": 0.5,
    "holdout": 0,
    "report_every": 15,
}


def gain(model, rows):
    """Nats per row over independent units. test_likelihood.py shows that these scores are exact."""
    result = gpuboltz.evaluate(model, rows, backend="numpy")
    return result.log_likelihood - result.independent_log_likelihood


def train(rows=BITS, **options):
    return gpuboltz.train(rows, **{"hidden": 3, "backend": "numba", **QUICK, **options})


@pytest.mark.parametrize("hidden", [(3,), (3, 2)], ids=["rbm", "dbm"])
@pytest.mark.parametrize("units", DATA)
def test_every_unit_type_learns_on_every_backend(backend, units, hidden):
    options = {"lr": 0.1} if units == "gaussian" else {}
    model = train(DATA[units], hidden=hidden, mean_field_passes=2, backend=backend, **options)
    assert model.units.name == units
    assert gain(model, DATA[units]) > 0.25


def test_training_raises_the_exact_likelihood_of_a_deep_model(backend):
    options = {"hidden": "4,3,2", "pretrain_epochs": 0, "mean_field_passes": 2, "backend": backend}
    before, after = train(epochs=1, lr=0, **options), train(**options)
    distinct, counts = np.unique(BITS, axis=0, return_counts=True)
    before, after = (np.average(truth.log_likelihood(m, distinct), weights=counts) for m in (before, after))
    assert after > before + 0.8


def test_a_deep_model_learns_the_means_of_uniform_probabilities(backend):
    rows = np.random.default_rng(0).random((100, 5))
    model = train(rows, hidden="4,3,2", pretrain_epochs=2, init_bias=1, mean_field_passes=1, backend=backend)
    states, p = truth.joint(model)
    np.testing.assert_allclose(p @ states[0], rows.mean(axis=0), atol=0.06)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "cd", "chains": 100},
        {"method": "pt", "rungs": 3},
        {"chains": 10},
        {"optimiser": "adam", "lr": 0.1},
        {"momentum": 0.5, "final_momentum": 0.9, "lr": 0.2, "lr_schedule": "cosine"},
        {"centring": False, "lr_schedule": "constant", "init_bias": 0.1},
        {"hidden": (4, 3), "epochs": 0, "pretrain_epochs": 15},
    ],
    ids=str,
)
def test_each_way_of_training_learns(options):
    assert gain(train(**options), BITS) > 0.7


@pytest.mark.parametrize("units", ["bernoulli", "spin"])
@pytest.mark.parametrize("hidden", [6, (6, 2)])
def test_no_bias_trains_the_weights_alone(units, hidden):
    model = train(DATA[units], hidden=hidden, bias=False, epochs=100)
    assert not any(bias.any() for bias in model.biases)
    assert gain(model, DATA[units]) > 0.4


ONE_STEP = {"epochs": 1, "k": 1, "lr": 1, "centring": False, "batch_size": 1, "chains": 20_000}


def test_plain_cd_starts_its_chains_at_the_data():
    model, row = truth.random_model((5, 3), spread=3), np.array([[1.0, 0, 1, 1, 0]])
    states, p = truth.joint(model, {0: row[0]})
    rebuilt = p @ expit(states[1] @ model.weights[0].T + model.biases[0])
    step = train(row, init=model, method="cd", **ONE_STEP).biases[0] - model.biases[0]
    assert np.abs(step - (row[0] - rebuilt)).max() < truth.SIGMAS * 0.5 / np.sqrt(20_000)


def test_the_positive_phase_of_a_dbm_is_the_fixed_point_of_mean_field():
    model, row = truth.MODELS["dbm"], np.array([[1.0, 0, 1, 1, 0]])
    states, p = truth.joint(model)
    after = train(row, init=model, hidden=None, **ONE_STEP | {"k": 15})
    for i in (1, 2, 3):
        expected = gpuboltz.transform(model, row, i)[0] - p @ states[i]
        assert np.abs(after.biases[i] - model.biases[i] - expected).max() < truth.SIGMAS * 0.5 / np.sqrt(
            20_000
        )


def test_penalties_do_what_they_say():
    plain = train(hidden=8)
    assert np.abs(train(hidden=8, weight_decay=0.2).weights[0]).max() < 0.5 * np.abs(plain.weights[0]).max()
    zeros = [(np.abs(model.weights[0]) < 0.001).mean() for model in (plain, train(hidden=8, l1=0.08))]
    assert zeros[0] < 0.05 and zeros[1] > 0.3
    sparse = train(hidden=8, sparsity_target=0.05, sparsity_cost=10, epochs=100)
    assert gpuboltz.transform(sparse, BITS).mean() < 0.08 < 0.3 < gpuboltz.transform(plain, BITS).mean()


def test_initial_values_are_those_asked_for():
    for rows in (BITS, DATA["spin"]):
        model = train(rows, hidden=400, lr=0, epochs=1, init_spread=0.1, init_bias=0.1)
        assert abs(model.weights[0].std() - 0.1) < truth.SIGMAS * 0.1 / np.sqrt(2 * 2000)
        np.testing.assert_allclose(np.concatenate(model.biases), 0.1, atol=1e-6)


def test_composing_keeps_each_units_average_field():
    rbms = [truth.random_model(widths, seed=i) for i, widths in enumerate([(5, 4), (4, 3), (3, 2)])]
    means = [np.random.default_rng(width).random(width) for width in (5, 4, 3, 2)]
    dbm = pretraining.compose(rbms, means, bias=True)
    for i, rbm in enumerate(rbms, start=1):
        above = dbm.weights[i] @ means[i + 1] if i < 3 else 0
        field = dbm.biases[i] + means[i - 1] @ dbm.weights[i - 1] + above
        np.testing.assert_allclose(field, rbm.biases[1] + means[i - 1] @ rbm.weights[0], atol=1e-5)


def test_the_best_model_is_kept_when_a_run_overfits():
    rng = np.random.default_rng(0)
    noise, fresh = rng.integers(2, size=(30, 12)), rng.integers(2, size=(300, 12))
    options = {"hidden": 12, "epochs": 1500, "valid": fresh, "holdout": None}
    best, last = train(noise, **options), train(noise, result="last", **options)
    assert best.provenance["kept"]["epoch"] < last.provenance["kept"]["epoch"] == 1500
    assert gain(best, fresh) > gain(last, fresh) + 1
    exact = gpuboltz.evaluate(best, fresh, backend="numpy").log_likelihood
    assert best.provenance["kept"]["valid_log_likelihood"] == pytest.approx(exact, abs=1e-3)


def test_watching_does_not_change_the_weights(backend):
    options = {"epochs": 3, "result": "last", "backend": backend}
    watched = train(valid=BITS[:50], holdout=None, report_every=1, **options)
    assert np.array_equal(watched.weights[0], train(**options).weights[0])
    assert not np.array_equal(watched.weights[0], train(seed=1, **options).weights[0])


@pytest.mark.parametrize("lr", [1e5, 1e38, 1e200])
def test_divergence_is_an_error(backend, lr):
    with pytest.raises(Diverged, match="lower --lr"):
        train(lr=lr, epochs=2, backend=backend)


@pytest.mark.parametrize("units", DATA)
@pytest.mark.slow
def test_the_defaults_beat_independent_units_on_held_out_rows(units):
    assert gain(gpuboltz.train(DATA[units][:180]), DATA[units][180:]) > 0.25


@pytest.mark.slow
def test_the_defaults_find_the_distribution_that_made_the_data():
    source = truth.random_model((10, 4), spread=1.5)
    states = truth.configurations(source.layers[0])[0]
    log_p = truth.log_likelihood(source, states)
    p = np.exp(log_p)
    model = gpuboltz.train(truth.exact_draws(source, 10_000)[0])
    log_q = -gpuboltz.free_energy(model, states)
    assert p @ (log_p - log_q + np.log(np.exp(log_q).sum())) < 0.05


def test_the_rule_gives_mnist_its_recipe():
    recipe = choose(Settings(holdout=0.0), Bernoulli(), 60_000, 784, 938)
    assert (recipe.hidden, recipe.lr, recipe.k, recipe.chains, recipe.centring) == ((500,), 0.3, 15, 64, True)


@given(rows=st.integers(1, 10**8), columns=st.integers(1, 50_000))
def test_the_rule_is_smooth(rows, columns):
    here, near = (choose(Settings(holdout=0.0), Bernoulli(), f * rows, columns, 100) for f in (1, 1.05))
    for name in ("lr", "weight_decay", "epochs"):
        assert getattr(near, name) == pytest.approx(getattr(here, name), rel=0.2)
    assert 0 <= near.hidden[0] - here.hidden[0] <= 0.1 * here.hidden[0] + 1


def test_strongly_correlated_data_gets_a_lower_rate():
    rng = np.random.default_rng(0)
    loose = rng.integers(2, size=(300, 200))
    tight = rng.integers(2, size=(300, 1)) ^ (rng.random((300, 200)) < 0.1)
    rates = [train(rows, lr=None, epochs=1).provenance["settings"]["lr"] for rows in (loose, tight)]
    assert rates[0] / rates[1] == pytest.approx(np.linalg.eigvalsh(np.cov(tight.T))[-1] / 6, rel=0.1)


def test_a_trained_dbm_goes_on_at_the_joint_rate():
    options = {"hidden": (4, 3, 2), "lr": None, "epochs": 1}
    pretrained, seeded = train(**options), train(init=truth.MODELS["dbm"], **options)
    rates = [
        m.provenance["settings"]["lr"] for m in (pretrained, seeded, train(pretrain_epochs=0, **options))
    ]
    assert rates[:2] == pytest.approx(2 * [rates[2] / 5], rel=0.1)


def test_schedules():
    settings = Settings(holdout=0.0, epochs=4, lr=0.4, momentum=0.5, final_momentum=0.9, momentum_epochs=2)
    table = choose(settings, Bernoulli(), 100, 5, 1).schedule(range(4), 1)
    np.testing.assert_allclose(table, [[0.4, 0.5], [0.3, 0.7], [0.2, 0.9], [0.1, 0.9]], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"hidden": text}, "--hidden must be") for text in ("", "5,", "0", "-3", "5x3", "2.5", [4, 0])),
        ({"hidden": "1000000,1000000"}, "GB of memory"),
        ({"chains": 10**12}, "GB of memory"),
        ({"k": 0}, "--k must be"),
        ({"lr": float("nan")}, "--lr must be"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": 0}, "nothing to train"),
        ({"bias": False, "centring": True}, "--no-bias"),
        ({"learning_rate": 1}, "unknown setting"),
        ({"max_time": 5}, "run folder"),
        ({"init": Model.from_arrays([np.zeros((5, 2))], [np.zeros(5), np.zeros(2)])}, "--init"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(GpuboltzError, match=cause):
        train(**options)
