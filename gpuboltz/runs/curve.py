"""The learning curve."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gpuboltz.atomic import replacing

PANELS = {
    "pseudo_likelihood": "pseudo-log-likelihood",
    "free_energy": "free energy",
    "log_likelihood": "log-likelihood (short estimate)",
}


def save_curve(path: Path, history: list[dict[str, Any]]) -> None:
    """Of the last stage in ``history`` that measured anything."""
    from matplotlib.figure import Figure

    stage = next(record["stage"] for record in reversed(history) if "train_free_energy" in record)
    records = [record for record in history if record["stage"] == stage]
    panels = [key for key in PANELS if {f"train_{key}", f"valid_{key}"} & records[-1].keys()]
    figure = Figure(figsize=(4.2 * len(panels), 3.2))
    figure.subplots_adjust(left=0.17 / len(panels), right=0.98, bottom=0.16, top=0.9, wspace=0.25)
    for axes, key in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for rows, label, colour in (("train", "training rows", "C0"), ("valid", "held-out rows", "C1")):
            points = [(r["epoch"], r[f"{rows}_{key}"]) for r in records if f"{rows}_{key}" in r]
            if points:
                axes.plot(*zip(*points, strict=True), ".-", color=colour, label=label)
        axes.set(title=f"{PANELS[key]}, nats", xlabel="epoch")
        axes.legend(frameon=False)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=100)
