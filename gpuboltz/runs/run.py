"""Training into a run folder, from the start or from its checkpoint."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from gpuboltz.engine import Engine
from gpuboltz.errors import Diverged
from gpuboltz.model import Model
from gpuboltz.progress import log
from gpuboltz.runs.folder import claim, locked
from gpuboltz.runs.keeper import FolderKeeper
from gpuboltz.runs.provenance import published
from gpuboltz.runs.signals import Stop
from gpuboltz.runs.store import CHECKPOINT, MODEL, load_model
from gpuboltz.training.loop import Training
from gpuboltz.training.plan import Plan
from gpuboltz.training.settings import Job


def run_in_folder(engine: Engine, plan: Plan, folder: Path, job: Job, stop: Stop) -> Model:
    with ExitStack() as held:
        checkpoint, done = None, False
        if engine.ranks.leads:
            held.enter_context(locked(folder))
            checkpoint = claim(folder, plan.identity(), job.overwrite)
            done = bool(checkpoint and checkpoint.finished and (folder / MODEL).exists())
        if engine.ranks.broadcast(done):
            log.info("%s has already finished; add --overwrite to train it again", folder)
            return engine.ranks.broadcast(load_model(folder) if engine.ranks.leads else None)  # type: ignore[return-value]
        progress = engine.ranks.broadcast(checkpoint.progress if checkpoint else None)
        plan.announce()
        keeper = FolderKeeper(folder, job, stop)
        training = Training(engine, plan, keeper, progress)
        if progress:
            log.info(
                "resuming %s at update %d of %d (%s)", folder, progress.step, training.steps, training.stage
            )
        try:
            result = published(training.run(), training)
        except Diverged as error:
            raise Diverged(f"{error}. The last good state is in {folder / CHECKPOINT}") from None
        stop.at_once = False
        keeper.finish(training, result)
        return result
