"""Everything that a user can say about training."""

from __future__ import annotations

from dataclasses import dataclass

from gpuboltz.options import MAX_SEED, Options, option

MAX_SWEEPS = 2**16 - 1


@dataclass(frozen=True)
class Settings(Options):
    """What decides the trained model. None means that the value follows from the data."""

    hidden: tuple[int, ...] | None = option(None, tuple, "Hidden layer widths; more than one makes a DBM.")
    k: int = option(15, int, "Gibbs sweeps per update.", 1, MAX_SWEEPS)
    method: str = option(
        "pcd", ["pcd", "cd", "pt"], "Persistent chains, chains restarted at the data, or parallel tempering."
    )
    epochs: int | None = option(None, int, "Passes over the data. For a DBM, 0 stops after pretraining.")
    batch_size: int = option(64, int, "Rows per update, over all ranks.", 1)
    chains: int | None = option(
        None, int, "Chains per update, over all ranks; one per batch row if unset.", 1
    )
    rungs: int = option(10, int, "Temperatures per chain under --method pt.", 2, 1000)
    lr: float | None = option(None, float, "Learning rate at the start.")
    lr_schedule: str = option("linear", ["linear", "cosine", "constant"], "How the rate falls to 0.")
    optimiser: str | None = option(None, ["sgd", "adam"], "Update rule; Adam for Gaussian units, else SGD.")
    momentum: float | None = option(
        None, float, "Momentum, or Adam's first decay; 0 or 0.9 if unset.", 0, 0.999
    )
    final_momentum: float | None = option(None, float, "Momentum at the end of its ramp.", 0, 0.999)
    momentum_epochs: int = option(5, int, "Length of the linear ramp to --final-momentum.", 1)
    weight_decay: float | None = option(None, float, "L2 penalty on the weights.")
    l1: float = option(0.0, float, "L1 penalty on the weights.")
    sparsity_target: float | None = option(None, float, "Mean activity to pull hidden units towards.", 0, 1)
    sparsity_cost: float = option(1.0, float, "Strength of that pull.")
    init_spread: float = option(0.01, float, "Standard deviation of the initial weights.", 0, 100)
    init_bias: float | None = option(
        None, float, "Initial value of all biases; base rates if unset.", -100, 100
    )
    centring: bool | None = option(None, bool, "Centre units on their means; on unless --no-bias.")
    bias: bool = option(True, bool, "Keep biases in the energy.")
    binarise: str = option(
        "draw", ["draw", "threshold", "grey"], "Draw grey levels afresh, cut them at 0.5, or keep them."
    )
    pretrain_epochs: int | None = option(None, int, "Epochs for a DBM's first RBM; 0 skips pretraining.")
    upper_epochs: int | None = option(None, int, "Epochs for each RBM above it; a tenth if unset.", 1)
    pretrain_lr: float | None = option(None, float, "Learning rate in pretraining; --lr if that is given.")
    mean_field_passes: int = option(10, int, "Mean-field passes per DBM update.", 1, 1000)
    holdout: float | None = option(None, float, "Fraction of rows held out when there is no --valid.", 0, 0.9)
    result: str = option("best", ["best", "last"], "Which model becomes the result.")
    report_every: int | None = option(
        None, int, "Epochs between metrics; 1 unless they are many and short.", 1
    )
    seed: int = option(0, int, "Seed of all random numbers.", 0, MAX_SEED)


@dataclass(frozen=True)
class Job(Options):
    """How a run is looked after. None of it changes the model, so it may differ when a run resumes."""

    overwrite: bool = option(False, bool, "Discard the run that the folder holds, and start again.")
    checkpoint_every: float = option(600.0, float, "Most seconds between checkpoints within an epoch.")
    max_time: float | None = option(None, float, "Save and stop after this many seconds.")
    preview_every: int | None = option(
        None, int, "Epochs between sample grids; five a run if unset, 0 for none."
    )
    snapshots: int = option(0, int, "Keep this many models, at logarithmically spaced steps.", 0, 10_000)
