"""Float64 enumeration straight from the energy formula. It shares no mathematics with the package."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from gpuboltz.model import Layer, Model
from gpuboltz.units import Bernoulli, Categorical, Gaussian, Spin

SIGMAS = 4.5  # a correct statistic strays this far once in 150,000 tries
GRID = np.linspace(-12, 12, 97)  # the trapezium rule converges exponentially on a Gaussian


def random_model(widths, units="bernoulli", seed=0, spread=0.8):
    """Categorical models take a tuple of site sizes as their first width."""
    rng = np.random.default_rng(seed)

    def visible():
        if units == "categorical":
            return Layer(Categorical(widths[0]), rng.normal(0, 0.7, sum(widths[0])))
        kinds = {
            "bernoulli": Bernoulli(),
            "spin": Spin(),
            "gaussian": Gaussian(rng.uniform(0.9, 2, widths[0]).astype(np.float32)),
        }
        return Layer(kinds[units], rng.normal(0, 0.7, widths[0]))

    layers = [visible(), *(Layer(Bernoulli(), rng.normal(0, 0.7, width)) for width in widths[1:])]
    weights = [rng.normal(0, spread, (a.width, b.width)) for a, b in itertools.pairwise(layers)]
    return Model(layers, weights, base=visible())


MODELS = {
    "rbm": random_model((5, 3)),
    "dbm": random_model((5, 4, 3, 2)),
    "gaussian": random_model((2, 3), "gaussian", spread=0.5),
    "gaussian-dbm": random_model((2, 3, 2), "gaussian", spread=0.5),
    "potts": random_model(((3, 1, 2, 4), 3), "categorical"),
    "potts-dbm": random_model(((3, 2), 3, 2), "categorical"),
}


def configurations(layer):
    """Every state of a layer, (count, width), and the log of the volume that each stands for."""
    if isinstance(layer.units, Categorical):
        sites = itertools.product(*(np.eye(size) for size in layer.units.sizes))
        return np.array([np.concatenate(site) for site in sites]), 0.0
    values = {"bernoulli": [0, 1], "spin": [-1, 1], "gaussian": GRID}[layer.units.name]
    volume = layer.width * np.log(GRID[1] - GRID[0]) if layer.units.name == "gaussian" else 0.0
    return np.array(list(itertools.product(values, repeat=layer.width)), float), volume


def energy(model, states, beta=1.0):
    def own(layer, x):
        quadratic = x**2 @ layer.units.precision / 2 if isinstance(layer.units, Gaussian) else 0
        return quadratic - x @ layer.bias

    states = [np.asarray(x, float) for x in states]
    total = sum(own(layer, x) for layer, x in zip(model.layers, states, strict=True))
    for i, weights in enumerate(model.weights):
        total = total - ((states[i] @ weights) * states[i + 1]).sum(axis=1)
    return beta * total + (1 - beta) * own(model.base_layers()[0], states[0])


def completions(model, fixed):
    """All joint states that agree with ``fixed``, {layer: one state}, and their log volume."""
    options = [
        (np.array([fixed[i]], float), 0.0) if i in fixed else configurations(layer)
        for i, layer in enumerate(model.layers)
    ]
    index = np.indices([len(states) for states, _ in options]).reshape(len(options), -1)
    return [states[i] for (states, _), i in zip(options, index, strict=True)], sum(v for _, v in options)


def log_sum(model, fixed=None, beta=1.0):
    """log of exp(-E) summed over the layers that are not fixed: log Z when none is."""
    states, volume = completions(model, fixed or {})
    return logsumexp(-energy(model, states, beta)) + volume


def log_likelihood(model, rows):
    return np.array([log_sum(model, {0: row}) for row in rows]) - log_sum(model)


def joint(model, fixed=None, beta=1.0):
    """All joint states and their probabilities."""
    states, _ = completions(model, fixed or {})
    log_p = -energy(model, states, beta)
    return states, np.exp(log_p - logsumexp(log_p))


def exact_draws(model, count, seed=0, beta=1.0):
    states, p = joint(model, beta=beta)
    chosen = np.random.default_rng(seed).choice(len(p), count, p=p)
    return [x[chosen] for x in states]


def assert_follows(drawn, states, p):
    """Independent rows ``drawn`` come from the distribution that puts ``p`` on the rows ``states``."""
    if not np.array_equal(states, np.rint(states)):  # continuous: compare first and second moments

        def moments(x):
            return np.hstack([x, (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)])

        expected = p @ moments(states)
        error = np.sqrt(p @ (moments(states) - expected) ** 2 / len(drawn))
        assert np.all(np.abs(moments(drawn).mean(axis=0) - expected) <= SIGMAS * error)
        return
    _, cell = np.unique(np.vstack([states, drawn]), axis=0, return_inverse=True)
    expected = np.bincount(cell[: len(p)], p, cell.max() + 1) * len(drawn)
    seen = np.bincount(cell[len(p) :], minlength=len(expected))
    assert not seen[expected == 0].any(), "an impossible state was drawn"
    rare = (expected < 10) & (expected > 0)
    common = expected >= 10
    cells = [np.append(x[common], x[rare].sum()) if rare.any() else x[common] for x in (seen, expected)]
    assert stats.chisquare(*cells).pvalue > 1e-5
