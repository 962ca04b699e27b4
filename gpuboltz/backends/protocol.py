"""The operations that every algorithm is written over.

A backend owns two kinds of memory. An ``Array`` is a dense array of any dtype. A ``Matrix`` holds one
layer's states or means, a row per chain, in whatever layout and precision suit the backend. ``States``
is one ``Matrix`` per layer. Operations work in place and may run asynchronously until a download.

Even layers are independent given the odd ones, and the reverse. The state of a chain is its even
layers: every sweep starts by drawing the odd ones afresh.

At inverse temperature beta, a layer's field is

    beta * (bias + input from its neighbours) + (1 - beta) * base bias,

and its units are ``units.blend(base units, beta)``, where the base is ``model.base_layers()``.
A ``beta`` argument is a float32 ``Array`` with one value per row, or None for 1.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from gpuboltz.model import Model

Array: TypeAlias = Any
Matrix: TypeAlias = Any
States: TypeAlias = list[Matrix]
Binarisation: TypeAlias = Literal["draw", "threshold", "grey"]

EVEN, ODD = 0, 1
ADAM_POWER_DECAY = 0.999
ADAM_EPSILON = 1e-8


class Stream(IntEnum):
    """Two operations that draw at the same seed and step must name different streams."""

    BATCH = 0
    GIBBS = 1
    START = 2
    ANNEAL = 3
    EXCHANGE_EVEN = 4
    EXCHANGE_ODD = 5


@dataclass(frozen=True)
class Clock:
    """Where a run stands. Inside ``repeat`` it may live on the device, so algorithms only pass it on."""

    seed: int  # below 2^64
    step: int = 0  # below 2^32
    tick: int = 0  # steps since ``repeat`` began: the row to read from a per-step table


@dataclass(frozen=True)
class Noise:
    """Keys the random numbers of one operation.

    Row r draws as chain ``first_chain + r``, whatever rows stand beside it. So chains can be split
    over calls, threads or ranks without changing any draw.
    """

    clock: Clock
    stream: Stream
    first_chain: int = 0


@dataclass(eq=False)
class Machine:
    """A model as a backend holds it. Backends subclass it to keep their rounded copies."""

    model: Model  # for shapes, unit types and the base; the current values are ``parameters``
    parameters: list[Array]  # float32, in the order of ``Model.parameters``


@dataclass(frozen=True)
class Rule:
    """How statistics become a step. ``Backend.update`` gives the formulas."""

    batch_size: int  # rows in the positive phase, over all ranks
    chains: int  # rows in the negative phase, over all ranks
    adam: bool = False
    l1: float = 0.0
    l2: float = 0.0
    sparsity_target: float = 0.0
    sparsity_cost: float = 0.0
    offset_rate: float = 0.0
    learn_biases: bool = True


@dataclass(eq=False)
class Optimiser:
    """What one update remembers for the next. All are float32 ``Array``s."""

    rule: Rule
    offsets: list[Array]  # per layer; zeros when there is no centring
    velocity: list[Array]  # per parameter; empty for SGD whose momentum is always 0
    power: list[Array]  # per parameter; empty unless Adam


class Backend(ABC):
    name: ClassVar[str]

    @property
    @abstractmethod
    def device(self) -> str:
        """The hardware in use, in words."""

    @abstractmethod
    def free_memory(self) -> int:
        """The bytes that can still be allocated where this backend computes."""

    @abstractmethod
    def upload(self, values: np.ndarray) -> Array:
        """``values`` as an ``Array`` of the same dtype and shape. It may share their memory."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """A copy on the host."""

    @abstractmethod
    def matrix(self, values: np.ndarray) -> Matrix:
        """A new ``Matrix`` that holds ``values``, (rows, width)."""

    @abstractmethod
    def values(self, matrix: Matrix) -> np.ndarray:
        """A float32 copy of a ``Matrix`` on the host, (rows, width)."""

    def zeros(self, rows: int, width: int) -> Matrix:
        return self.matrix(np.zeros((rows, width), np.float32))

    def states(self, machine: Machine, rows: int) -> States:
        """Zeros for every layer."""
        return [self.zeros(rows, width) for width in machine.model.widths]

    @abstractmethod
    def load(self, model: Model) -> Machine:
        """A private copy of a model that has no spins."""

    def unload(self, machine: Machine) -> Model:
        return machine.model.with_parameters([self.download(p) for p in machine.parameters])

    @abstractmethod
    def repeat(self, body: Callable[[Clock], None], seed: int, steps: range) -> None:
        """Run ``body`` once per step. It may be recorded once and replayed, so it must make the same
        calls each time, of the operations below except ``anneal``, and neither allocate nor download.
        An ``update`` comes last.
        """

    @abstractmethod
    def gather(self, data: Array, order: Array, out: Matrix, how: Binarisation, noise: Noise) -> None:
        """``out[r] = data[order[tick, r]]``, drawn as a probability, thresholded above 1/2 or left grey.

        ``data`` is float32, or uint8 in units of 1/255. ``order`` is int32 (ticks, rows).
        """

    @abstractmethod
    def copy(self, source: Matrix, out: Matrix, every: int = 1) -> None:
        """``out[r] = source[(r * every) % len(source)]``."""

    @abstractmethod
    def gibbs(
        self,
        machine: Machine,
        chains: States,
        sweeps: int,
        noise: Noise,
        beta: Array | None = None,
        clamp: Matrix | None = None,
    ) -> None:
        """``sweeps`` (below 2^16) times, draw the odd layers and then the even ones.

        Chains may start from means. Visible entries keep their value where ``clamp`` is 1; it covers
        whole categorical sites. A backend may sample from weights rounded to 16 bits.
        """

    @abstractmethod
    def average(self, machine: Machine, states: States, parity: int) -> None:
        """Replace the layers of this parity by their means given the others."""

    @abstractmethod
    def relax(self, machine: Machine, states: States, passes: int) -> None:
        """Mean field for the hidden layers, given layer 0.

        First an upward pass, in which each layer sees only the one below, with that input doubled
        for all but the top layer. Then ``passes`` times, the even hidden layers and then the odd ones
        take their means. For an RBM the upward pass is exact, and ``passes`` is ignored.
        """

    @abstractmethod
    def free_energy(
        self, machine: Machine, states: States, out: Array, beta: Array | None = None, summed: int = ODD
    ) -> None:
        """``out[r]`` = -log of exp(-E) summed over the layers of parity ``summed``, which are not read.

        ``out`` is float64 (rows,). This is the float32 model's, however the sampler rounds it.
        """

    @abstractmethod
    def anneal(
        self, machine: Machine, chains: States, betas: Array, steps: range, log_weights: Array, noise: Noise
    ) -> None:
        """For each t in ``steps``: add F(betas[t]) - F(betas[t + 1]) to ``log_weights``, then sweep
        once at ``betas[t + 1]``. F is ``free_energy``; ``betas`` is float32 and may rise or fall.

        Draws are keyed by t in place of the clock's step. A backend that rounds the model takes an
        importance step at either end, so the float64 weights are always those of the float32 model.
        """

    @abstractmethod
    def exchange(
        self,
        chains: States,
        own: Array,
        other: Array,
        rungs: int,
        parity: int,
        accepted: Array,
        noise: Noise,
    ) -> None:
        """Metropolis swaps of the even layers between neighbouring temperatures.

        Row r stands on rung ``r % rungs``. Where that has this parity and is not the last, rows r and
        r + 1 swap with probability exp(own[r] + own[r + 1] - other[r] - other[r + 1]), drawn as chain r,
        and ``accepted[r]`` (int32) grows by one. ``own`` and ``other`` are float64 free energies at the
        row's own beta and at its partner's.
        """

    @abstractmethod
    def update(
        self,
        machine: Machine,
        optimiser: Optimiser,
        positive: States,
        negative: States,
        schedule: Array,
        clock: Clock,
        reduce: Callable[[Array], None] | None = None,
    ) -> None:
        """One step up the likelihood, with ``rate, momentum = schedule[tick]`` (float32 (ticks, 2)).

        Write <.> for the positive phase's sum / batch_size minus the negative phase's sum / chains,
        m_i for layer i's positive mean, and o_i for its offset. The gradients are

            weights    <(x_i - o_i)(x_i+1 - o_i+1)^T> - l2 W - l1 sign(W)
            biases     <x_i>, and for hidden layers + sparsity_cost (sparsity_target - m_i)
            precision  -<x_0^2> / 2

        A gradient g becomes a step d:

            SGD   velocity = momentum velocity + g;  d = rate velocity  (d = rate g with no velocity)
            Adam  velocity = momentum velocity + (1 - momentum) g;  power likewise with g^2 and
                  ADAM_POWER_DECAY;  d = rate velocity / (sqrt(power) + ADAM_EPSILON).
                  The schedule's rate already holds Adam's bias correction.

        Then W += dW, and bias_i += d - dW_i o_i+1 - o_i-1 dW_i-1, which takes the step out of centred
        coordinates. Without ``learn_biases`` that d is 0, but the two corrections still apply.
        The precision is multiplied by exp(d) and kept in PRECISION_RANGE.
        Last, each hidden offset moves: o_i += offset_rate (m_i - o_i).

        ``reduce`` sums a flat float32 ``Array`` over all ranks, in place; it is called once, on the
        statistics. Parameters that stop being finite stay so, and never crash an operation.
        """
