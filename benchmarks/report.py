"""Results as Markdown and as a chart."""

from __future__ import annotations

import os
import platform
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.workloads import TARGETS


@dataclass
class Row:
    workload: str
    weights: str
    size: str
    timed: str  # the slice that was run; the seconds are scaled up from it
    floor: float
    seconds: dict[str, list[float]] = field(default_factory=dict)  # per contender, one per round

    def median(self, contender: str) -> float:
        return statistics.median(self.seconds[contender])

    def speed_up(self, ours: str, peer: str) -> tuple[float, float, float]:
        """The median, least and greatest ratio of two times from the same round."""
        ratios = [theirs / own for own, theirs in zip(self.seconds[ours], self.seconds[peer], strict=True)]
        return statistics.median(ratios), min(ratios), max(ratios)


@dataclass
class Results:
    hardware: str
    backend: str  # the one that the ratios are about
    floor: str
    contenders: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def hardware(threads: int) -> str:
    """The processor, what it has that matters to these loops, and anything that steers BLAS."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = [
        flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in facts.get("flags", "")
    ]
    forced = [f"{name}={os.environ[name]}" for name in ["OPENBLAS_CORETYPE"] if name in os.environ]
    return ", ".join(
        [
            facts.get("model name", platform.machine()),
            *flags,
            f"{threads} thread{'s' * (threads > 1)}",
            *forced,
        ]
    )


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def markdown(results: Results) -> str:
    ours, others = results.backend, [name for name in results.contenders if name != results.backend]
    header = ["Workload", "Weights", "Work", "Timed slice", f"{ours}, s", "Time / floor"]
    lines = [
        [row.workload, row.weights, row.size, "all" if row.timed == row.size else row.timed]
        + [f"{row.median(ours):.3g}", f"{row.median(ours) / row.floor:.2f}"]
        + [_ratio(row, ours, name) for name in others]
        for row in results.rows
        if ours in row.seconds
    ]
    verdicts = list(_verdicts(results))
    met = sum(verdict[-1] == "met" for verdict in verdicts)
    return "\n\n".join(
        [
            f"Hardware: {results.hardware}.",
            table([*header, *(f"Against {name}" for name in others)], lines),
            "A ratio is the other's time over ours: the median of interleaved rounds, and their range. "
            f"The floor is {results.floor}. A sampler that skips the units that did not flip can pass it.",
            f"{met} of {len(verdicts)} targets are met. The worse of fresh and trained weights counts.",
            table(["Workload", "Backend", "Against", "Target", "Measured", "Verdict"], verdicts),
            "\n".join(
                [f"- {name}: {text}" for name, text in results.contenders.items()]
                + [f"- {note}" for note in results.notes]
            ),
        ]
    )


def _ratio(row: Row, ours: str, peer: str) -> str:
    return "{:.2f}x ({:.2f} to {:.2f})".format(*row.speed_up(ours, peer)) if peer in row.seconds else ""


def _verdicts(results: Results) -> Iterator[list[str]]:
    for workload in dict.fromkeys(row.workload for row in results.rows):
        rows = [row for row in results.rows if row.workload == workload]
        for (ours, peer), targets in TARGETS.items():
            if workload not in targets or (ours == "cuda") != (results.backend == "cuda"):
                continue
            goal = [workload, ours, peer, f"{targets[workload]}x"]
            if not all({ours, peer} <= row.seconds.keys() for row in rows):
                yield [*goal, "", "not measured"]
                continue
            ratio = min(row.speed_up(ours, peer)[0] for row in rows)
            yield [*goal, f"{ratio:.2f}x", "met" if ratio >= targets[workload] else "missed"]


def save_chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    ours, rows = results.backend, [row for row in results.rows if results.backend in row.seconds]
    others = [name for name in results.contenders if name not in (ours, "one thread")]
    figure = Figure(figsize=(8, 1.6 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for n, (name, marker) in enumerate(zip(others, "osD^", strict=False)):
        points = [(y, *row.speed_up(ours, name)) for y, row in enumerate(rows) if name in row.seconds]
        axes.errorbar(
            [median for _, median, _, _ in points],
            [y + 0.16 * (n - (len(others) - 1) / 2) for y, *_ in points],
            xerr=[[median - low for _, median, low, _ in points], [high - m for _, m, _, high in points]],
            fmt=marker,
            markersize=5,
            label="gpuboltz on NumPy" if name == "numpy" else name,
        )
    for y in range(0, len(rows), 2):
        axes.axhspan(y - 0.5, y + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(rows)), [f"{row.workload}, {row.weights}" for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Speed-up of gpuboltz on {ours} (median and range)")
    axes.set_title(results.hardware, fontsize="medium")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
