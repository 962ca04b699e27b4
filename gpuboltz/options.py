"""Declaring and checking options. The CLI, TOML files and the Python API all take them from here."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Self

from gpuboltz.errors import GpuboltzError

MAX_LAYERS = 100
MAX_SEED = 2**63 - 1


def option(default: Any, kind: Any, text: str, low: float = 0, high: float = math.inf) -> Any:
    """``kind`` is int, float, bool, tuple (of layer widths) or a list of the allowed words."""
    return field(default=default, metadata={"kind": kind, "help": text, "low": low, "high": high})


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Options:
    """A dataclass whose fields are all ``option``s, and are checked when it is made."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, rules = getattr(self, spec.name), spec.metadata
            if value is not None or spec.default is not None:
                value = checked(spec.name, value, rules["kind"], rules["low"], rules["high"])
                object.__setattr__(self, spec.name, value)

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Removes its own entries from ``options``. None stands for the default."""
        mine = {spec.name: options.pop(spec.name, None) for spec in fields(cls)}
        return cls(**{name: value for name, value in mine.items() if value is not None})

    @classmethod
    def only(cls, options: dict[str, Any]) -> Self:
        """As ``taken_from``, and nothing may be left."""
        taken = cls.taken_from(options)
        if options:
            raise GpuboltzError(f"unknown setting {next(iter(options))!r}")
        return taken


def checked(name: str, value: Any, kind: Any, low: float = 0, high: float = math.inf) -> Any:
    """``value`` as its ``kind``, or an error that names the option."""
    if kind is tuple:
        return _widths(name, value)
    if isinstance(kind, list):
        valid, wanted = isinstance(value, str) and value in kind, f"one of {', '.join(kind)}"
    elif kind is bool:
        valid, wanted = isinstance(value, bool), "true or false"
    else:
        number = isinstance(value, numbers.Integral if kind is int else numbers.Real)
        valid = number and not isinstance(value, bool) and low <= value <= high and abs(value) < 1e300
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        wanted = f"{'a whole' if kind is int else 'a'} number {limits}"
    if not valid:
        raise GpuboltzError(f"{flag(name)} must be {wanted}, not {value!r}")
    return value if isinstance(kind, list) else kind(value)


def _widths(name: str, value: Any) -> tuple[int, ...]:
    parts = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    words = [str(part).strip() for part in parts]
    widths = tuple(int(word) if word.isdecimal() and len(word) < 19 else 0 for word in words)
    if not 0 < len(widths) <= MAX_LAYERS or not all(widths):
        raise GpuboltzError(
            f"{flag(name)} must be 1 to {MAX_LAYERS} positive widths, such as 500 or 500,1000, not {value!r}"
        )
    return widths


@dataclass(frozen=True)
class Sampling(Options):
    n: int | None = option(None, int, "How many samples.  [default: 64, or one per --given row]", 1, 10**9)
    steps: int = option(5000, int, "Gibbs sweeps of burn-in for each sample.", 1, 10**9)
    method: str = option("gibbs", ["gibbs", "pt"], "Plain Gibbs sampling, or parallel tempering.")
    rungs: int | None = option(None, int, "Temperatures under --method pt.  [default: by size]", 2, 1000)
    probabilities: bool | None = option(
        None, bool, "Give the units' means, not their drawn states.  [default: in pictures only]"
    )
    seed: int | None = option(None, int, "Seed of all random numbers.  [default: a new one]", 0, MAX_SEED)


@dataclass(frozen=True)
class Scoring(Options):
    method: str = option("auto", ["auto", "exact", "ais"], "How to find log Z; auto is exact when it can be.")
    chains: int = option(256, int, "AIS chains.", 2, 10**6)
    temperatures: int = option(20_000, int, "Steps of each anneal.", 1, 10**8)
    raise_rows: int = option(100, int, "Rows for the reverse anneal of an RBM; 0 skips it.", 0, 10**6)
    binarise: str = option("draw", ["draw", "threshold"], "Draw grey levels once, or cut them at 0.5.")
    seed: int = option(0, int, "Seed of all random numbers.", 0, MAX_SEED)
