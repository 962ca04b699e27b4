"""Estimates of log Z by annealing between the base rates and a model without spins.

Forward (AIS, Neal 2001) tends to miss mass, and so to flatter the model. Reverse (RAISE, Burda, Grosse
and Salakhutdinov 2015) starts at data rows and errs the other way.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuboltz.backends.protocol import Clock, Machine, Noise, States, Stream
from gpuboltz.engine import Engine, derived_seed
from gpuboltz.enumeration import log_sum_exp
from gpuboltz.inference import with_visible
from gpuboltz.model import Model
from gpuboltz.progress import progress_bar
from gpuboltz.sampling import from_noise, slices


@dataclass(frozen=True)
class LogZ:
    value: float
    stderr: float = 0.0
    effective_chains: float | None = None  # how many equal weights would be as informative


def forward_log_z(
    engine: Engine,
    model: Model,
    chains: int,
    temperatures: int,
    seed: int,
    pause: Callable[[], None] | None = None,
) -> LogZ:
    """AIS. ``pause`` is called, on all ranks alike, between slices of the work, in place of a bar."""
    seed = derived_seed(seed, "forward")

    def start(machine: Machine, mine: range) -> States:
        return from_noise(engine.backend, machine, mine, seed)

    log_weights = _anneal(engine, model, start, chains, _betas(temperatures), seed, "AIS", pause)
    log_mean = log_sum_exp(log_weights) - np.log(chains)
    weights = np.exp(log_weights - log_mean)
    stderr = weights.std(ddof=1) / np.sqrt(chains)
    return LogZ(float(_base_log_z(model) + log_mean), float(stderr), float(chains / np.mean(weights**2)))


def reverse_log_z(engine: Engine, model: Model, rows: np.ndarray, temperatures: int, seed: int) -> LogZ:
    """RAISE for an RBM, as the log Z that its estimates of log p(row) imply.

    A row's estimate is -F(row) - log Z_base + its log weight. Only the last term needs a chain, so
    averaging it over a few rows and -F over all of them uses -F as a control variate.
    """

    def start(machine: Machine, mine: range) -> States:
        return with_visible(engine.backend, machine, rows[mine.start : mine.stop])

    betas = np.append(np.float32(1), _betas(temperatures)[::-1])  # the first move is at beta = 1
    log_weights = _anneal(engine, model, start, len(rows), betas, derived_seed(seed, "reverse"), "RAISE")
    stderr = log_weights.std(ddof=1) / np.sqrt(len(rows))
    return LogZ(float(_base_log_z(model) - log_weights.mean()), float(stderr))


def _betas(temperatures: int) -> np.ndarray:
    """From 0 to 1, closer together towards 1, where chains mix slowest."""
    return (1 - np.linspace(1, 0, temperatures + 1) ** 1.5).astype(np.float32)


def _base_log_z(model: Model) -> float:
    return sum(
        float(layer.units.log_normaliser(layer.bias[None].astype(float))[0]) for layer in model.base_layers()
    )


def _anneal(
    engine: Engine,
    model: Model,
    start: Callable[[Machine, range], States],
    chains: int,
    betas: np.ndarray,
    seed: int,
    label: str,
    pause: Callable[[], None] | None = None,
) -> np.ndarray:
    """The log weights of all ranks' chains."""
    engine.require_memory(model.widths, copies=4, rows=chains // engine.ranks.size)
    backend, mine = engine.backend, engine.ranks.share(chains)
    mine, spare = mine or range(1), not mine  # a rank with no chain keeps step with the others
    machine = backend.load(model)
    states, log_weights = start(machine, mine), backend.upload(np.zeros(len(mine)))
    ladder, noise = backend.upload(betas), Noise(Clock(seed), Stream.ANNEAL, mine.start)
    with progress_bar(label, len(betas) - 1, "temperatures", shown=pause is None) as bar:
        for steps in slices(len(betas) - 1, model, chains):
            backend.anneal(machine, states, ladder, steps, log_weights, noise)
            bar.update(len(steps))
            if pause:
                pause()
    return np.concatenate(engine.ranks.gather(np.zeros(0) if spare else backend.download(log_weights)))
