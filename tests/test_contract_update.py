"""Every backend's update against the formulas of the protocol in float64, and the exact gradient."""

import numpy as np
import pytest

from gpuboltz.backends.protocol import ODD, Clock, Noise, Optimiser, Rule, Stream
from gpuboltz.units import Gaussian
from tests import truth
from tests.truth import MODELS, SIGMAS

SCHEDULE = np.array([[0.1, 0.5], [0.05, 0.9]], np.float32)
RULES = {
    "plain": {},
    "penalised": {"l1": 0.01, "l2": 0.1, "sparsity_target": 0.1, "sparsity_cost": 0.5, "offset_rate": 0.25},
    "adam": {"adam": True, "l2": 0.1, "offset_rate": 0.25},
    "no-bias": {"learn_biases": False},
}
SHAPES = {
    "odd": truth.random_model((67, 131)),
    "deep": truth.random_model((9, 70, 5, 3)),
    "gaussian": MODELS["gaussian-dbm"],
}


def optimiser_for(backend, model, rule, offsets, remembers):
    def filled(value):
        return [backend.upload(np.full_like(p, value)) for p in model.parameters]

    offsets = [backend.upload(o.astype(np.float32)) for o in offsets]
    return Optimiser(rule, offsets, filled(0) if remembers else [], filled(0.01) if rule.adam else [])


def expected_updates(model, rule, offsets, positive, negative, remembers):
    theta, offsets, depth = [p.astype(float) for p in model.parameters], list(offsets), len(model.weights)
    velocity, power = [0.0] * len(theta), [0.01] * len(theta)

    def difference(statistic):
        return statistic(positive).mean(axis=0) - statistic(negative).mean(axis=0)

    for rate, momentum in SCHEDULE.astype(float):
        g = [
            difference(lambda x, i=i: np.einsum("ri,rj->rij", x[i] - offsets[i], x[i + 1] - offsets[i + 1]))
            - rule.l2 * theta[i]
            - rule.l1 * np.sign(theta[i])
            for i in range(depth)
        ]
        for i, x in enumerate(positive):
            sparsity = rule.sparsity_cost * (rule.sparsity_target - x.mean(axis=0)) if i else 0
            g.append(difference(lambda x, i=i: x[i]) + sparsity)
        if isinstance(model.units, Gaussian):
            g.append(difference(lambda x: -(x[0] ** 2) / 2))
        d = []
        for n, gradient in enumerate(g):
            velocity[n] = remembers * momentum * velocity[n] + (1 - momentum * rule.adam) * gradient
            power[n] = 0.999 * power[n] + 0.001 * gradient**2
            d.append(rate * velocity[n] / (np.sqrt(power[n]) + 1e-8 if rule.adam else 1))
        for i in range(depth):
            theta[i] += d[i]
        for i in range(depth + 1):
            d[depth + i] *= rule.learn_biases  # the centring corrections apply all the same
            above = d[i] @ offsets[i + 1] if i < depth else 0
            theta[depth + i] += d[depth + i] - above - (offsets[i - 1] @ d[i - 1] if i else 0)
        if isinstance(model.units, Gaussian):
            theta[-1] *= np.exp(d[-1])
        for i in range(1, depth + 1):
            offsets[i] = offsets[i] + rule.offset_rate * (positive[i].mean(axis=0) - offsets[i])
    return theta, offsets


@pytest.mark.parametrize("model", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("split", [False, True], ids=["fused", "reduced"])
def test_two_updates_follow_the_formulas(backend, model, name, split):
    rng, rule = np.random.default_rng(0), Rule(batch_size=10, chains=37, **RULES[name])
    positive, negative = ([rng.integers(0, 9, (n, w)) / 8 for w in model.widths] for n in (10, 37))
    offsets, remembers = [rng.random(width) for width in model.widths], name in ("penalised", "adam")
    machine, optimiser = backend.load(model), optimiser_for(backend, model, rule, offsets, remembers)
    phases = [[backend.matrix(x) for x in phase] for phase in (positive, negative)]
    schedule, reduce = backend.upload(SCHEDULE), (lambda statistics: None) if split else None
    backend.repeat(lambda c: backend.update(machine, optimiser, *phases, schedule, c, reduce), 0, range(7, 9))

    theta, offsets = expected_updates(model, rule, offsets, positive, negative, remembers)
    found = backend.unload(machine).parameters + [backend.download(o) for o in optimiser.offsets]
    for actual, expected in zip(found, theta + offsets, strict=True):
        np.testing.assert_allclose(actual, expected, atol=3e-5)


def test_the_sampler_sees_the_updated_weights(backend):
    model, rng = MODELS["dbm"], np.random.default_rng(0)
    machine = backend.load(model)
    optimiser = optimiser_for(backend, model, Rule(2, 2), [np.zeros(w) for w in model.widths], False)
    phases = [[backend.matrix(rng.integers(0, 2, (2, w))) for w in model.widths] for _ in range(2)]

    def draws(machine):
        chains = backend.states(machine, 50)
        backend.gibbs(machine, chains, 2, Noise(Clock(1), Stream.GIBBS))
        return backend.values(chains[0])

    before = draws(machine)
    backend.update(machine, optimiser, *phases, backend.upload(np.array([[3, 0]], np.float32)), Clock(0))
    assert np.array_equal(draws(machine), draws(backend.load(backend.unload(machine))))
    assert not np.array_equal(draws(machine), before)


@pytest.mark.parametrize("name", ["rbm", "gaussian", "potts"])
def test_the_mean_update_is_the_gradient_of_the_exact_likelihood(backend, name):
    model, chains = MODELS[name], 3000
    rows = truth.exact_draws(model, 3, beta=0.0)[0]
    machine = backend.load(model)
    positive, negative = backend.states(machine, len(rows)), backend.states(machine, chains)
    positive[0] = backend.matrix(rows)
    backend.relax(machine, positive, 0)
    backend.gibbs(machine, negative, 10, Noise(Clock(3), Stream.GIBBS))
    backend.average(machine, negative, ODD)
    optimiser = optimiser_for(backend, model, Rule(3, chains), [np.zeros(w) for w in model.widths], False)
    backend.update(machine, optimiser, positive, negative, backend.upload(np.float32([[0.5, 0]])), Clock(0))

    def mean_statistics(states, p):
        v, h = states
        each = [np.einsum("ri,rj->rij", v, h).reshape(len(v), -1), v, h]
        each = np.hstack(each + ([-(v**2) / 2] if name == "gaussian" else []))
        return p @ each, np.sqrt(p @ (each - p @ each) ** 2)

    expected, spread = mean_statistics(*truth.joint(model))
    exact = np.mean([mean_statistics(*truth.joint(model, {0: row}))[0] for row in rows], axis=0) - expected
    before, after = model.parameters, backend.unload(machine).parameters
    steps = [new - old for new, old in zip(after[:3], before, strict=False)]
    steps += [np.log(new / old) for new, old in zip(after[3:], before[3:], strict=True)]
    found = np.concatenate([step.ravel() for step in steps]) / 0.5
    assert np.all(np.abs(found - exact) < SIGMAS * spread / np.sqrt(chains) + 1e-3)
