"""Time gpuboltz beside its peers, on the same rows, weights, threads and card."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import click

from benchmarks import inputs, workers
from benchmarks.report import Results, Row, hardware, markdown, save_chart
from benchmarks.workers import Worker
from benchmarks.workloads import WORKLOADS, Workload
from gpuboltz import GpuboltzError

BACKENDS = {"cpu": ["numba", "one thread", "numpy"], "cuda": ["cuda"]}
PEERS = {"cpu": ["rbms", "scikit-learn", "pytorch"], "cuda": ["rbms", "pytorch"]}
HEAVY_REPEATS = 3


@click.command(context_settings={"show_default": True, "max_content_width": 110})
@click.argument("names", metavar="[WORKLOAD]...", nargs=-1, type=click.Choice([*WORKLOADS, "sample"]))
@click.option("--device", type=click.Choice(list(BACKENDS)), default="cpu")
@click.option("--repeats", type=click.IntRange(1), default=5, help="Rounds; 3 at most for a CPU's slowest.")
@click.option("--threads", type=click.IntRange(1), default=workers.available_threads())
@click.option("--genomes", type=click.Path(exists=True), help="805 binary columns, in place of a stand-in.")
@click.option("--wheels", type=click.Path(exists=True), help="Install missing peers from this folder first.")
@click.option("--models", type=Path, help="Keep the rows and trained models here, and reuse them.")
@click.option("--json", "json_path", type=Path, help="Write every timing to this file.")
@click.option("--chart", type=Path, help="Draw the ratios to this .png or .svg file.")
def main(
    names: tuple[str, ...],
    device: str,
    repeats: int,
    threads: int,
    genomes: str | None,
    wheels: str | None,
    models: Path | None,
    json_path: Path | None,
    chart: Path | None,
) -> None:
    """Time gpuboltz beside rbms, scikit-learn and tuned PyTorch, and print a Markdown report.

    The workloads are cd15, cd1, genomes, wide, sample (sample-64 and sample-10000), ais, dbm and
    sklearn-fit. See also `python -m benchmarks.overheads` and `python -m benchmarks.corners`.
    """
    chosen = [w for w in WORKLOADS.values() if not names or {w.name, w.name.split("-")[0]} & set(names)]
    chosen = [w for w in chosen if device == "cpu" or w.task != "fit"]
    workers.set_threads(threads)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder, notes = models or scratch, _install(wheels) if wheels else []
        card, rate, library = _set_up(chosen, device, folder, genomes)
        floor = (
            f"the plain algorithm's dense products at {rate / 1e9:,.0f} GFLOP/s, the best of {library} here"
        )
        results = Results(card + hardware(threads), BACKENDS[device][0], floor, notes=notes)
        if genomes is None and WORKLOADS["genomes"] in chosen:
            results.notes.append("genomes ran on generated rows of the same shape; --genomes gives real ones")
        team = _start(stack, device, results)
        for workload in chosen:
            for weights in workload.weights:
                case = inputs.Case(workload.sliced(device), weights, folder)
                row = Row(workload.name, weights, workload.size, case.workload.size, workload.flop / rate)
                slow = workload.heavy and device == "cpu"
                rounds = min(repeats, HEAVY_REPEATS) if slow else repeats
                times = _race(team, case, rounds, not slow, results.notes)
                scale = workload.flop / case.workload.flop
                row.seconds = {name: [scale * t for t in each] for name, each in times.items()}
                results.rows.append(row)
                _progress(row)
                results.contenders |= {name: team[name].call(workers.describe) for name in times}
                if json_path:  # after each row, so that a time limit loses only the rest
                    json_path.parent.mkdir(parents=True, exist_ok=True)
                    json_path.write_text(json.dumps(asdict(results), indent=1))
    click.echo(markdown(results))
    if chart:
        save_chart(results, chart)
    if not all(results.backend in row.seconds for row in results.rows):
        raise click.ClickException(f"the {results.backend} backend did not run every workload")


def _install(wheels: str) -> list[str]:
    """One at a time, so that one missing wheel costs one peer. A PyTorch that is there already stays."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--find-links", wheels]
    peers = ["torch", "rbms", "scikit-learn"]
    failed = [peer for peer in peers if subprocess.run([*pip, peer], stdout=sys.stderr).returncode]
    return [f"{peer} could not be installed from the wheels" for peer in failed]


def _set_up(chosen: list[Workload], device: str, folder: Path, genomes: str | None) -> tuple[str, float, str]:
    """Make the inputs, name the card and measure the floor, in a process that is gone before any timing."""
    folder.mkdir(parents=True, exist_ok=True)
    with Worker() as worker:
        try:
            worker.call(workers.become, BACKENDS[device][0], device)
            for workload in chosen:
                click.echo(f"preparing {workload.name}", err=True)
                worker.call(inputs.prepare, workload, folder, genomes)
        except GpuboltzError as error:
            raise click.ClickException(str(error)) from None
        card = f"{worker.call(workers.describe).partition(' on ')[2]}; " if device == "cuda" else ""
        return card, *worker.call(workers.product_rate, device)


def _start(stack: ExitStack, device: str, results: Results) -> dict[str, Worker]:
    team = {}
    for name in BACKENDS[device] + PEERS[device]:
        worker = stack.enter_context(Worker())
        try:
            worker.call(workers.become, name, device)
            team[name] = worker
        except Exception as error:
            results.notes.append(f"{name} was skipped: {_reason(error)}")
    return team


def _race(
    team: dict[str, Worker], case: inputs.Case, rounds: int, warm_up: bool, notes: list[str]
) -> dict[str, list[float]]:
    """Everyone runs once a round, so that a noisy moment hits all alike. One who fails drops out."""
    times: dict[str, list[float]] = {name: [] for name in team}
    for number in range(rounds):
        for name in list(times):
            try:
                if number or team[name].call(workers.take_up, case, warm_up):
                    times[name].append(team[name].call(workers.seconds))
                    continue
            except Exception as error:
                notes.append(f"{name} failed on {case.workload.name}: {_reason(error)}")
            del times[name]
    return times


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(os.linesep)[0]}"


def _progress(row: Row) -> None:
    medians = ", ".join(f"{name} {row.median(name):.3g} s" for name in row.seconds)
    click.echo(f"{row.workload}, {row.weights}: {medians}", err=True)


if __name__ == "__main__":
    main()
