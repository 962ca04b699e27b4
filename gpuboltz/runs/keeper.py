"""Looking after a run: checkpoints, pictures, and stopping in time."""

from __future__ import annotations

import bisect
import functools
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
from gpuboltz.training.progress import Progress
from gpuboltz.training.settings import Job

SAVING_SHARE = 0.03  # of the time: when epochs are shorter than that allows, some go without a checkpoint
PREVIEW_CHAINS, PREVIEW_SHARE = 64, 0.002  # of the run's sweeps, for each
PREVIEW_WORK = 5e10  # chain-sweeps times weights: a signal may have to wait for this


class FolderKeeper(Keeper):
    """Every rank calls these methods together, and the leader alone writes.

    ``replaced`` holds the files of an overwritten run. They stay until this run has shown, by an update
    and a checkpoint, that it works.
    """

    def __init__(
        self, folder: Path, job: Job, stop: Stop, resumed: Progress | None, replaced: list[Path]
    ) -> None:
        self._folder, self._job, self._stop, self.replaced = folder, job, stop, replaced
        self._start = _position(resumed) if resumed else (0, 0, 0)
        self._saved: tuple[int, ...] | None = None
        self._saved_at, self._saving_took = -math.inf, 0.0

    def next_stop(self, training: Training) -> int:
        step, snapshots = training.progress.step, self._snapshot_steps(training)
        stop = snapshots[bisect.bisect_right(snapshots, step)] if snapshots else training.steps
        interval = self._preview_interval(training)
        return min(stop, (step // interval + 1) * interval) if interval else stop

    def between_spans(self, training: Training, reported: bool) -> None:
        starting = _position(training.progress) == self._start
        if starting and self.replaced:
            return
        waited, new_stage = time.monotonic() - self._saved_at, training.progress.step == 0
        due = waited >= self._job.checkpoint_every or (reported and waited * SAVING_SHARE > self._saving_took)
        self._save_or_stop(training, due or new_stage)
        if starting or (new_stage and training.engine.ranks.size == 1):
            self._stop.all_saved()  # the first update waits for the compiler
        if training.engine.ranks.leads:
            self._show(training)

    def before_report(self, training: Training, judging: bool) -> None:
        if judging or len(training.progress.history) == self._start[-1]:  # the first waits for the compiler
            self._save_before_waiting(training)
        else:
            self._stop.defer()

    def while_judging(self, training: Training) -> None:
        self._save_before_waiting(training)

    def finish(self, training: Training, result: Model) -> None:
        """The checkpoint says "finished" only once all else is on disk."""
        self._save(training)
        if training.engine.ranks.size == 1:
            self._stop.all_saved()
        if training.engine.ranks.leads:
            save_model(result, self._folder / MODEL)
            self._draw_filters(training, result)
            save_curve(self._folder / names.CURVE, training.progress.history)
        self._stop.defer()
        self._save(training, finished=True)

    def _save_before_waiting(self, training: Training) -> None:
        self._save_or_stop(training, due=True)
        if training.engine.ranks.size == 1:  # several can end with a clean status only by agreeing to
            self._stop.all_saved()

    def _save_or_stop(self, training: Training, due: bool) -> None:
        self._stop.defer()
        # However short --max-time is, each job gets somewhere, so that repeating it ends the run.
        max_time = None if _position(training.progress) == self._start else self._job.max_time
        votes = training.engine.ranks.gather((self._stop.reason(max_time), due))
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
        if self._saved == _position(training.progress) and not finished:
            return
        began, progress = time.monotonic(), training.current()
        if training.engine.ranks.leads:
            self._write(training, progress, finished)
        self.replaced, self._saved, self._saved_at = [], _position(progress), time.monotonic()
        self._saving_took = self._saved_at - began

    def _write(self, training: Training, progress: Progress, finished: bool) -> None:
        # Until pretraining ends, the first RBM is the only model of the data that there is.
        model = progress.rbms[0] if training.pretraining and progress.rbms else progress.learning.model
        model = _labelled(model, training, kept=progress.best_record)
        checkpoint = Checkpoint(model, progress, training.plan.identity, self._job.overwrite, finished)
        with replacing(self._folder / CHECKPOINT) as temporary:
            temporary.write_bytes(checkpoint.image())
            for path in self.replaced:
                path.unlink(missing_ok=True)
        # The checkpoint holds the history too, so a job that dies here leaves no gap for the next.
        with replacing(self._folder / names.METRICS) as temporary:
            temporary.write_text("".join(json.dumps(record) + "\n" for record in progress.history))

    def _show(self, training: Training) -> None:
        step, interval = training.progress.step, self._preview_interval(training)
        if step in self._snapshot_steps(training):
            path = self._folder / names.SNAPSHOT.format(f"{step:010d}")
            save_model(_labelled(training.model(), training), path)
        if interval and (step == training.steps or (step and step % interval == 0)):
            model = training.model()
            self._draw_samples(training, model)
            if step < training.steps:
                self._draw_filters(training, model)

    def _draw_samples(self, training: Training, model: Model) -> None:
        plan, recipe = training.plan, training.plan.recipe
        work = np.clip(PREVIEW_SHARE * training.steps * recipe.k * recipe.chains / PREVIEW_CHAINS, 20, 1000)
        sweeps = math.ceil(min(work, PREVIEW_WORK / PREVIEW_CHAINS / sum(w.size for w in model.weights)))
        seed, epoch = derived_seed(recipe.seed, "preview"), training.progress.step // plan.steps_per_epoch
        drawn = draw(Engine(training.engine.backend), model, PREVIEW_CHAINS, sweeps, seed, shown=False)
        path = self._folder / names.PREVIEW.format(f"{epoch:05d}")
        save_samples(path, np.concatenate([means for _, means in drawn]), plan.data.schema)

    def _draw_filters(self, training: Training, model: Model) -> None:
        save_filters(self._folder / names.FILTERS, projected_filters(model, 1), training.plan.data.schema)

    def _preview_interval(self, training: Training) -> int:
        """In steps, or 0 for no previews."""
        every = self._job.preview_every
        epochs = max(1, math.ceil(training.epochs / 5)) if every is None else every
        return 0 if training.pretraining else epochs * training.plan.steps_per_epoch

    def _snapshot_steps(self, training: Training) -> list[int]:
        return [] if training.pretraining else log_spaced(training.steps, self._job.snapshots)


@functools.lru_cache(1)
def log_spaced(last: int, count: int) -> list[int]:
    """``count`` distinct steps that end at ``last``, or every step if there are fewer."""
    count = min(count, last)
    spaced = np.geomspace(max(last, 1), 1, count)[::-1]
    return np.maximum(np.rint(spaced), np.arange(1, count + 1)).astype(int).tolist()


def _position(progress: Progress) -> tuple[int, int, int]:
    return len(progress.rbms), progress.step, len(progress.history)


def _labelled(model: Model, training: Training, **notes: object) -> Model:
    where = {"stage": training.stage, "step": training.progress.step, "steps": training.steps}
    return published(replace(model, provenance=where | notes), training)
