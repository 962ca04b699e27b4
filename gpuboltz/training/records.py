"""Lines for the log, from the records that go to metrics.jsonl."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboltz.tempering import describe_swaps

MEASURES = {"pseudo_likelihood": ".2f", "free_energy": ".2f", "mean_field_residual": ".1e"}


def described(record: dict[str, Any], epochs: int) -> str:
    parts = [f"{record['stage']} epoch {record['epoch']}/{epochs}", f"{record['seconds']:.1f} s"]
    for key, form in MEASURES.items():
        if f"train_{key}" in record:
            held_out = f" (held out {record[f'valid_{key}']:{form}})" if f"valid_{key}" in record else ""
            parts.append(f"{key.replace('_', ' ')} {record[f'train_{key}']:{form}}{held_out}")
    if "valid_log_likelihood" in record:
        parts.append(f"held-out log-likelihood {record['valid_log_likelihood']:.2f}")
    if "swap_rates" in record:
        parts.append(describe_swaps(np.array(record["swap_rates"])))
    return ", ".join(parts)
