"""A faster stand-in for scikit-learn's ``BernoulliRBM``. docs/sklearn.md lists what differs."""

from __future__ import annotations

import time
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn import neural_network
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import validate_data

from gpuboltz.backends import NAMES, open_backend
from gpuboltz.backends.protocol import EVEN, Backend, Clock, Noise, Optimiser, Rule, Stream
from gpuboltz.engine import VALUES_PER_CHUNK
from gpuboltz.model import Model
from gpuboltz.training.settings import MAX_SWEEPS


class BernoulliRBM(neural_network.BernoulliRBM):
    """``sklearn.neural_network.BernoulliRBM``, with ``fit`` on a gpuboltz backend.

    The parameters, methods and fitted attributes are the original's, plus:

    Parameters
    ----------
    k : int, default=1
        Gibbs sweeps of the persistent chains per update. 1 is the original's algorithm.

    backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
        Where ``fit`` computes; "auto" takes the first of the others that works here.
    """

    _parameter_constraints: dict = {
        **neural_network.BernoulliRBM._parameter_constraints,
        "k": [Interval(Integral, 1, MAX_SWEEPS, closed="both")],
        "backend": [StrOptions({"auto", *NAMES})],
    }

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float = 0.1,
        batch_size: int = 10,
        n_iter: int = 10,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        k: int = 1,
        backend: str = "auto",
    ) -> None:
        super().__init__(
            n_components,
            learning_rate=learning_rate,
            batch_size=batch_size,
            n_iter=n_iter,
            verbose=verbose,
            random_state=random_state,
        )
        self.k = k
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to ``X``, dense or sparse (n_samples, n_features). ``y`` is ignored."""
        self._validate_params()
        rows = validate_data(self, X, accept_sparse="csr", dtype=(np.float64, np.float32))
        rng = check_random_state(self.random_state)
        start = rng.normal(0, 0.01, (self.n_components, rows.shape[1])).astype(rows.dtype)
        seed = int.from_bytes(rng.bytes(8), "little")
        trainer = _Trainer(open_backend(self.backend), self, start, seed)
        self._n_features_out = self.n_components
        began = time.monotonic()
        for iteration in range(1, self.n_iter + 1):
            trainer.epoch(rows)
            if self.verbose:
                seconds, began = time.monotonic() - began, time.monotonic()
                self._adopt(trainer)
                score = f"pseudo-likelihood = {self.score_samples(X).mean():.2f}"
                print(f"[{type(self).__name__}] Iteration {iteration}, {score}, time = {seconds:.2f}s")
        self._adopt(trainer)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One update with all of ``X`` as its batch, which is too little work to move to a backend."""
        super().partial_fit(X, y)
        return self

    def _fit(self, v_pos: Any, rng: np.random.RandomState) -> None:
        """The step of ``partial_fit``. The original's makes the last of the k sweeps."""
        for _ in range(self.k - 1):
            hidden = self._sample_hiddens(self._sample_visibles(self.h_samples_, rng), rng)
            self.h_samples_: np.ndarray = hidden.astype(self.h_samples_.dtype)
        super()._fit(v_pos, rng)

    def _adopt(self, trainer: _Trainer) -> None:
        self.components_, self.intercept_hidden_, self.intercept_visible_, self.h_samples_ = trainer.fitted()


class _Trainer:
    """The original's updates: batches in order, no centring, and chains that persist as hidden states.

    A backend's chains persist as layer 0, so here that is the hidden layer and the data is layer 1.
    """

    def __init__(self, backend: Backend, estimator: BernoulliRBM, start: np.ndarray, seed: int) -> None:
        self._backend, self._start, self._seed, self._step = backend, start, seed, 0
        self._batch_size, self._k = int(estimator.batch_size), int(estimator.k)
        self._rate = float(estimator.learning_rate)
        zeros = [np.zeros(width, np.float32) for width in start.shape]
        self._machine = backend.load(Model.from_arrays([start], zeros))
        self._offsets = [backend.upload(zero.copy()) for zero in zeros]
        self._chains = backend.states(self._machine, self._batch_size)
        self._negative = [backend.zeros(self._batch_size, len(start)), self._chains[1]]

    def epoch(self, X: Any) -> None:
        """In blocks, so that sparse or float64 rows are never converted all at once."""
        size, whole = self._batch_size, X.shape[0] - X.shape[0] % self._batch_size
        block = size * max(1, VALUES_PER_CHUNK // (size * X.shape[1]))
        for first in range(0, whole, block):
            self._learn(X[first : min(first + block, whole)], size)
        if whole < X.shape[0]:
            self._learn(X[whole:], X.shape[0] - whole)

    def fitted(self) -> list[np.ndarray]:
        """The weights, the hidden and visible biases and the chains, in the dtype of the data."""
        backend, start = self._backend, self._start
        weights, *biases = backend.unload(self._machine).parameters
        weights = weights + (start - start.astype(np.float32))  # the digits that float32 could not hold
        rest = [*biases, backend.values(self._chains[0])]
        return [np.asfortranarray(weights), *(x.astype(start.dtype) for x in rest)]

    def _learn(self, rows: Any, size: int) -> None:
        backend, machine, count = self._backend, self._machine, rows.shape[0] // size
        rows = rows.astype(np.float32).toarray() if scipy.sparse.issparse(rows) else rows
        data = backend.upload(np.require(rows, np.float32, ["C", "W", "E"]))
        order = backend.upload(np.arange(count * size, dtype=np.int32).reshape(count, size))
        schedule = backend.upload(np.tile(np.array([self._rate, 0], np.float32), (count, 1)))
        positive = backend.states(machine, size)
        # The original divides both phases by the batch's rows, though a short batch faces all the chains.
        optimiser = Optimiser(Rule(batch_size=size, chains=size), self._offsets, [], [])

        def update(clock: Clock) -> None:
            backend.gather(data, order, positive[1], "grey", Noise(clock, Stream.BATCH))
            backend.average(machine, positive, EVEN)
            backend.gibbs(machine, self._chains, self._k, Noise(clock, Stream.GIBBS))
            backend.average(machine, self._negative, EVEN)
            backend.update(machine, optimiser, positive, self._negative, schedule, clock)

        backend.repeat(update, self._seed, range(self._step, self._step + count))
        self._step += count
