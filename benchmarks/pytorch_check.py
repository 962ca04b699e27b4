"""The baseline is timed only after it has given right answers, in both precisions, on small models."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from scipy.special import logsumexp

from benchmarks.pytorch import DTYPES, Stack, TunedPyTorch
from benchmarks.workloads import MEAN_FIELD_PASSES, Workload
from gpuboltz.backends import open_backend
from gpuboltz.backends.protocol import ODD, Clock, Optimiser, Rule
from gpuboltz.model import Model
from gpuboltz.training.recipe import OFFSET_RATE

CHAINS, SIGMAS = 4000, 5


def check(device: str) -> None:
    torch.manual_seed(0)
    baseline, rng = TunedPyTorch(device), np.random.default_rng(0)
    for widths, dtype in itertools.product([(5, 3), (5, 4, 3)], DTYPES):
        weights = [rng.normal(0, 0.8, shape) for shape in itertools.pairwise(widths)]
        model = Model.from_arrays(weights, [rng.normal(0, 0.7, width) for width in widths])
        _check_draws(baseline, Stack(model, device, dtype), model)
        _check_update(Stack(model, device, dtype), model, rng)


def _require(what: str, error: np.ndarray, tolerance: np.ndarray | float) -> None:
    if not np.all(np.abs(error) <= tolerance):
        raise AssertionError(f"the PyTorch baseline's {what} is off by {np.abs(error).max():.3g}")


def _check_draws(baseline: TunedPyTorch, stack: Stack, model: Model) -> None:
    """Against enumeration."""
    every = np.array(list(itertools.product([0.0, 1.0], repeat=sum(model.widths))))
    x = np.split(every, np.cumsum(model.widths[:-1]), axis=1)
    log_odds = every @ np.concatenate(model.biases)
    log_odds += sum(((x[i] @ w) * x[i + 1]).sum(axis=1) for i, w in enumerate(model.weights))
    log_z = logsumexp(log_odds)
    exact = np.exp(log_odds - log_z).reshape(2 ** model.widths[0], -1).sum(axis=1)
    workload = Workload("check", "sample", "", model.widths, CHAINS, 1, 50)
    codes = baseline.sampling(stack, workload)().numpy() @ 2 ** np.arange(model.widths[0])[::-1]
    found = np.bincount(codes.astype(int), minlength=len(exact))
    _require("distribution", found - CHAINS * exact, SIGMAS * np.sqrt(CHAINS * exact + 1))
    if len(model.weights) == 1:
        ratios = np.exp(baseline.annealing(stack, workload)().numpy() - log_z)
        _require("Z", ratios.mean() - 1, SIGMAS * ratios.std() / np.sqrt(CHAINS))


def _check_update(stack: Stack, model: Model, rng: np.random.Generator) -> None:
    """Against the NumPy backend, from the same batch and chains."""
    backend, rows, rate = open_backend("numpy"), 16, 0.5
    positive, negative = (
        [backend.matrix(rng.random((rows, n)) < p) for n in model.widths] for p in (0.8, 0.3)
    )
    offsets = [o[:width].cpu().numpy().copy() for o, width in zip(stack.offsets, model.widths, strict=True)]
    batch, *chains = (stack.padded(x).to(stack.dtype) for x in (positive[0], *negative))
    stack.learn(batch, chains, rate)

    machine = backend.load(model)
    backend.relax(machine, positive, MEAN_FIELD_PASSES)
    backend.average(machine, negative, ODD)
    optimiser = Optimiser(Rule(rows, rows, offset_rate=OFFSET_RATE), offsets, [], [])
    backend.update(machine, optimiser, positive, negative, np.float32([[rate, 0]]), Clock(0))
    found = [*stack.weights, *stack.biases, *stack.offsets]
    for ours, theirs in zip([*machine.parameters, *offsets], found, strict=True):
        _require("update", theirs.cpu().numpy()[tuple(map(slice, ours.shape))] - ours, 2**-8)
