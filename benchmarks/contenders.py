"""Each contender turns a case into a function that does its work once, and returns when it is done."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np

import gpuboltz
from benchmarks.inputs import Case
from benchmarks.workloads import MEAN_FIELD_PASSES, Workload
from gpuboltz.annealing import forward_log_z
from gpuboltz.backends import NAMES, open_backend
from gpuboltz.data import load
from gpuboltz.data.batches import Batches
from gpuboltz.engine import Engine
from gpuboltz.training.recipe import choose
from gpuboltz.training.settings import Settings
from gpuboltz.training.update import Learner, Learning

Work = Callable[[], Any]


class Contender(Protocol):
    description: str

    def runs(self, workload: Workload) -> bool: ...

    def work(self, case: Case) -> Work: ...


def open_contender(name: str, device: str) -> Contender:
    if name in NAMES:
        return Gpuboltz(name)
    if name == "one thread":
        os.environ["NUMBA_NUM_THREADS"] = "1"  # each contender has a process of its own
        return Gpuboltz("numba")
    if name == "pytorch":
        return import_module("benchmarks.pytorch").TunedPyTorch(device)
    return Rbms(device) if name == "rbms" else ScikitLearn()


def _fitting(estimator: type, case: Case, **options: Any) -> Work:
    """One pass of ``fit`` over float32 grey levels."""
    workload = case.workload
    rows = case.rows()[: workload.steps * workload.rows] / np.float32(255)
    rbm = estimator(workload.widths[1], batch_size=workload.rows, n_iter=1, random_state=0, **options)
    return lambda: rbm.fit(rows)


class Gpuboltz:
    def __init__(self, backend: str) -> None:
        self.engine = Engine(open_backend(backend))
        self.description = f"gpuboltz {gpuboltz.__version__} on {self.engine.backend.device}"

    def runs(self, workload: Workload) -> bool:
        return True

    def work(self, case: Case) -> Work:
        workload, model, backend = case.workload, case.model(), self.engine.backend
        if workload.task == "sample":
            return lambda: gpuboltz.sample(model, workload.rows, steps=workload.steps, backend=backend)
        if workload.task == "anneal":
            return lambda: forward_log_z(self.engine, model, workload.rows, workload.steps, seed=0)
        if workload.task == "fit":
            return _fitting(import_module("gpuboltz.sklearn").BernoulliRBM, case, backend=backend.name)
        return self._training(case)

    def _training(self, case: Case) -> Work:
        """The updates of `gpuboltz train`, batches included, without its monitoring."""
        workload, model, rows = case.workload, case.model(), case.rows()
        data = load(rows.reshape(len(rows), 1, -1))  # as images, which stay bytes
        settings = Settings(
            hidden=workload.widths[1:],
            k=workload.k,
            batch_size=workload.rows,
            lr=case.rate,
            lr_schedule="constant",
            weight_decay=0.0,
            mean_field_passes=MEAN_FIELD_PASSES,
        )
        batches = Batches(self.engine.backend, data, np.ones(len(data)), workload.rows, 0)
        per_epoch = batches.steps_per_epoch
        recipe = choose(settings, model.units, len(data), workload.widths[0], per_epoch)
        offsets = [data.mean, *(np.full(width, 0.5) for width in workload.widths[1:])]
        learner = Learner(self.engine, recipe, Learning(model, offsets), 0, "draw" if data.grey else "grey")
        step = 0

        def train() -> None:
            nonlocal step
            stop = step + workload.steps
            while step < stop:
                block, order = batches.span(range(step, stop))
                learner.run(block, order, range(step, step + len(order)), per_epoch)
                step += len(order)
            learner.wait()

        return train


class Rbms:
    """Its own methods in the order of its trainer, which 0.5 and 0.6 share, without its file writes."""

    def __init__(self, device: str) -> None:
        import torch

        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # TF32, as its CLI
        self.torch, self.device = torch, device
        self.machine = import_module("rbms.bernoulli_bernoulli.classes").BBRBM
        self.description = f"rbms {version('rbms')} on PyTorch {torch.__version__}"

    def runs(self, workload: Workload) -> bool:
        return len(workload.widths) == 2 and workload.task != "fit"

    def work(self, case: Case) -> Work:
        from rbms.partition_function.ais import compute_partition_function_ais

        workload = case.workload
        rbm = self.machine(*(self.torch.tensor(p, device=self.device) for p in case.model().parameters))
        if workload.task == "train":
            return self._training(case, rbm)
        if workload.task == "anneal":
            return lambda: compute_partition_function_ais(workload.rows, workload.steps + 1, rbm)
        return lambda: rbm.sample_state(rbm.init_chains(workload.rows), workload.steps)["visible"].cpu()

    def _training(self, case: Case, rbm: Any) -> Work:
        torch, workload = self.torch, case.workload
        rows, chains = torch.tensor(case.binary_rows(), device=self.device), rbm.init_chains(workload.rows)
        rbm.init_grad()
        optimiser = torch.optim.SGD(rbm.parameters(), lr=case.rate, maximize=True)

        def train() -> None:
            nonlocal chains
            for _ in range(workload.steps):
                batch = rows[torch.randint(len(rows), (workload.rows,), device=self.device)]
                optimiser.zero_grad(set_to_none=False)
                positive = rbm.init_chains(workload.rows, start_v=batch)
                chains = rbm.sample_state(chains, workload.k)
                rbm.compute_gradient(data=positive, chains=chains, centered=True)
                optimiser.step()
            rbm.hbias.cpu()  # waits for the card

        return train


class ScikitLearn:
    def __init__(self) -> None:
        self.estimator = import_module("sklearn.neural_network").BernoulliRBM
        self.description = f"scikit-learn {version('scikit-learn')}, float32"

    def runs(self, workload: Workload) -> bool:
        return workload.k == 1 and workload.task != "anneal"

    def work(self, case: Case) -> Work:
        workload, model, rng = case.workload, case.model(), np.random.RandomState(0)
        if workload.task == "fit":
            return _fitting(self.estimator, case)
        rbm, rows = self.estimator(learning_rate=case.rate, random_state=0), case.binary_rows()
        rbm.components_, (rbm.intercept_visible_, rbm.intercept_hidden_) = model.weights[0].T, model.biases
        rbm.h_samples_ = np.zeros((workload.rows, workload.widths[1]), np.float32)

        def train() -> None:
            # The inner step of ``fit``, which would reset the weights; ``partial_fit`` is float64.
            for start in rng.randint(len(rows) - workload.rows, size=workload.steps):
                rbm._fit(rows[start : start + workload.rows], rng)

        def sample() -> None:
            visible = rng.random((workload.rows, workload.widths[0])) < 0.5
            for _ in range(workload.steps):
                visible = rbm.gibbs(visible)

        return train if workload.task == "train" else sample
