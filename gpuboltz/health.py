"""A quick test of a backend on the user's own machine."""

from __future__ import annotations

import itertools

import numpy as np

from gpuboltz.backends.protocol import Backend
from gpuboltz.engine import Engine
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model
from gpuboltz.sampling import draw
from gpuboltz.units import softplus

CHAINS, SWEEPS, SIGMAS = 4000, 20, 5


def check(backend: Backend) -> str:
    """What passed, in words. Raises ``GpuboltzError`` on a failure."""
    kernels: list[str] = getattr(backend, "self_check", list)()
    rng = np.random.default_rng(0)
    model = Model.from_arrays([rng.normal(size=(4, 3))], [rng.normal(size=4), rng.normal(size=3)])
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    p = np.exp(states @ model.biases[0] + softplus(states @ model.weights[0] + model.biases[1]).sum(axis=1))
    p /= p.sum()
    drawn, _ = next(draw(Engine(backend), model, CHAINS, SWEEPS, seed=0, shown=False))
    seen = (drawn[:, None] == states).all(axis=2).mean(axis=0)
    if not np.all(np.abs(seen - p) < SIGMAS * np.sqrt(p * (1 - p) / CHAINS)):
        raise GpuboltzError("its samples do not follow the exact distribution of a small model")
    return "samples are exact" + (
        f"; {len(kernels)} kernel variants passed the self-check" if kernels else ""
    )
