"""The log-likelihood of a data set, with an honest account of how well it is known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from gpuboltz.annealing import LogZ, forward_log_z, reverse_log_z
from gpuboltz.engine import Engine
from gpuboltz.enumeration import MAX_BITS, enumeration_bits, exact_log_z
from gpuboltz.errors import GpuboltzError
from gpuboltz.inference import Posterior
from gpuboltz.model import Model
from gpuboltz.observed import Observed, base_rates, independent_log_likelihood
from gpuboltz.options import Scoring

if TYPE_CHECKING:
    from gpuboltz.data import Dataset

AGREEMENT = 1.0  # nats between AIS and RAISE


@dataclass(frozen=True)
class Evaluation:
    """Log-likelihoods are mean nats per row, in the data's own units."""

    log_likelihood: float
    log_likelihood_is: Literal["exact", "estimate", "lower bound"]
    log_z: float
    log_z_stderr: float
    log_z_is: Literal["exact", "ais", "raise"]
    independent_log_likelihood: float
    independent_fitted_to: Literal["training rows", "these rows"]
    data: str
    rows: int
    binarisation: str  # "draw", "threshold", or "none" for data without grey levels
    mean_field_residual: float | None = None  # for DBMs
    ais_log_likelihood: float | None = None
    ais_stderr: float | None = None
    effective_sample_size: float | None = None
    raise_log_likelihood: float | None = None
    raise_stderr: float | None = None
    estimates_agree: bool | None = None


def evaluate(engine: Engine, model: Model, data: Dataset, scoring: Scoring) -> Evaluation:
    engine.require_memory(model.widths, copies=4, rows=1)
    binary = model.binary()
    binary = replace(binary, base=binary.base or base_rates(data))
    observed = Observed(data, scoring.binarise, scoring.seed)
    unnormalised, independent, residual = _row_means(engine, binary, observed)
    estimates = _log_z(engine, binary, observed, scoring)
    scores = {name: unnormalised - z.value + data.schema.log_jacobian for name, z in estimates.items()}

    chosen: Literal["exact", "ais", "raise"] = "exact" if "exact" in scores else "ais"
    agree = abs(scores["ais"] - scores["raise"]) <= AGREEMENT if "raise" in scores else None
    if agree is False and scores["raise"] < scores["ais"]:
        chosen = "raise"
    bounded = len(model.layers) > 2 or chosen == "raise"
    forward, reverse = estimates.get("ais"), estimates.get("raise")
    return Evaluation(
        log_likelihood=scores[chosen],
        log_likelihood_is="lower bound" if bounded else "exact" if chosen == "exact" else "estimate",
        log_z=estimates[chosen].value - model.log_z_shift,
        log_z_stderr=estimates[chosen].stderr,
        log_z_is=chosen,
        independent_log_likelihood=independent + data.schema.log_jacobian,
        independent_fitted_to="training rows" if model.base else "these rows",
        data=data.name,
        rows=len(data),
        binarisation=scoring.binarise if data.grey else "none",
        mean_field_residual=residual if len(model.layers) > 2 else None,
        ais_log_likelihood=scores.get("ais"),
        ais_stderr=forward.stderr if forward else None,
        effective_sample_size=forward.effective_chains if forward else None,
        raise_log_likelihood=scores.get("raise"),
        raise_stderr=reverse.stderr if reverse else None,
        estimates_agree=agree,
    )


def _row_means(engine: Engine, model: Model, observed: Observed) -> list[float]:
    """The means of -F, of the independent units' log-likelihood and of the mean-field residual."""
    machine, parts = engine.backend.load(model), []
    for rows in observed.chunks(sum(model.widths)):
        posterior = Posterior(engine.backend, machine, rows)
        unnormalised = -posterior.free_energy()
        residual = posterior.residual() if len(model.layers) > 2 else np.zeros(len(rows))
        parts.append([unnormalised, independent_log_likelihood(model.base_layers()[0], rows), residual])
    return np.average(np.hstack(parts), axis=1, weights=observed.data.weights).tolist()


def _log_z(engine: Engine, model: Model, observed: Observed, scoring: Scoring) -> dict[str, LogZ]:
    bits = enumeration_bits(model)
    if scoring.method == "exact" and bits > MAX_BITS + 5:
        raise GpuboltzError(f"an exact log Z would sum 2^{bits:.0f} states; the limit is 2^{MAX_BITS + 5}")
    if scoring.method == "exact" or (scoring.method == "auto" and bits <= MAX_BITS):
        return {"exact": LogZ(exact_log_z(engine, model))}
    estimates = {"ais": forward_log_z(engine, model, scoring.chains, scoring.temperatures, scoring.seed)}
    if len(model.layers) == 2 and scoring.raise_rows:
        rows = observed.some(scoring.raise_rows)
        rows = np.resize(rows, (max(2, scoring.raise_rows), rows.shape[1]))
        estimates["raise"] = reverse_log_z(engine, model, rows, scoring.temperatures, scoring.seed)
    return estimates
