"""Settings with nothing left open: what the user did not say follows from the size of the data."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass

import numpy as np

from gpuboltz.backends.protocol import ADAM_POWER_DECAY, Binarisation, Rule
from gpuboltz.errors import GpuboltzError
from gpuboltz.training.settings import Settings
from gpuboltz.units import Categorical, Gaussian, Units

OFFSET_RATE = 0.01
MAX_UPDATES = 2**32 - 1  # steps key the random numbers as 32 bits
REPORT_UPDATES = 500
# The rules in ``choose`` scale this recipe, which suits data of this size.
ROWS, COLUMNS, BATCH, VARIANCE = 60_000, 784, 64, 6.0
HIDDEN, UPDATES, RATE, DECAY = 500, 18_000, 0.3, 4e-5
ADAM_RATE = 0.015  # relative to SGD's
JOINT_RATE = 0.2  # relative to pretraining's: a higher one shakes out what that has learned
POTTS_RATE, POTTS_DECAY = 0.3, 50  # a site has a weight for each symbol, and freezes sooner than a bit
MAX_DECAY = 0.1


@dataclass(frozen=True)
class Recipe:
    """The fields of ``Settings``, which explains them."""

    hidden: tuple[int, ...]
    k: int
    method: str
    epochs: int
    batch_size: int
    chains: int
    rungs: int
    lr: float
    lr_schedule: str
    optimiser: str
    momentum: float
    final_momentum: float
    momentum_epochs: int
    weight_decay: float
    l1: float
    sparsity_target: float | None
    sparsity_cost: float
    init_spread: float
    init_bias: float | None
    centring: bool
    bias: bool
    binarise: Binarisation
    pretrain_epochs: int
    upper_epochs: int
    pretrain_lr: float
    mean_field_passes: int
    holdout: float
    result: str
    report_every: int
    seed: int

    @property
    def rows_per_chain(self) -> int:
        return self.rungs if self.method == "pt" else 1

    @property
    def keeps_velocity(self) -> bool:
        return self.optimiser == "adam" or bool(self.momentum or self.final_momentum)

    @property
    def rule(self) -> Rule:
        return Rule(
            self.batch_size,
            self.chains,
            adam=self.optimiser == "adam",
            l1=self.l1,
            l2=self.weight_decay,
            sparsity_target=self.sparsity_target or 0.0,
            sparsity_cost=0.0 if self.sparsity_target is None else self.sparsity_cost,
            offset_rate=OFFSET_RATE if self.centring else 0.0,
            learn_biases=self.bias,
        )

    def schedule(self, steps: range, steps_per_epoch: int) -> np.ndarray:
        """The rate and the momentum of each step, float32 (steps, 2)."""
        step = np.arange(steps.start, steps.stop)
        done = step / (self.epochs * steps_per_epoch)
        fall = {"linear": 1 - done, "cosine": (1 + np.cos(np.pi * done)) / 2, "constant": np.ones(len(step))}
        rate = self.lr * fall[self.lr_schedule]
        ramp = [0, self.momentum_epochs * steps_per_epoch]
        momentum = np.interp(step, ramp, [self.momentum, self.final_momentum])
        if self.optimiser == "adam":
            rate *= np.sqrt(1 - ADAM_POWER_DECAY ** (step + 1)) / (1 - momentum ** (step + 1))
        with np.errstate(over="ignore"):  # an absurd rate is reported as divergence
            return np.stack([rate, momentum], axis=1).astype(np.float32)


def default_holdout(rows: int) -> float:
    """A tenth, until there are enough rows to judge by."""
    return min(0.1, _rounded(2000 / rows))


def joint_rate(rate: float) -> float:
    """For a DBM that starts from trained weights, given the rate for fresh ones."""
    return _rounded(rate * JOINT_RATE)


def choose(
    settings: Settings, units: Units, rows: float, columns: int, steps_per_epoch: int, variance: float = 0.0
) -> Recipe:
    """``rows`` counts observations, and ``variance`` is that of their first principal component.

    ``settings.holdout`` has been settled already.
    """
    values = asdict(settings)

    def default(name: str, value: object) -> None:
        if values[name] is None:
            values[name] = value

    length, breadth, batch = rows / ROWS, columns / COLUMNS, settings.batch_size / BATCH
    default("hidden", (max(2, round(_rounded(HIDDEN * min(length, 4) ** 0.3 * breadth**0.5))),))
    deep = len(values["hidden"]) > 1
    # Small batches are noisy, so they take more and smaller steps; large ones need somewhat fewer.
    updates = UPDATES * length**0.1 / batch**0.5
    epochs = max(1, round(updates / steps_per_epoch))
    default("epochs", epochs)
    default("pretrain_epochs", min(epochs, settings.epochs or epochs) if deep else 0)
    default("upper_epochs", math.ceil(values["pretrain_epochs"] / 10))
    default("report_every", math.ceil(REPORT_UPDATES / steps_per_epoch) if settings.epochs is None else 1)
    default("chains", settings.batch_size)
    default("optimiser", "adam" if isinstance(units, Gaussian) else "sgd")
    adam = values["optimiser"] == "adam"
    default("momentum", 0.9 if adam else 0.0)
    default("final_momentum", values["momentum"])
    # A step moves a unit's field by more when more weights feed it, and few rows make a noisy gradient.
    size = breadth * values["hidden"][0] / HIDDEN
    rate = 2 * RATE / (1 + size**0.5) * min(length, 1) ** 0.25 * min(batch, 1) ** 0.5
    inertia = max(values["momentum"], values["final_momentum"])
    # That component is the stiffest direction: too long a step along it sets the chains swinging.
    rate *= ADAM_RATE if adam else (1 - inertia) * VARIANCE / max(VARIANCE, variance)
    decay = DECAY * breadth / length**1.4
    if isinstance(units, Categorical):
        rate, decay = rate * POTTS_RATE, decay * POTTS_DECAY
    default("pretrain_lr", _rounded(rate) if settings.lr is None else settings.lr)
    default("lr", joint_rate(rate) if values["pretrain_epochs"] else _rounded(rate))
    default("weight_decay", _rounded(min(MAX_DECAY, decay)))
    default("centring", settings.bias)
    return _consistent(Recipe(**values), steps_per_epoch)


def _consistent(recipe: Recipe, steps_per_epoch: int) -> Recipe:
    if not recipe.bias and (recipe.centring or recipe.init_bias or recipe.sparsity_target is not None):
        raise GpuboltzError(
            "--no-bias rules out --centring, --init-bias and --sparsity-target, which need biases"
        )
    if recipe.pretrain_epochs and len(recipe.hidden) == 1:
        raise GpuboltzError("--pretrain-epochs is for DBMs: give two or more widths, as in --hidden 500,1000")
    if not recipe.epochs and not recipe.pretrain_epochs:
        raise GpuboltzError("--epochs 0 leaves nothing to train; it is for a DBM that is only pretrained")
    if max(recipe.epochs, recipe.pretrain_epochs, recipe.upper_epochs) * steps_per_epoch > MAX_UPDATES:
        raise GpuboltzError(f"that many epochs pass the limit of {MAX_UPDATES:,} updates")
    return recipe


def _rounded(value: float) -> float:
    """To two significant digits, so that a printed choice can be typed back in."""
    return float(f"{value:.2g}")
