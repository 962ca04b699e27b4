"""Parallel tempering: hot chains cross between modes and hand their states down to beta = 1."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.protocol import Backend, Clock, Machine, Matrix, Noise, States, Stream


class Ladders:
    """A ladder of ``rungs`` rows for each chain. Its first row is at beta = 1 and its last at 0."""

    def __init__(self, backend: Backend, machine: Machine, chains: range, rungs: int) -> None:
        self._backend, self._machine, self.rungs = backend, machine, rungs
        self._first_row, rows = chains.start * rungs, len(chains) * rungs
        betas, rung = np.linspace(1, 0, rungs, dtype=np.float32), np.arange(rungs)
        partners = [np.clip(((rung - parity) ^ 1) + parity, 0, rungs - 1) for parity in (0, 1)]
        self._beta = backend.upload(np.tile(betas, len(chains)))
        self._partner_beta = [backend.upload(np.tile(betas[p], len(chains))) for p in partners]
        self._own, self._other = (backend.upload(np.zeros(rows)) for _ in range(2))
        self._accepted = backend.upload(np.zeros(rows, np.int32))

    def advance(self, rows: States, sweeps: int, clock: Clock, clamp: Matrix | None = None) -> None:
        """Sweep every rung, then offer each pair of neighbours one swap."""
        backend, machine = self._backend, self._machine
        backend.gibbs(machine, rows, sweeps, Noise(clock, Stream.GIBBS, self._first_row), self._beta, clamp)
        for parity, stream in enumerate((Stream.EXCHANGE_EVEN, Stream.EXCHANGE_ODD)):
            backend.free_energy(machine, rows, self._own, self._beta)
            backend.free_energy(machine, rows, self._other, self._partner_beta[parity])
            noise = Noise(clock, stream, self._first_row)
            backend.exchange(rows, self._own, self._other, self.rungs, parity, self._accepted, noise)

    def copy_cold(self, rows: States, out: States) -> None:
        for source, target in zip(rows[::2], out[::2], strict=True):
            self._backend.copy(source, target, every=self.rungs)

    def swaps(self) -> np.ndarray:
        """The swaps accepted so far between each rung and the next, (rungs - 1,)."""
        return self._backend.download(self._accepted).reshape(-1, self.rungs).sum(axis=0)[:-1]


def describe_swaps(rates: np.ndarray) -> str:
    advice = "; states hardly pass the lowest, so raise --rungs" if rates.min() < 0.02 else ""
    return f"swap rates from beta 1 to 0: {' '.join(f'{rate:.2f}' for rate in rates)}{advice}"
