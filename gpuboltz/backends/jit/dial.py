"""A clock as kernels read it: from memory, so that a replayed step sees the time of the replay."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.protocol import Clock

# The entries of a dial. A kernel sets RECORD_AGAIN when the next step would launch other kernels.
SEED_LOW, SEED_HIGH, STEP, TICK, RECORD_AGAIN = range(5)


class RunningClock(Clock):
    """The clock inside ``repeat``, which shows what its dial holds."""

    dial: np.ndarray

    def __init__(self, seed: int, step: int) -> None:
        vars(self).update(seed=seed, dial=dial_of(Clock(seed, step)))

    step = property(lambda self: int(self.dial[STEP]))
    tick = property(lambda self: int(self.dial[TICK]))


def dial_of(clock: Clock) -> np.ndarray:
    if isinstance(clock, RunningClock):
        return clock.dial
    high, low = divmod(int(clock.seed), 2**32)
    return np.array([low, high, clock.step, clock.tick, 0], np.int64)
