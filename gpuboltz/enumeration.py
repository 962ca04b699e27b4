"""Exact log Z: list the states of alternate layers, and sum the others out."""

from __future__ import annotations

import math

import numpy as np

from gpuboltz.backends.protocol import EVEN, ODD
from gpuboltz.engine import VALUES_PER_CHUNK, Engine
from gpuboltz.model import Layer, Model
from gpuboltz.progress import progress_bar
from gpuboltz.units import Categorical, Gaussian

MAX_BITS = 25


def enumeration_bits(model: Model) -> float:
    """log2 of the number of states that ``exact_log_z`` would list."""
    return min(_bits(model, parity) for parity in (EVEN, ODD))


def exact_log_z(engine: Engine, model: Model, shown: bool = True) -> float:
    """For a model without spins, in bounded memory."""
    backend = engine.backend
    listed = min((EVEN, ODD), key=lambda parity: _bits(model, parity))
    sites = [site for layer in model.layers[listed::2] for site in _sites(layer)]
    # One chunk lists every state of the first few sites; the rest are constant within it.
    most = min(2**16, VALUES_PER_CHUNK // sum(model.widths))
    split = max(1, int((np.cumprod([len(site) for site in sites]) <= most).sum()))
    rows, count = (math.prod(map(len, part)) for part in (sites[:split], sites[split:]))
    inner = _states(sites[:split], np.arange(rows))
    values = np.hstack([inner, np.zeros((rows, sum(model.widths[listed::2]) - inner.shape[1]), np.float32)])

    machine = backend.load(model)
    states, out = backend.states(machine, rows), backend.upload(np.zeros(rows))
    ends, sums = np.cumsum(model.widths[listed::2])[:-1], []
    mine = engine.ranks.share(count)
    with progress_bar("enumerating", len(mine) * rows, "states", shown=shown) as bar:
        for chunk in mine:
            values[:, inner.shape[1] :] = _states(sites[split:], np.array([chunk]))
            states[listed::2] = [backend.matrix(layer) for layer in np.split(values, ends, axis=1)]
            backend.free_energy(machine, states, out, summed=1 - listed)
            sums.append(log_sum_exp(-backend.download(out)))
            bar.update(rows)
    return log_sum_exp(np.concatenate(engine.ranks.gather(sums)))


def log_sum_exp(x: np.ndarray) -> float:
    return float(x.max() + np.log(np.exp(x - x.max()).sum()))


def _bits(model: Model, parity: int) -> float:
    def bits(layer: Layer) -> float:
        if isinstance(layer.units, Categorical):
            return sum(map(math.log2, layer.units.sizes))
        return math.inf if isinstance(layer.units, Gaussian) else layer.width

    return sum(map(bits, model.layers[parity::2]))


def _sites(layer: Layer) -> list[np.ndarray]:
    """For each site, its possible values as (choices, columns)."""
    if isinstance(layer.units, Categorical):
        return [np.eye(size, dtype=np.float32) for size in layer.units.sizes]
    return layer.width * [np.array([[0], [1]], np.float32)]


def _states(sites: list[np.ndarray], numbers: np.ndarray) -> np.ndarray:
    """The states whose sites hold the mixed-radix digits of ``numbers``."""
    columns = [np.zeros((len(numbers), 0), np.float32)]
    for site in sites:
        numbers, digit = np.divmod(numbers, len(site))
        columns.append(site[digit])
    return np.hstack(columns)
