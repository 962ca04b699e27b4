"""What the kernels should draw, bit for bit, worked out in NumPy from the same Philox stream."""

from __future__ import annotations

import numpy as np

from gpuboltz.backends.protocol import EVEN, ODD, Noise
from gpuboltz.model import Model
from gpuboltz.units import Bernoulli, Gaussian, Units

# A draw whose uniform lies this close to its threshold may go either way on a card.
BAND = 2.0**-15


def philox(counter: list[np.ndarray | int], key: int) -> np.ndarray:
    """Philox4x32-10 over four words that broadcast together: uint32 (..., 4)."""
    c: list[np.ndarray] = [np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter)]
    low, k0, k1 = 2**32 - 1, key % 2**32, key >> 32
    for _ in range(10):
        p0, p1 = c[0] * 0xD2511F53, c[2] * 0xCD9E8D57
        c = [p1 >> 32 ^ c[1] ^ k0, p1 & low, p0 >> 32 ^ c[3] ^ k1, p0 & low]
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return np.stack(c, axis=-1).astype(np.uint32)


def words(noise: Noise, rows: int, count: int, layer: int = 0, sweep: int = 0, roll: int = 0) -> np.ndarray:
    """uint32 (rows, count), as ``Dice`` of kernels/random.cuh numbers them."""
    upper, chains = np.divmod(noise.first_chain + np.arange(rows)[:, None], 2**32)
    reversed_upper = sum((upper >> bit & 1) << 30 - bit for bit in range(31))
    quads = roll << 31 | reversed_upper | np.arange(-(-count // 4))
    place = noise.stream << 28 | layer << 16 | sweep
    return philox([quads, chains, noise.clock.step, place], noise.clock.seed).reshape(rows, -1)[:, :count]


class Chains:
    """Block Gibbs on the rounded model. ``sure`` marks the rows that no close draw has touched."""

    def __init__(self, model: Model, states: list[np.ndarray]) -> None:
        self.model, self.states = model, list(states)
        self.weights = [w.astype(np.float16).astype(np.float64) for w in model.weights]
        self.sure = np.ones(len(states[0]), bool)

    def sweep(
        self, noise: Noise, sweep: int, beta: np.ndarray | float, clamp: np.ndarray | None = None
    ) -> None:
        x, bases = self.states, self.model.base_layers()
        for i in (i for parity in (ODD, EVEN) for i in range(parity, len(x), 2)):
            layer, base = self.model.layers[i], bases[i]
            field = layer.bias + (x[i - 1] @ self.weights[i - 1] if i else 0)
            field = field + (x[i + 1] @ self.weights[i].T if i < len(self.weights) else 0)
            units = layer.units.blend(base.units, beta)
            drawn = self._draw(units, beta * field + (1 - beta) * base.bias, noise, i, sweep)
            x[i] = drawn if i or clamp is None else np.where(clamp > 0, x[i], drawn)

    def _draw(self, units: Units, field: np.ndarray, noise: Noise, layer: int, sweep: int) -> np.ndarray:
        rows, width = field.shape
        if isinstance(units, Gaussian):
            bits = np.hstack([words(noise, rows, width, layer, sweep, roll) for roll in (0, 1)])
            return units.sample(field, bits).astype(np.float16).astype(np.float32)
        bits = words(noise, rows, units.words(width), layer, sweep).astype(np.int64)
        signed = 2**31 if units == Bernoulli() else 0  # as ``Bernoulli.sample`` reads its bits
        low, high = (
            units.sample(field, (np.clip(bits + shift, 0, 2**32 - 1) ^ signed).astype(np.uint32))
            for shift in (-int(BAND * 2**32), int(BAND * 2**32))
        )
        self.sure &= (low == high).all(axis=1)
        return low
