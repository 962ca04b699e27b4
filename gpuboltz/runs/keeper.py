"""Looking after a run: checkpoints, pictures, and stopping in time."""

from __future__ import annotations

import bisect
import json
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuboltz.atomic import replacing
from gpuboltz.engine import Engine, derived_seed
from gpuboltz.errors import Unfinished
from gpuboltz.images import save_filters, save_samples
from gpuboltz.inference import projected_filters
from gpuboltz.model import Model
from gpuboltz.runs import folder as names
from gpuboltz.runs.checkpoint import Checkpoint
from gpuboltz.runs.curve import save_curve
from gpuboltz.runs.provenance import published
from gpuboltz.runs.signals import Stop
from gpuboltz.runs.store import CHECKPOINT, MODEL, save_model
from gpuboltz.sampling import draw
from gpuboltz.training.loop import Keeper, Training
from gpuboltz.training.settings import Job

SAVING_SHARE = 0.03  # of the time: when epochs are shorter than that allows, some go without a checkpoint
PREVIEW_CHAINS, PREVIEW_SHARE = 64, 0.002  # of the run's sweeps, for each


class FolderKeeper(Keeper):
    """Every rank calls these methods together, and the leader alone writes."""

    def __init__(self, folder: Path, job: Job, stop: Stop) -> None:
        self._folder, self._job, self._stop = folder, job, stop
        self._saved_at, self._saving_took = -math.inf, 0.0

    def next_stop(self, training: Training) -> int:
        steps = [*self._snapshot_steps(training), training.steps]
        stop = steps[bisect.bisect_right(steps, training.progress.step)]
        interval = self._preview_interval(training)
        return min(stop, (training.progress.step // interval + 1) * interval) if interval else stop

    def between_spans(self, training: Training, reported: bool) -> None:
        self._stop.at_once = False
        if training.engine.ranks.leads:
            self._show(training)
        waited = time.monotonic() - self._saved_at
        due = waited > self._job.checkpoint_every or (reported and waited * SAVING_SHARE > self._saving_took)
        starting = self._saved_at == -math.inf
        self._save_or_stop(training, due)
        # The first updates wait for the compiler, and all before them is saved.
        self._stop.at_once = starting and training.engine.ranks.size == 1

    def while_judging(self, training: Training) -> None:
        self._stop.at_once = False
        self._save_or_stop(training, due=False)

    def finish(self, training: Training, result: Model) -> None:
        """The checkpoint says "finished" only once all else is on disk."""
        if training.engine.ranks.leads:
            save_model(result, self._folder / MODEL)
            self._draw(training, result)
        self._save(training, finished=True)

    def _save_or_stop(self, training: Training, due: bool) -> None:
        votes = training.engine.ranks.gather((self._stop.reason(self._job.max_time), due))
        reason = next((reason for reason, _ in votes if reason), None)
        if reason or votes[0][1]:
            self._save(training)
        if reason:
            step, steps = training.progress.step, training.steps
            raise Unfinished(
                f"stopped by {reason} at update {step} of {steps} ({training.stage}) and saved to "
                f"{self._folder}; run the same command to continue"
            )

    def _save(self, training: Training, finished: bool = False) -> None:
        began, progress = time.monotonic(), training.current()
        if training.engine.ranks.leads:
            # Until pretraining ends, the first RBM is the only model of the data that there is.
            model = progress.rbms[0] if training.pretraining and progress.rbms else progress.learning.model
            checkpoint = Checkpoint(
                self._published(training, model), progress, training.plan.identity(), finished
            )
            if not finished:
                checkpoint.save(self._folder / CHECKPOINT)
            with replacing(self._folder / names.METRICS) as temporary:
                temporary.write_text("".join(json.dumps(record) + "\n" for record in progress.history))
            if finished:
                checkpoint.save(self._folder / CHECKPOINT)
        self._saved_at = time.monotonic()
        self._saving_took = self._saved_at - began

    def _show(self, training: Training) -> None:
        step, interval = training.progress.step, self._preview_interval(training)
        if step in self._snapshot_steps(training):
            snapshot = self._published(training, training.model())
            save_model(snapshot, self._folder / names.SNAPSHOT.format(f"{step:010d}"))
        if interval and (step == training.steps or (step and step % interval == 0)):
            model, plan = training.model(), training.plan
            work = PREVIEW_SHARE * training.steps * plan.recipe.k * plan.recipe.chains / PREVIEW_CHAINS
            sweeps, seed = int(np.clip(work, 20, 1000)), derived_seed(plan.recipe.seed, "preview")
            drawn = draw(Engine(training.engine.backend), model, PREVIEW_CHAINS, sweeps, seed, shown=False)
            path = self._folder / names.PREVIEW.format(f"{step // plan.steps_per_epoch:05d}")
            save_samples(path, np.concatenate([means for _, means in drawn]), plan.data.schema)
            if step < training.steps:
                save_filters(self._folder / names.FILTERS, projected_filters(model, 1), plan.data.schema)

    def _draw(self, training: Training, model: Model) -> None:
        save_filters(self._folder / names.FILTERS, projected_filters(model, 1), training.plan.data.schema)
        save_curve(self._folder / names.CURVE, training.progress.history)

    def _published(self, training: Training, model: Model) -> Model:
        return published(
            replace(model, provenance={"stage": training.stage, "step": training.progress.step}), training
        )

    def _preview_interval(self, training: Training) -> int:
        """In steps, or 0 for no previews."""
        every = self._job.preview_every
        epochs = max(1, math.ceil(training.epochs / 5)) if every is None else every
        return 0 if training.pretraining else epochs * training.plan.steps_per_epoch

    def _snapshot_steps(self, training: Training) -> list[int]:
        if training.pretraining or not training.steps:
            return []
        return sorted({round(step) for step in np.geomspace(training.steps, 1, self._job.snapshots).tolist()})
