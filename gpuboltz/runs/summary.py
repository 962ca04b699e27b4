"""The facts about a stored model that `gpuboltz info` shows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gpuboltz.runs.store import model_path, read_model, reading


def summarise(source: str | Path) -> dict[str, Any]:
    with reading(model_path(source)) as file:
        model = read_model(file)
        unfinished = "checkpoint" in file and not file["checkpoint"].attrs["finished"]
        made = model.provenance
        data, kept = made.get("data", {}), made.get("kept", {})
        score = kept.get("valid_log_likelihood")
        facts = {
            "model": str(source),
            "state": "unfinished ({stage}, {step}/{steps})".format(**made) if unfinished else "finished",
            "layers": "-".join(map(str, model.widths)),
            "units": model.units.name,
            "parameters": sum(p.size for p in model.parameters),
            "data": data.get("name"),
            "rows": data.get("rows"),
            "data hash": data.get("hash"),
            "epoch": kept.get("epoch"),
            "held-out log-likelihood": None if score is None else round(score, 3),
            **{key: made.get(key) for key in ("seconds", "backend", "device", "ranks")},
            **made.get("versions", {}),
            **{key: value for key, value in made.get("settings", {}).items() if key != "hidden"},
        }
    return {key: value for key, value in facts.items() if value is not None}
