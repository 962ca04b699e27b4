"""How far training has come."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboltz.model import Model
from gpuboltz.training.update import Learning


@dataclass
class Progress:
    """All that resuming needs."""

    learning: Learning
    step: int = 0  # updates done in this stage
    rbms: list[Model] = field(default_factory=list)  # those that pretraining has finished
    means: list[np.ndarray] = field(default_factory=list)  # of the hidden layers of those
    best: Model | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    swaps: list[int] = field(default_factory=list)  # between each pair of rungs, since the last record

    @property
    def best_record(self) -> dict[str, Any]:
        return next((record for record in reversed(self.history) if record.get("best")), {})
