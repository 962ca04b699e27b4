"""The training loop: the stages of pretraining, if any, and then the model itself."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboltz.data.batches import Batches
from gpuboltz.engine import Engine, derived_seed
from gpuboltz.errors import Diverged
from gpuboltz.inference import Posterior
from gpuboltz.model import Layer, Model
from gpuboltz.observed import base_rates, independent_log_likelihood
from gpuboltz.progress import log, progress_bar
from gpuboltz.training.monitor import JUDGED_AT, Monitor, judge
from gpuboltz.training.plan import Plan
from gpuboltz.training.pretraining import compose, offsets_for, untrained
from gpuboltz.training.progress import Progress
from gpuboltz.training.records import described
from gpuboltz.training.update import Learner, Learning
from gpuboltz.units import Bernoulli

SECONDS_PER_SPAN = 0.25  # of updates between two looks at the clock and the signals
MAX_WEIGHT = 1e3  # far past any trained model, and still inside float16
MAX_LOG_LINES = 100  # per stage


class Keeper:
    """Hears how training goes. This one does nothing; a run folder's saves and stops."""

    def next_stop(self, training: Training) -> int:
        """The next step of this stage that it must see."""
        return training.steps

    def between_spans(self, training: Training, reported: bool) -> None:
        """Training stands between two updates, perhaps with a new record in its history."""

    def before_report(self, training: Training, judging: bool) -> None:
        """Measuring comes next. It changes no weight, and takes long when ``judging``."""

    def while_judging(self, training: Training) -> None:
        """A chance to stop during a long estimate of log Z."""


