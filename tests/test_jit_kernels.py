"""The Numba backend's building blocks against float64 arithmetic and published random numbers."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numba import njit
from scipy import special, stats

from gpuboltz.backends.jit import maths, open_numba
from gpuboltz.backends.jit.memory import store
from gpuboltz.backends.jit.product import product
from gpuboltz.backends.jit.workspace import Workspace
from gpuboltz.backends.protocol import ODD, Clock, Noise, Stream
from gpuboltz.model import Layer, Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian
from tests.truth import SIGMAS

SIZES = st.sampled_from([1, 2, 15, 17, 63, 64, 65, 129, 300])


@given(SIZES, SIZES, SIZES, st.sampled_from([0.05, 1]), st.sampled_from("CF"), st.sampled_from("CF"))
@example(600, 130, 20, 1, "C", "C")  # narrow enough to be computed transposed
@example(300, 129, 300, 0.05, "F", "F")
def test_products_match_float64_with_the_same_bits_on_any_threads(
    rows, inner, columns, density, first, second
):
    rng = np.random.default_rng(0)
    left = np.array(rng.normal(size=(rows, inner)) * (rng.random((rows, inner)) < density), "f4", order=first)
    right = np.array(rng.normal(size=(inner, columns)), "f4", order=second)
    start = rng.normal(size=(rows + 1, columns)).astype("f4")
    for add in (False, True):
        one, three = start.copy(), start.copy()
        product(Workspace(1), left, right, one[:-1], add)
        product(Workspace(3), left, right, three[:-1], add)
        np.testing.assert_allclose(one[:-1], left.astype(float) @ right + add * start[:-1], atol=1e-4)
        np.testing.assert_array_equal(one, three)
        np.testing.assert_array_equal(one[-1], start[-1])


def test_means_keep_their_relative_accuracy_in_the_tails():
    backend, fields = open_numba(), np.linspace(-20, 20, 4001, dtype="f4")
    machine = backend.load(Model.from_arrays([np.zeros((1, len(fields)))], [np.zeros(1), fields]))
    states = backend.states(machine, 1)
    backend.average(machine, states, ODD)
    np.testing.assert_allclose(states[1][0], special.expit(fields.astype(float)), rtol=1.5e-6)


@njit
def seed_and_draw(key, state, numbers):
    random = maths.generator(key, 0, 0, 0)
    for i in range(4):
        store(state, (i, 0), random[i])
    for i in range(len(numbers)):
        u, random = maths.uniform(random)
        store(numbers, (i, 0), u)


def test_the_generator_is_xoshiro_seeded_by_philox():
    state, numbers = np.empty((4, 16), np.uint32), np.empty((50, 16), "f4")
    seed_and_draw(maths.key_of(Noise(Clock(0), Stream(0))), state, numbers)
    assert state[:, 0].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Random123's test vector

    def rotated(x, by):
        return x << by | x >> 32 - by

    s = list(state)
    for found in numbers:  # Blackman and Vigna's xoshiro128++
        np.testing.assert_array_equal(found, ((rotated(s[0] + s[3], 7) + s[0] >> 9) + 0.5) / 2**23)
        shifted = s[1] << 9
        for target, source in ((2, 0), (3, 1), (1, 2), (0, 3)):
            s[target] ^= s[source]
        s[2], s[3] = s[2] ^ shifted, rotated(s[3], 11)


def coin_flips(seed=5, step=9, stream=Stream.GIBBS, first_chain=0, sweeps=1):
    backend = open_numba()
    machine = backend.load(Model.from_arrays([np.zeros((256, 256))], [np.zeros(256)] * 2))
    chains = backend.states(machine, 2000)
    backend.gibbs(machine, chains, sweeps, Noise(Clock(seed, step), stream, first_chain))
    return 2 * np.hstack(chains) - 1


@pytest.mark.parametrize(
    "other",
    [
        {"seed": 6},
        {"seed": 5 + 2**32},
        {"step": 10},
        {"stream": Stream.START},
        {"first_chain": 1},
        {"sweeps": 2},
    ],
    ids=str,
)
def test_neighbouring_keys_give_unrelated_draws(other):
    first, second = coin_flips(), coin_flips(**other)
    for lag in (0, 1, 16, 256):  # the same unit, the next lane, the next vector, the other layer
        agreement = first * np.roll(second, lag, axis=1)
        assert abs(agreement.mean()) < SIGMAS / np.sqrt(agreement.size)


def test_units_and_chains_are_uncorrelated():
    flips = coin_flips()
    for x in (flips, flips[:512].T):
        scores = (x.T @ x)[np.triu_indices(x.shape[1], 1)].astype(float) / np.sqrt(len(x))
        assert abs(scores.mean()) < SIGMAS / np.sqrt(scores.size)
        assert abs(scores.var() - 1) < SIGMAS * np.sqrt(2 / scores.size)


def sample(units, field, rows):
    backend = open_numba(2)
    machine = backend.load(Model([Layer(units, field), Layer(Bernoulli(), [0])], [np.zeros((len(field), 1))]))
    chains = backend.states(machine, rows)
    backend.gibbs(machine, chains, 1, Noise(Clock(3), Stream.GIBBS))
    return chains[0]


def test_gaussian_draws_are_normal_into_the_tails():
    precision = np.linspace(0.1, 9, 37, dtype="f4")
    z = ((sample(Gaussian(precision), np.full(37, 2), 30000) - 2 / precision) * np.sqrt(precision)).ravel()
    edges = np.r_[-np.inf, np.linspace(-4, 4, 41), np.inf]
    assert stats.chisquare(np.histogram(z, edges)[0], len(z) * np.diff(stats.norm.cdf(edges))).pvalue > 1e-4


def test_sites_of_any_size_follow_their_softmax():
    sizes, rows = (1, 21, 2, 40, *[3] * 17), 20001
    field = np.random.default_rng(0).normal(size=sum(sizes)) + np.repeat(100 * np.arange(len(sizes)), sizes)
    units = Categorical(sizes)
    drawn = sample(units, field, rows)
    p = np.concatenate([special.softmax(site) for site in np.split(field, units.starts[1:])])
    assert (np.add.reduceat(drawn, units.starts, axis=1) == 1).all()
    assert (abs(drawn.mean(axis=0) - p) <= SIGMAS * np.sqrt(p * (1 - p) / rows)).all()
