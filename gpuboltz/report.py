"""One picture of how samples compare with data."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpuboltz.atomic import replacing
from gpuboltz.engine import Engine, derived_seed
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model
from gpuboltz.observed import Observed, principal_components
from gpuboltz.options import Sampling, Scoring
from gpuboltz.sampling import draw

if TYPE_CHECKING:
    from gpuboltz.data import Dataset

SAMPLES, SWEEPS = 1000, Sampling.steps
PAIRED_COLUMNS = 200  # their 19,900 pairs fill a panel


def save_report(path: Path, engine: Engine, model: Model, data: Dataset, scoring: Scoring) -> None:
    if len(data) < 2:
        raise GpuboltzError("--report needs at least two rows of data")
    seed = derived_seed(scoring.seed, "report")
    samples = np.concatenate([states for states, _ in draw(engine, model, SAMPLES, SWEEPS, seed)])
    if not engine.ranks.leads:
        return
    rng = np.random.default_rng(seed)
    rows = Observed(data, scoring.binarise, seed).some(2 * SAMPLES)
    figure = Figure(figsize=(9, 8), layout="constrained")
    means, pairs, components, neighbours = figure.subplots(2, 2).flat
    _against(means, "means", data.mean, samples.mean(axis=0))
    columns = rng.permutation(rows.shape[1])[:PAIRED_COLUMNS]
    _against(
        pairs, "pair correlations (covariances)", *(_covariances(x[:, columns]) for x in (rows, samples))
    )
    _components(components, rows, samples)
    _neighbours(neighbours, *nearest_distances(data, samples, scoring.binarise, seed))
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)


def nearest_distances(
    data: Dataset, samples: np.ndarray, how: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """To the nearest of all data rows: from some other data rows, and from the samples."""
    count = min(len(samples), len(data))
    picked = np.sort(np.random.default_rng(seed).choice(len(data), count, replace=False))
    probes = np.vstack([Observed(data, how, seed).take(picked), samples])
    nearest, start = np.full(len(probes), np.inf), 0
    for rows in Observed(data, how, seed + 1).chunks(data.schema.width + len(probes)):
        squared = (rows**2).sum(axis=1) - 2 * probes @ rows.T
        own = np.flatnonzero((picked >= start) & (picked < start + len(rows)))
        squared[own, picked[own] - start] = np.inf
        nearest, start = np.minimum(nearest, squared.min(axis=1)), start + len(rows)
    distances = np.sqrt(np.maximum(nearest + (probes**2).sum(axis=1), 0))
    return distances[:count], distances[count:]


def _covariances(x: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(x.T))[np.triu_indices(x.shape[1], 1)]


def _against(axes: Axes, title: str, of_data: np.ndarray, of_samples: np.ndarray) -> None:
    axes.plot(of_data, of_samples, ".", markersize=3, rasterized=True)
    centre = float(of_data.mean()) if len(of_data) else 0.0
    axes.axline((centre, centre), slope=1, color="black", linewidth=0.8)
    axes.set(title=title, xlabel="data", ylabel="samples")


def _components(axes: Axes, rows: np.ndarray, samples: np.ndarray) -> None:
    mean = rows.mean(axis=0)
    basis = principal_components(rows, 2)[1][:, [0, -1]]  # one column has no second
    for x, label in ((rows, "data"), (samples, "samples")):
        axes.plot(*((x - mean) @ basis).T, ".", markersize=3, alpha=0.6, label=label)
    axes.set(title="principal components of the data", xlabel="first", ylabel="second")
    axes.legend(frameon=False)


def _neighbours(axes: Axes, of_data: np.ndarray, of_samples: np.ndarray) -> None:
    bins = np.linspace(0, 1.02 * max(of_data.max(), of_samples.max(), 1), 50).tolist()
    axes.hist(of_data, bins, density=True, alpha=0.6, label="from other data rows")
    axes.hist(of_samples, bins, density=True, alpha=0.6, label="from samples")
    axes.set(
        title="distance to the nearest data row", xlabel="samples well to the left of the data are copies"
    )
    axes.legend(frameon=False)
