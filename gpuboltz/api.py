"""The Python interface. The commands are thin shells over these functions.

A ``model`` is a ``Model``, a file or a run folder. ``data`` is "mnist", a path, a NumPy, CuPy or sparse
array, or a DataFrame, read as ``reading`` says. ``backend`` is "auto", "cuda", "numba" or "numpy".
Pass ``ranks=MpiRanks()`` on every rank to share the work over MPI.
"""

from __future__ import annotations

import itertools
import math
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpuboltz import data as datasets
from gpuboltz import likelihood
from gpuboltz.backends import open_backend
from gpuboltz.backends.protocol import Backend
from gpuboltz.data import Dataset, Given, Reading, Schema
from gpuboltz.data.schema import MNIST_SHAPE
from gpuboltz.engine import Engine, chunks
from gpuboltz.errors import GpuboltzError
from gpuboltz.inference import Posterior, projected_filters
from gpuboltz.likelihood import Evaluation as Evaluation
from gpuboltz.model import Model
from gpuboltz.observed import Observed
from gpuboltz.options import Sampling, Scoring, checked
from gpuboltz.progress import log
from gpuboltz.ranks import Ranks
from gpuboltz.runs.exchange import export_model as export_model
from gpuboltz.runs.exchange import import_model as import_model
from gpuboltz.runs.outputs import refuse_to_replace, require_suffix
from gpuboltz.runs.provenance import published, trained_on
from gpuboltz.runs.run import run_in_folder
from gpuboltz.runs.signals import Stop
from gpuboltz.runs.store import as_model as _model
from gpuboltz.runs.store import load_model as load  # noqa: F401
from gpuboltz.runs.store import save_model as save  # noqa: F401
from gpuboltz.sampling import Start, default_rungs, draw
from gpuboltz.training.loop import Keeper, Training
from gpuboltz.training.plan import Plan
from gpuboltz.training.settings import Job, Settings

ModelSource: TypeAlias = Model | str | Path
MAX_DEFAULT_PICTURE = 1024  # samples


def train(
    data: Any = "mnist",
    *,
    out: str | Path | None = None,
    valid: Any = None,
    init: ModelSource | None = None,
    reading: Reading | None = None,
    backend: str | Backend = "auto",
    ranks: Ranks | None = None,
    stop: Stop | None = None,
    **options: Any,
) -> Model:
    """Train a model. ``options`` are those of ``gpuboltz train``, such as ``hidden=500, k=15``.

    With ``out``, it keeps a run folder there, resumes it if it is unfinished, and raises ``Unfinished``
    once it has saved after a signal or ``max_time``. Without, it writes nothing.
    """
    job, settings = Job.taken_from(options), Settings.only(options)
    if out is None and job != Job():
        raise GpuboltzError("checkpoints, previews, snapshots and max_time need a run folder: give out")
    with ExitStack() as stack:
        if out is not None and stop is None:
            stop = stack.enter_context(Stop().listening())
        engine = open_engine(backend, ranks)
        start = None if init is None else _model(init)
        rows = _read(data, reading, start)
        held_out = None if valid is None else _read(valid, reading, rows.schema, "valid")
        plan = Plan.make(rows, held_out, start, settings)
        plan.require_memory(engine)
        if out is not None and stop is not None:
            files = [path for path in (data, valid) if not (isinstance(path, str) and path == "mnist")]
            return run_in_folder(engine, plan, Path(out), job, stop, [*files, init])
    plan.announce()
    training = Training(engine, plan, Keeper())
    return published(training.run(), training)


def sample(
    model: ModelSource = "run",
    n: int | None = None,
    *,
    given: Any = None,
    mask: Any = None,
    start: Any = None,
    reading: Reading | None = None,
    backend: str | Backend = "auto",
    ranks: Ranks | None = None,
    **options: Any,
) -> np.ndarray:
    """Samples in the data's own values, (n, columns). ``options`` are those of ``gpuboltz sample``.

    ``given`` holds rows whose NaNs, or whose places where ``mask`` is 0, are to be drawn.
    Chains start from noise, or from the rows of ``start``.
    """
    request = _Request(_model(model), Sampling.only({"n": n, **options}), given, mask, start, reading)
    request.refuse_unless_drawn()
    engine, schema, parts, done = open_engine(backend, ranks), request.schema, [], 0
    engine.require_memory(request.model.widths[:1], copies=0, rows=request.count)
    for states, means in request.draw(engine):
        values = means if request.sampling.probabilities else states
        parts.append(request.given.restore(schema, values, done) if request.given else schema.decode(values))
        done += len(values)
    return np.concatenate(parts)


