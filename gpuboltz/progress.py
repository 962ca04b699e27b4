"""A progress bar on a terminal. A log gets plain lines from the ``gpuboltz`` logger and no bar."""

from __future__ import annotations

import logging

from tqdm import tqdm

log = logging.getLogger("gpuboltz")


def progress_bar(label: str, total: int, unit: str, done: int = 0, shown: bool = True) -> tqdm:
    hidden = None if shown and log.isEnabledFor(logging.INFO) else True  # None: unless on a terminal
    return tqdm(
        desc=label, total=total, initial=done, unit=f" {unit}", leave=False, disable=hidden, delay=0.5
    )
