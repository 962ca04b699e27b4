"""All that is settled before the first update."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboltz.data.batches import steps_per_epoch
from gpuboltz.data.split import Split, split_rows
from gpuboltz.engine import Engine, derived_seed
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model
from gpuboltz.observed import Observed, effective_rows, principal_components
from gpuboltz.options import flag
from gpuboltz.progress import log
from gpuboltz.training.monitor import Watched
from gpuboltz.training.recipe import Recipe, choose, default_holdout, joint_rate
from gpuboltz.training.settings import Settings
from gpuboltz.units import Categorical, Spin

if TYPE_CHECKING:
    from gpuboltz.data import Dataset

WATCHED_VALUES = 2**23  # bounds the memory of the rows kept for monitoring


@dataclass(frozen=True)
class Plan:
    data: Dataset
    valid: Dataset | None
    init: Model | None
    settings: Settings  # as the user gave them
    recipe: Recipe
    split: Split
    steps_per_epoch: int

    @classmethod
    def make(cls, data: Dataset, valid: Dataset | None, init: Model | None, settings: Settings) -> Plan:
        settled = _agreeing_with(init, settings) if init else settings
        if valid is not None and settings.holdout:
            raise GpuboltzError("give either --valid or --holdout, not both")
        if valid is not None and valid.digest == data.digest:
            log.warning("--valid holds the same rows as --data, so its scores are not held out")
        holdout = default_holdout(len(data)) if settings.holdout is None else settings.holdout
        holdout = 0.0 if valid is not None else holdout
        split = split_rows(data, holdout, np.random.default_rng(derived_seed(settings.seed, "split")))
        steps = steps_per_epoch(split.training, settings.batch_size)
        units = data.schema.units
        columns = len(units.sizes) if isinstance(units, Categorical) else data.schema.width
        rows = Observed(data).some(min(1000, max(64, WATCHED_VALUES // data.schema.width)))
        variance = float(principal_components(rows, 1)[0][0])
        settled = replace(settled, holdout=holdout)
        recipe = choose(settled, units, effective_rows(data), columns, steps, variance)
        if init and len(recipe.hidden) > 1 and settings.lr is None:
            recipe = replace(recipe, lr=joint_rate(recipe.lr))
        return cls(data, valid, init, settings, recipe, split, steps)

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.data.schema.width, *self.recipe.hidden)

    @property
    def spins(self) -> bool:
        return self.data.schema.units == Spin()

    def require_memory(self, engine: Engine) -> None:
        recipe = self.recipe
        remembered = recipe.keeps_velocity + recipe.rule.adam
        rows = recipe.batch_size + recipe.chains * recipe.rows_per_chain
        # The working, rounded, best and initial weights and their gradient, then a checkpoint's copies.
        engine.require_memory(self.widths, copies=9 + 3 * remembered, rows=rows)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What must be the same for a run to resume."""
        weights = b"".join(p.tobytes() for p in self.init.parameters) if self.init else None
        return {
            "data": self.data.digest,
            "valid": None if self.valid is None else self.valid.digest,
            "init": hashlib.sha256(weights).hexdigest() if weights else None,
            "schema": self.data.schema.to_dict(),
            "settings": asdict(self.recipe),
            "given": asdict(self.settings),
        }

    def watched(self) -> dict[str, Watched]:
        """Some training rows, and the held-out rows if there are any, binarised once."""
        seed, most = derived_seed(self.recipe.seed, "watch"), max(64, WATCHED_VALUES // sum(self.widths))
        how = "threshold" if self.recipe.binarise == "threshold" else "draw"
        observed, rng = Observed(self.data, how, seed), np.random.default_rng(seed)
        watched = {
            "train": _picked(observed, np.arange(len(self.data)), self.split.training, min(most, 1000), rng)
        }
        if self.valid is not None:
            shares = np.ones(len(self.valid)) if self.valid.weights is None else self.valid.weights
            watched["valid"] = _picked(
                Observed(self.valid, how, seed), np.arange(len(shares)), shares, most, rng
            )
        elif len(self.split.judged):
            watched["valid"] = _picked(observed, self.split.judged, self.split.shares, most, rng)
        return watched

    def announce(self) -> None:
        recipe = self.recipe
        if self.split.held_out:
            log.info("holding out %d rows to judge by; identical rows stay on one side", self.split.held_out)
        elif self.valid is None and not len(self.split.judged):
            log.info("no rows are held out, so the last model is kept")
        named = ["hidden", "epochs", "lr", "weight_decay"] + (
            ["pretrain_epochs"] if recipe.pretrain_epochs else []
        )
        shown = {**asdict(recipe), "hidden": ",".join(map(str, recipe.hidden))}
        chosen = [f"{flag(name)} {shown[name]}" for name in named if getattr(self.settings, name) is None]
        if chosen:
            log.info("chosen from the data: %s", " ".join(chosen))
        log.info(
            "training a %s %s by %s-%d with %s, %d updates of %d rows an epoch",
            "-".join(map(str, self.widths)),
            "RBM" if len(self.widths) == 2 else "DBM",
            recipe.method.upper(),
            recipe.k,
            recipe.optimiser.upper() if recipe.optimiser == "sgd" else "Adam",
            self.steps_per_epoch,
            recipe.batch_size,
        )


def _agreeing_with(init: Model, settings: Settings) -> Settings:
    if settings.hidden not in (None, init.widths[1:]):
        raise GpuboltzError(
            f"--hidden differs from the --init model's widths, {','.join(map(str, init.widths[1:]))}"
        )
    if settings.pretrain_epochs:
        raise GpuboltzError("--pretrain-epochs would discard the --init model: give one or the other")
    if not settings.bias and any(bias.any() for bias in init.biases):
        raise GpuboltzError("--no-bias cannot start from an --init model that has biases")
    return replace(settings, hidden=init.widths[1:], pretrain_epochs=0)


def _picked(
    observed: Observed, indices: np.ndarray, weights: np.ndarray, most: int, rng: np.random.Generator
) -> Watched:
    """The rows that have weight, or ``most`` draws from them by weight."""
    shares = weights / weights.sum(dtype=np.float64)
    if np.count_nonzero(shares) > most:
        picked, counts = np.unique(rng.choice(len(shares), most, p=shares), return_counts=True)
        return Watched(observed.take(indices[picked]), counts / most)
    return Watched(observed.take(indices[shares > 0]), shares[shares > 0])