def write_samples(
    model: ModelSource = "run",
    out: str | Path | None = None,
    *,
    given: Any = None,
    mask: Any = None,
    start: Any = None,
    reading: Reading | None = None,
    backend: str | Backend = "auto",
    ranks: Ranks | None = None,
    **options: Any,
) -> list[Path]:
    """As ``sample``, but streamed to a file in the format of its extension. Returns what it wrote.

    Without ``out``, that is "samples" in the form that the training data had, and a picture.
    """
    request = _Request(_model(model), Sampling.only(options), given, mask, start, reading)
    schema, wanted = request.schema, request.sampling.probabilities
    suffixes = {schema.default_suffix, *([".png"] if request.count <= MAX_DEFAULT_PICTURE else [])}
    paths = [Path(f"samples{suffix}") for suffix in sorted(suffixes)] if out is None else [Path(out)]
    refuse_to_replace(paths, [model, given, mask, start])
    for path in paths:
        if path.name == trained_on(request.model) and path.is_file():
            raise GpuboltzError(
                f"{path} has the training file's name, and would be lost: choose another --out"
            )
    engine = open_engine(backend, ranks)
    with ExitStack() as stack:
        mine = paths if engine.ranks.leads else []
        writers = [
            stack.enter_context(datasets.open_writer(p, schema, request.count, request.given)) for p in mine
        ]
        if not all(writer.is_picture for writer in writers):
            request.refuse_unless_drawn()
        for states, means in request.draw(engine):
            for writer in writers:
                writer.write(means if wanted else states, None if wanted is False else means)
    return paths


def evaluate(
    model: ModelSource = "run",
    data: Any = None,
    *,
    report: str | Path | None = None,
    reading: Reading | None = None,
    backend: str | Backend = "auto",
    ranks: Ranks | None = None,
    **options: Any,
) -> Evaluation:
    """log Z and the log-likelihood of ``data``, by default the test set for a model of MNIST.

    "mnist" means that test set. ``options`` are those of ``gpuboltz evaluate``, and ``report`` names a
    picture of samples against data.
    """
    scoring, model = Scoring.only(options), _model(model)
    if report is not None:
        require_suffix(report, ".png", ".pdf", ".svg")
    if data is None:
        if model.widths[0] != math.prod(MNIST_SHAPE) or trained_on(model) not in (None, "mnist"):
            raise GpuboltzError("the model was not trained on the bundled MNIST: give its rows as --data")
        data = "mnist"
    on_mnist = isinstance(data, str) and data == "mnist"
    engine, rows = open_engine(backend, ranks), _read(data, reading, model, "test")
    result = likelihood.evaluate(engine, model, rows, scoring)
    if report is not None:
        from gpuboltz.report import save_report

        # Only training rows can show copying, and for MNIST they are at hand.
        save_report(Path(report), engine, model, _read(data, reading, model) if on_mnist else rows, scoring)
    return result


def transform(
    model: ModelSource,
    data: Any,
    layer: int | None = None,
    *,
    reading: Reading | None = None,
    backend: str | Backend = "auto",
) -> np.ndarray:
    """The mean-field activity of a hidden layer, by default the top one: float32 (rows, its width)."""
    count, parts = features(model, data, layer, reading, backend)
    first, done = next(parts), 0
    if len(first) == count:
        return first
    means = np.empty((count, first.shape[1]), np.float32)  # joining the parts would need the memory twice
    for part in itertools.chain([first], parts):
        means[done : done + len(part)] = part
        done += len(part)
    return means


