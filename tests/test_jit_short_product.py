"""The 16-bit product of training's mean field, judged by float64 arithmetic on weights rounded here."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit

from gpuboltz.backends.jit import open_numba
from gpuboltz.backends.jit.short_product import short_product
from gpuboltz.backends.jit.tape import ALWAYS
from gpuboltz.backends.jit.workspace import Workspace
from gpuboltz.model import Model
from tests.test_jit import field_on, model_of, states_of

WIDTHS = st.sampled_from([1, 15, 33, 64, 65, 128, 130, 300])


def sent(model, values, source, target, out, add, threads, when=ALWAYS):
    """The result, in memory with a guard row after it, and the integers per unit of weight."""
    machine, guarded = open_numba(threads).load(model), np.vstack([out, np.full_like(out[:1], 7)])
    assert machine.can_flip()
    short_product(Workspace(threads), values, machine.rounded, source, target, guarded[:-1], add, when)
    assert (guarded[-1] == 7).all()
    return guarded[:-1], machine.rounded.scale[0]


@settings(max_examples=40)
@given(
    widths=st.tuples(WIDTHS, WIDTHS, WIDTHS),
    ends=st.sampled_from([(0, 1), (1, 0), (1, 2), (2, 1)]),
    rows=st.sampled_from([1, 2, 7, 128, 129, 400]),
    density=st.sampled_from([0, 0.002, 0.3, 1]),
    spread=st.sampled_from([0.1, 2]),
    add=st.booleans(),
)
@example(widths=(15, 300, 130), ends=(1, 2), rows=400, density=0.002, spread=2, add=True)
@example(widths=(15, 300, 130), ends=(2, 1), rows=129, density=1, spread=0.1, add=False)
def test_it_is_the_product_with_the_rounded_weights_on_any_threads(widths, ends, rows, density, spread, add):
    (source, target), model, rng = ends, model_of(widths, spread), np.random.default_rng(rows)
    shape, before = (rows, widths[source]), rng.normal(size=(rows, widths[target])).astype("f4")
    values = (rng.integers(-512, 513, shape) / 512 * (rng.random(shape) < density)).astype("f4")
    (one, scale), (three, _) = (sent(model, values, source, target, before, add, n) for n in (1, 3))
    weights = model.weights[source] if source < target else model.weights[target].T
    exact = values.astype(float) @ np.rint(weights * scale) / scale + add * before
    np.testing.assert_allclose(one, exact, atol=1e-6 * (1 + np.abs(exact).max()))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("weight", [-3, 3])
def test_the_largest_changes_through_the_largest_weights_do_not_overflow(weight):
    width, top = 300, 70
    biases = [np.zeros(1), np.full(width, 20.0), np.full(top, 0.5 - weight * width)]
    model = Model.from_arrays([np.zeros((1, width)), np.full((width, top), weight)], biases)
    backend, states = open_numba(2), states_of(model, 3)
    backend.relax(backend.load(model), states, 0)
    np.testing.assert_allclose(states[2], expit(0.5), atol=1e-4)
    falling, _ = sent(model, np.full((3, width), -1, "f4"), 1, 2, np.zeros((3, top), "f4"), False, 1)
    np.testing.assert_allclose(falling, -weight * width, rtol=1e-6)


def test_mean_field_stays_in_float32_where_a_weight_is_too_large_to_round():
    backend, model = open_numba(2), model_of((9, 70, 33), 0.3)
    model.weights[0][0, 0] = 1000
    states = states_of(model, 20)
    backend.relax(backend.load(model), states, 10)
    for i in (1, 2):
        np.testing.assert_allclose(states[i], expit(field_on(model, states, i)), atol=1e-2)


def test_a_layer_that_did_not_move_sends_nothing():
    """Its scratch then still holds the changes of another layer."""
    model = model_of((9, 70, 33), 0.3)
    _, stale, before = states_of(model, 5)
    after, _ = sent(model, stale, 1, 2, before, True, 1, when=np.zeros(1, "f4"))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(("passes", "weight_seen"), [(10, 0), (11, 4e-4)])
def test_weights_are_rounded_only_between_hidden_layers_and_up_to_ten_passes(passes, weight_seen):
    model = Model.from_arrays([np.full((100, 100), 4e-4) for _ in range(2)], [np.zeros(100)] * 3)
    backend, states = open_numba(2), states_of(model, 3)
    model.weights[0][0, 0], states[0][:, 0] = 30, 0  # beside which the rest round to 0
    backend.relax(backend.load(model), states, passes)
    model.weights[1][:] = weight_seen
    for i in (1, 2):
        np.testing.assert_allclose(states[i], expit(field_on(model, states, i)), atol=1e-4)
