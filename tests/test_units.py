import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from gpuboltz.model import Layer
from gpuboltz.units import Bernoulli, Categorical, Gaussian, Spin
from tests import truth

TYPES = [Bernoulli(), Spin(), Gaussian(np.float32([0.8, 2])), Categorical((3, 1, 2))]
every_type = pytest.mark.parametrize("units", TYPES, ids=lambda units: units.name)


def field_of(units, seed):
    return np.random.default_rng(seed).uniform(-2, 2, (1, 6 if units.name == "categorical" else 2))


def enumerated(units, field):
    states, volume = truth.configurations(Layer(units, field[0]))
    quadratic = states**2 @ units.precision / 2 if units.name == "gaussian" else 0
    log_p = states @ field[0] - quadratic
    return states, np.exp(log_p - logsumexp(log_p)), logsumexp(log_p) + volume


@every_type
@given(seed=st.integers(0, 1000))
def test_normaliser_and_mean_match_enumeration(units, seed):
    field = field_of(units, seed)
    states, p, log_normaliser = enumerated(units, field)
    assert units.log_normaliser(field)[0] == pytest.approx(log_normaliser, abs=1e-6)
    np.testing.assert_allclose(units.mean(field)[0], p @ states, atol=1e-6)
    np.testing.assert_allclose(units.mean(units.field_for(units.mean(field), 1e9)), [p @ states], atol=1e-6)


@every_type
def test_draws_follow_the_distribution(units):
    field, rows = field_of(units, 0), 20_000
    bits = np.random.default_rng(0).integers(2**32, size=(rows, units.words(field.size)), dtype=np.uint32)
    drawn = units.sample(np.repeat(field, rows, axis=0).astype(np.float32), bits)
    truth.assert_follows(drawn, *enumerated(units, field)[:2])


def test_a_constant_column_has_a_finite_bias():
    assert np.isfinite(Bernoulli().field_for(np.array([0.0, 1.0]), 100)).all()


@given(seed=st.integers(0, 1000))
def test_spins_and_bits_are_one_distribution(seed):
    spins = truth.random_model((3, 2, 2), "spin", seed)
    bits = spins.binary()
    np.testing.assert_allclose(truth.joint(bits)[1], truth.joint(spins)[1], atol=1e-6)
    assert truth.log_sum(bits) - spins.log_z_shift == pytest.approx(truth.log_sum(spins), abs=1e-5)
    for back, original in zip(bits.as_spins().parameters, spins.parameters, strict=True):
        np.testing.assert_allclose(back, original, atol=1e-6)