def features(
    model: ModelSource, data: Any, layer: int | None, reading: Reading | None, backend: str | Backend
) -> tuple[int, Iterator[np.ndarray]]:
    """The number of rows, and ``transform`` of them a chunk at a time."""
    model = _model(model)
    index = _hidden_layer(model, len(model.weights) if layer is None else layer)
    rows = _read(data, reading, model)
    return len(rows), (posterior.means(index) for posterior in _posteriors(model, rows, backend))


def free_energy(
    model: ModelSource, data: Any, *, reading: Reading | None = None, backend: str | Backend = "auto"
) -> np.ndarray:
    """F per row, where log p(row) = -F - log Z. For a DBM it is the mean-field F, and gives a lower bound."""
    model = _model(model)
    rows = _read(data, reading, model)
    energies = np.concatenate([posterior.free_energy() for posterior in _posteriors(model, rows, backend)])
    return energies + model.log_z_shift - rows.schema.log_jacobian


def filters(model: ModelSource = "run", layer: int = 1) -> np.ndarray:
    """A hidden layer's units projected onto the visible layer: (its width, visible width)."""
    model = _model(model)
    return projected_filters(model, _hidden_layer(model, layer))


def open_engine(backend: str | Backend, ranks: Ranks | None = None) -> Engine:
    ranks = ranks or Ranks()
    engine = Engine(open_backend(backend, ranks.local_rank), ranks)
    if len(set(ranks.gather(engine.backend.name))) > 1:
        raise GpuboltzError("the ranks found different backends; name one with --backend")
    shared = f", {ranks.size} ranks" if ranks.size > 1 else ""
    log.info("backend: %s (%s%s)", engine.backend.name, engine.backend.device, shared)
    return engine


def _read(source: Any, reading: Reading | None, like: Model | Schema | None, split: str = "train") -> Dataset:
    rows = datasets.load(source, reading, Schema.of(like) if isinstance(like, Model) else like, split)
    log.info("%s", rows.describe())
    return rows


def _hidden_layer(model: Model, layer: int) -> int:
    return checked("layer", layer, int, 1, len(model.weights))


def _posteriors(model: Model, rows: Dataset, backend: str | Backend) -> Iterator[Posterior]:
    engine = open_engine(backend)
    engine.require_memory(model.widths, copies=4, rows=1)
    machine = engine.backend.load(model.binary())
    parts = (rows.rows(chunk.start, chunk.stop) for chunk in chunks(len(rows), sum(model.widths)))
    return (Posterior(engine.backend, machine, part) for part in parts)


class _Request:
    """What ``sample`` and ``write_samples`` are asked for, checked before any work."""

    def __init__(
        self, model: Model, sampling: Sampling, given: Any, mask: Any, start: Any, reading: Reading | None
    ) -> None:
        self.model, self.sampling, self.schema = model, sampling, Schema.of(model)
        self.count = sampling.n or 64
        self.given: Given | None = None
        self.start: Start | None = None
        if given is not None and start is not None:
            raise GpuboltzError("give either --given or --start, not both")
        if given is None and mask is not None:
            raise GpuboltzError("--mask marks the known values of --given, which is missing")
        if sampling.rungs and sampling.method != "pt":
            raise GpuboltzError("--rungs is for --method pt")
        if given is not None:
            self.given = datasets.load_given(given, self.schema, reading, mask)
            self.count, self.start = len(self.given), Start(self.given.values, self.given.known)
            if sampling.n not in (None, self.count):
                raise GpuboltzError(
                    f"--given makes one sample for each of its {self.count} rows: leave out -n"
                )
        if start is not None:
            rows = _read(start, reading, self.schema)
            self.start = Start(Observed(rows).take(rows.spread(self.count)))

    def refuse_unless_drawn(self) -> None:
        if self.sampling.probabilities and self.schema.kind == "categorical":
            raise GpuboltzError("the probabilities of categorical units can go to a picture only")

    def draw(self, engine: Engine) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        sampling, seed = self.sampling, self.sampling.seed
        seed = engine.ranks.broadcast(secrets.randbelow(10**9)) if seed is None else seed
        rungs = (sampling.rungs or default_rungs(self.model)) if sampling.method == "pt" else 1
        log.info("drawing %d samples after %d sweeps, with --seed %d", self.count, sampling.steps, seed)
        return draw(engine, self.model, self.count, sampling.steps, seed, rungs, self.start)