class Training:
    def __init__(self, engine: Engine, plan: Plan, keeper: Keeper, progress: Progress | None = None) -> None:
        self.engine, self.plan, self._keeper = engine, plan, keeper
        self._watched = plan.watched()
        self.progress = progress or self._first_progress()
        self._clock = time.monotonic() - self.progress.seconds
        self._begin_stage()

    @property
    def pretraining(self) -> bool:
        recipe = self.plan.recipe
        return recipe.pretrain_epochs > 0 and len(self.progress.rbms) < len(recipe.hidden)

    @property
    def stage(self) -> str:
        return f"pretrain {len(self.progress.rbms) + 1}" if self.pretraining else "train"

    @property
    def seconds(self) -> float:
        """Of training so far, over all the jobs that the run took."""
        return time.monotonic() - self._clock

    def run(self) -> Model:
        """Returns the model to keep, in machine coordinates."""
        while self.pretraining:
            self._run_stage()
            self._finish_rbm()
            self._begin_stage()
        self._run_stage()
        return self._result()

    def model(self) -> Model:
        """The model of this stage as it stands. Raises ``Diverged`` rather than return a broken one."""
        model = self.engine.backend.unload(self._learner.machine)
        weights, others = model.weights, model.parameters[len(model.weights) :]
        sane = all(np.abs(w).max() < MAX_WEIGHT for w in weights)
        if not sane or not all(np.abs(p).max() < MAX_WEIGHT**2 for p in others):
            epoch = -(-self.progress.step // self.plan.steps_per_epoch)
            raise Diverged(f"training diverged in epoch {epoch} ({self.stage}); try a lower --lr")
        return model

    def current(self) -> Progress:
        self.model()
        swaps = self._new_swaps().tolist()
        return replace(self.progress, learning=self._learner.learning(), seconds=self.seconds, swaps=swaps)

    def _new_swaps(self) -> np.ndarray:
        """Of all ranks, since the last record."""
        if not self._learner.ladders:
            return np.zeros(0, int)
        return np.sum(self.engine.ranks.gather(self._learner.ladders.swaps()), axis=0) - self._swaps_recorded

    def _first_progress(self) -> Progress:
        plan, recipe, base = self.plan, self.plan.recipe, base_rates(self.plan.data)
        if plan.init is None:
            hidden, seed = (
                recipe.hidden[: 1 if recipe.pretrain_epochs else None],
                derived_seed(recipe.seed, "first"),
            )
            return Progress(untrained(base, plan.data.mean, hidden, recipe, plan.spins, seed))
        model, rows = replace(plan.init.binary(), base=base), self._watched["train"]
        posterior = Posterior(self.engine.backend, self.engine.backend.load(model), rows.rows)
        means = [np.average(posterior.means(i), 0, rows.shares) for i in range(1, len(model.layers))]
        return Progress(Learning(model, offsets_for([plan.data.mean, *means], recipe, plan.spins)))

    def _begin_stage(self) -> None:
        plan, engine, recipe = self.plan, self.engine, self.plan.recipe
        if self.pretraining:
            epochs = recipe.upper_epochs if self.progress.rbms else recipe.pretrain_epochs
            recipe = replace(recipe, epochs=epochs, lr=recipe.pretrain_lr)
        self.epochs, self.steps = recipe.epochs, recipe.epochs * plan.steps_per_epoch
        seed, how = derived_seed(recipe.seed, self.stage), recipe.binarise if plan.data.grey else "grey"
        below = self.progress.rbms if self.pretraining else []
        self._learner = Learner(engine, recipe, self.progress.learning, seed, how, below)
        self._batches = Batches(engine.backend, plan.data, plan.split.training, recipe.batch_size, seed)
        self._interval = recipe.report_every * plan.steps_per_epoch
        self._sweeps_per_step = recipe.k * recipe.chains * recipe.rows_per_chain
        work, machine = self._interval * self._sweeps_per_step, self._learner.machine
        self._monitors = {
            name: Monitor(engine.backend, machine, watched, recipe, work, seed)
            for name, watched in self._watched.items()
            if not below
        }
        reports = max(1, -(-self.steps // self._interval))
        self._judged = {min(max(1, round(f * reports)) * self._interval, self.steps) for f in JUDGED_AT}
        self._logged = -(-reports // MAX_LOG_LINES) * self._interval
        self._swaps_recorded, self.progress.swaps = -np.array(self.progress.swaps or [0]), []

    def _run_stage(self) -> None:
        progress, span = self.progress, 1
        with progress_bar(self.stage, self.steps, "updates", progress.step) as bar:
            while True:
                self._keeper.between_spans(self, self._report_if_due())
                if progress.step == self.steps:
                    return
                report = (progress.step // self._interval + 1) * self._interval
                stop = min(progress.step + span, report, self.steps, self._keeper.next_stop(self))
                began = time.monotonic()
                rows, order = self._batches.span(range(progress.step, stop))
                steps = range(progress.step, progress.step + len(order))
                self._learner.run(rows, order, steps, self.plan.steps_per_epoch)
                self._learner.wait()
                progress.step = steps.stop
                bar.update(len(steps))
                pace = len(steps) * SECONDS_PER_SPAN / max(time.monotonic() - began, 1e-6)
                span = self.engine.ranks.broadcast(int(np.clip(pace, 1, 8 * span if span < 2**12 else 2**15)))

    def _report_if_due(self) -> bool:
        progress = self.progress
        due = progress.step == self.steps or (progress.step > 0 and progress.step % self._interval == 0)
        last = progress.history[-1] if progress.history else {}
        if not due or (last.get("stage"), last.get("step")) == (self.stage, progress.step):
            return False
        judging = "valid" in self._watched and not self.pretraining and progress.step in self._judged
        self._keeper.before_report(self, judging)
        model = self.model()
        record = {
            "stage": self.stage,
            "epoch": progress.step // self.plan.steps_per_epoch,
            "step": progress.step,
        }
        for name, monitor in self._monitors.items():
            record.update({f"{name}_{key}": value for key, value in monitor.measure().items()})
        if judging:
            self._judge(model, record)
        if self._learner.ladders and progress.step:
            swaps, steps = self._new_swaps(), (progress.step - 1) % self._interval + 1
            record["swap_rates"] = (swaps / (steps * self.plan.recipe.chains)).round(4).tolist()
            self._swaps_recorded = self._swaps_recorded + swaps
        record["seconds"] = round(self.seconds, 3)
        progress.history.append(record)
        if progress.step % self._logged == 0 or progress.step in self._judged:
            log.info("%s", described(record, self.epochs))
        return True

    def _judge(self, model: Model, record: dict[str, Any]) -> None:
        seed, sweeps = derived_seed(self.plan.recipe.seed, "judge"), self.steps * self._sweeps_per_step
        score, error = judge(
            self.engine, model, self._watched["valid"], sweeps, seed, lambda: self._keeper.while_judging(self)
        )
        score += self.plan.data.schema.log_jacobian
        record.update(valid_log_likelihood=score, log_z_stderr=error)
        # A short AIS is noisy, and a later model has had the benefit of a lower rate: it wins a near tie.
        best = self.progress.best_record
        record["best"] = (
            not best or score >= best["valid_log_likelihood"] - np.hypot(error, best["log_z_stderr"]).item()
        )
        if record["best"]:
            self.progress.best = model

    def _finish_rbm(self) -> None:
        progress, recipe, rows = self.progress, self.plan.recipe, self._watched["train"]
        progress.rbms.append(self.model())
        means = rows.rows
        for rbm in progress.rbms:
            means = Bernoulli().mean(means @ rbm.weights[0] + rbm.biases[1])
        mean = np.average(means, 0, rows.shares).astype(np.float32)
        progress.means.append(mean)
        progress.step = 0
        if self.pretraining:
            base = Layer(Bernoulli(), Bernoulli().field_for(mean, len(means)))
            hidden, seed = (
                recipe.hidden[len(progress.rbms) :][:1],
                derived_seed(recipe.seed, f"{self.stage} weights"),
            )
            progress.learning = untrained(base, mean, hidden, recipe, False, seed)
        else:
            every = [self.plan.data.mean, *progress.means]
            offsets = offsets_for(every, recipe, self.plan.spins)
            progress.learning = Learning(compose(progress.rbms, every, recipe.bias), offsets)

    def _result(self) -> Model:
        history = self.progress.history
        keeps_best = self.plan.recipe.result == "best" and self.progress.best is not None
        record = self.progress.best_record if keeps_best else history[-1]
        model = self.progress.best if keeps_best and self.progress.best else self.model()
        if "valid_log_likelihood" in record:
            rows = self._watched["valid"]
            baseline = rows.mean(independent_log_likelihood(model.base_layers()[0], rows.rows))
            baseline += self.plan.data.schema.log_jacobian
            text = (
                "keeping the model of epoch %d: held-out rows score about %.2f nats; independent units, %.2f"
            )
            log.info(text, record["epoch"], record["valid_log_likelihood"], baseline)
            if record["valid_log_likelihood"] < baseline:
                log.warning("the model does not beat independent units on held-out rows")
        return replace(model, provenance={"kept": record})
