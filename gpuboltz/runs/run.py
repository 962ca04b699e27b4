"""Training into a run folder, from the start or from its checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpuboltz.engine import Engine
from gpuboltz.errors import Diverged, GpuboltzError
from gpuboltz.model import Model
from gpuboltz.progress import log
from gpuboltz.runs.folder import claim, locked, own_files
from gpuboltz.runs.keeper import FolderKeeper
from gpuboltz.runs.provenance import published
from gpuboltz.runs.signals import Stop
from gpuboltz.runs.store import CHECKPOINT, MODEL, load_model
from gpuboltz.training.loop import Training
from gpuboltz.training.plan import Plan
from gpuboltz.training.settings import Job


def run_in_folder(
    engine: Engine, plan: Plan, folder: Path, job: Job, stop: Stop, inputs: Sequence[Any]
) -> Model:
    """``inputs`` are what the plan was read from, which must outlive --overwrite."""
    ranks, identity = engine.ranks, plan.identity
    if any(other != identity for other in ranks.gather(identity)):
        raise GpuboltzError("the ranks read different data or settings; each needs the same, whole file")
    with ExitStack() as held:
        finished, progress, replaced = None, None, []
        if ranks.leads:
            held.enter_context(locked(folder))
            checkpoint = claim(folder, identity, job.overwrite, inputs)
            if checkpoint is None:
                replaced = own_files(folder)
            elif checkpoint.finished and (folder / MODEL).exists():
                finished = load_model(folder)
            else:
                progress = checkpoint.progress
        finished, progress, replaced = ranks.broadcast((finished, progress, replaced))
        if finished:
            log.info("%s has already finished; add --overwrite to train it again", folder)
            return finished
        plan.announce()
        keeper = FolderKeeper(folder, job, stop, progress, replaced)
        training = Training(engine, plan, keeper, progress)
        if progress:
            log.info(
                "resuming %s at update %d of %d (%s)", folder, progress.step, training.steps, training.stage
            )
        return _to_the_end(training, keeper, folder)


def _to_the_end(training: Training, keeper: FolderKeeper, folder: Path) -> Model:
    try:
        result = published(training.run(), training)
    except Diverged as error:
        if keeper.replaced:
            raise Diverged(f"{error}. The earlier run in {folder} is untouched") from None
        raise Diverged(f"{error}. The last good state is in {folder / CHECKPOINT}") from None
    keeper.finish(training, result)
    return result
