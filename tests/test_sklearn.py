"""The estimator against scikit-learn's own."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM as Original
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gpuboltz.sklearn
from gpuboltz.sklearn import BernoulliRBM
from tests.truth import SIGMAS

CLASSES = BernoulliRBM, Original
FITTED = ("components_", "intercept_hidden_", "intercept_visible_", "h_samples_")
ROWS = np.random.default_rng(0).beta([0.2, 0.5, 1, 2], 0.5, (23, 4))


def test_it_has_the_original_parameters_and_defaults_and_two_more():
    assert BernoulliRBM().get_params() == {**Original().get_params(), "k": 1, "backend": "auto"}
    ours, theirs = ([(p.name, p.kind) for p in inspect.signature(c).parameters.values()] for c in CLASSES)
    assert ours[:-2] == theirs


def test_it_fails_no_check_that_the_original_passes():
    def failures(estimator):
        results = check_estimator(estimator(8, n_iter=2), on_fail=None, on_skip=None)
        assert len(results) > 40
        return {result["check_name"] for result in results if result["status"] == "failed"}

    assert failures(BernoulliRBM) <= failures(Original)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_fit_follows_the_original_in_distribution(backend):
    """From the same start, over batches of 10, 10 and a short one of 3."""

    def results(estimator, **options):
        for seed in range(120):
            rbm = estimator(2, learning_rate=0.7, n_iter=3, random_state=seed, **options).fit(ROWS)
            yield np.concatenate([getattr(rbm, name).ravel() for name in FITTED[:3]])

    gaps = np.array(list(results(BernoulliRBM, backend=backend))) - np.array(list(results(Original)))
    assert np.all(np.abs(gaps.mean(axis=0)) < SIGMAS * gaps.std(axis=0) / np.sqrt(len(gaps)))


def test_a_short_batch_takes_exactly_the_original_step(backend, monkeypatch):
    """With one visible unit, its bias shows how many chains were on. Values outside [0, 1] pass too."""
    monkeypatch.setattr(gpuboltz.sklearn, "open_backend", lambda _: backend)
    rows, chains = np.array([[-2.5], [0.25], [7.0]]), 4
    start = Original(3, n_iter=0, random_state=1).fit(rows).components_[:, 0]
    rbm = BernoulliRBM(3, batch_size=chains, learning_rate=0.3, n_iter=1, random_state=1).fit(rows)
    on = rows.sum() - rbm.intercept_visible_[0] / 0.1
    assert on == pytest.approx(round(on), abs=1e-3) and 0 < round(on) <= chains
    hidden = expit(rows * start)
    step = (rows * hidden).sum(axis=0) - on * expit(start)
    np.testing.assert_allclose(rbm.components_[:, 0], start + 0.1 * step, atol=1e-3)
    step = hidden.sum(axis=0) - on * expit(start) - (chains - on) / 2
    np.testing.assert_allclose(rbm.intercept_hidden_, 0.1 * step, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, bool])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_attributes_and_methods_match_the_original(dtype, form):
    rows = form((ROWS > 0.5).astype(dtype))
    ours, theirs = (estimator(3, n_iter=2, random_state=0).fit(rows) for estimator in CLASSES)
    for name in FITTED:
        mine, its = getattr(ours, name), getattr(theirs, name)
        assert (mine.shape, mine.dtype, mine.flags.f_contiguous) == (
            its.shape,
            its.dtype,
            its.flags.f_contiguous,
        )
        setattr(theirs, name, mine)
    assert set(np.unique(ours.h_samples_)) == {0, 1}
    ours = pickle.loads(pickle.dumps(ours))
    floats = form(ROWS)
    for method, data in [("transform", rows), ("score_samples", floats), ("gibbs", ROWS)]:
        np.testing.assert_array_equal(getattr(ours, method)(data), getattr(theirs, method)(data), strict=True)
    np.testing.assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


def test_float64_keeps_its_digits():
    ours, theirs = (estimator(3, n_iter=0, random_state=5).fit(ROWS) for estimator in CLASSES)
    np.testing.assert_array_equal(ours.components_, theirs.components_)


@given(st.integers(1, 30), st.integers(1, 60))
def test_sparse_rows_and_the_size_of_blocks_change_nothing(batch_size, block):
    def fitted(rows):
        return BernoulliRBM(3, batch_size=batch_size, n_iter=2, random_state=0, backend="numpy").fit(rows)

    whole = fitted(ROWS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpuboltz.sklearn, "VALUES_PER_CHUNK", block)
        np.testing.assert_array_equal(fitted(scipy.sparse.csr_array(ROWS)).components_, whole.components_)


def test_partial_fit_is_the_original_at_one_sweep():
    ours, theirs = (estimator(3, random_state=0) for estimator in CLASSES)
    for batch in np.array_split(ROWS, 3):
        assert ours.partial_fit(batch) is ours
        theirs.partial_fit(batch)
    for name in FITTED:
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)


def test_k_is_the_number_of_sweeps_in_partial_fit():
    """With no learning, one update of three sweeps moves the chains as three updates of one."""
    ours = BernoulliRBM(3, learning_rate=1e-30, random_state=0, k=3).partial_fit(ROWS)
    theirs = Original(3, learning_rate=1e-30, random_state=0)
    for _ in range(3):
        theirs.partial_fit(ROWS)
    np.testing.assert_array_equal(ours.h_samples_, theirs.h_samples_)


@pytest.mark.parametrize("k", [1, 3])
def test_a_tuned_pipeline_scores_as_before(k):
    digits, labels = load_digits(return_X_y=True)

    def accuracy(estimator, **options):
        rbm = estimator(50, learning_rate=0.06, n_iter=10, random_state=0, **options)
        pipeline = make_pipeline(rbm, LogisticRegression(C=100, tol=1e-3, max_iter=500))
        pipeline.fit(digits[::2] / 16, labels[::2])
        return pipeline.score(digits[1::2] / 16, labels[1::2]), rbm.score_samples(digits > 8).mean()

    (ours, our_fit), (theirs, their_fit) = accuracy(BernoulliRBM, k=k), accuracy(Original)
    assert ours > theirs - 3 * np.sqrt(theirs * (1 - theirs) / len(labels[1::2]))
    assert our_fit == pytest.approx(their_fit, rel=0.1)


def test_k_changes_fit_and_a_seed_repeats_it():
    first, again, longer = (BernoulliRBM(3, random_state=0, k=k).fit(ROWS).components_ for k in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, longer)


def test_frames_name_the_features_and_verbose_prints_each_pass(capsys):
    rbm = BernoulliRBM(3, n_iter=2, verbose=1).fit(pd.DataFrame(ROWS, columns=list("abcd")))
    assert list(rbm.feature_names_in_) == list("abcd")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 2 and lines[1].startswith("[BernoulliRBM] Iteration 2, pseudo-likelihood = -")


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("bad", [{"k": 0}, {"backend": "gpu"}, {"learning_rate": 0}, {"batch_size": 1.5}])
def test_bad_parameters_are_named(method, bad):
    with pytest.raises(ValueError, match=f"'{next(iter(bad))}' parameter"):
        getattr(BernoulliRBM(**bad), method)(ROWS)
