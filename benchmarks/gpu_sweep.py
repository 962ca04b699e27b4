"""Time every kernel variant over a range of shapes, to set the rules in backends/cuda/variants.py."""

from __future__ import annotations

import time
from collections.abc import Iterator

import click
import numpy as np

from gpuboltz.backends.cuda import open_cuda, self_check
from gpuboltz.backends.cuda.backend import CudaBackend
from gpuboltz.backends.cuda.device import Device, KernelFault
from gpuboltz.backends.cuda.operations import Pinned
from gpuboltz.backends.cuda.variants import RESIDENCES, SMALL, TILES, Residence, Tile
from gpuboltz.backends.protocol import Backend, Clock, Noise, Stream
from gpuboltz.errors import GpuboltzError
from gpuboltz.model import Model

WIDTHS = [(64, 16), (784, 20), (805, 100), (256, 256), (784, 500), (784, 1000), (4096, 4096)]
CHAINS = [16, 64, 128, 256, 1024, 2000, 10_000]
SWEEPS = [1, 15]
SECONDS_PER_TIMING = 0.01


@click.command()
def main() -> None:
    """Print the microseconds that one call of `gibbs` takes within a graph, as a Markdown table."""
    try:
        backend = open_cuda()
    except GpuboltzError as error:
        raise click.ClickException(str(error)) from None
    assert isinstance(backend, CudaBackend)
    shapes = list(_working(backend.gpu))
    names = [shape.name for shape in shapes]
    click.echo(f"Microseconds per call on {backend.device}. The rule may mix tiles between layers.\n")
    _row("model", "chains", "sweeps", *names, "rule", "rule / best")
    _row(*["---"] * (len(names) + 5))
    contests = []
    for widths in WIDTHS:
        model = _model(widths)
        for chains, sweeps, times in _sweep(backend, shapes, model):
            cells = [f"{times[name]:.1f}" if name in times else "" for name in [*names, "rule"]]
            _row(
                f"{widths[0]} x {widths[1]}",
                chains,
                sweeps,
                *cells,
                f"{times['rule'] / min(times.values()):.2f}",
            )
            clusters = [t for name, t in times.items() if name.startswith("cluster")]
            if clusters and widths == (784, 500) and chains <= 128 and sweeps > 1:
                contests.append(min(clusters) < min(times[tile.name] for tile in TILES if tile.name in times))
    click.echo(
        f"\nA cluster beat every tile in {sum(contests)} of {len(contests)} cases of 784 x 500 with up to 128"
        f" chains. Add {backend.gpu.card.architecture} to CLUSTER_WINS_ON only if it won them all."
    )


def _row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


def _working(gpu: Device) -> Iterator[Tile | Residence]:
    """No variant is timed before it has been checked."""
    shapes: list[Tile | Residence] = [*TILES, *RESIDENCES]
    for shape in (shape for shape in shapes if shape.suits(gpu.card)):
        try:
            self_check.check(gpu, shape)
            yield shape
        except KernelFault as fault:
            click.echo(f"{shape.name} is left out: {fault}\n")


def _model(widths: tuple[int, int]) -> Model:
    weights = 0.05 * np.random.default_rng(0).standard_normal(widths, np.float32)
    return Model.from_arrays([weights], [np.zeros(width) for width in widths])


def _sweep(
    backend: CudaBackend, shapes: list[Tile | Residence], model: Model
) -> Iterator[tuple[int, int, dict[str, float]]]:
    gpu, machine = backend.gpu, backend.load(model)
    contenders: dict[str, Backend] = {"rule": backend}
    for shape in shapes:
        if isinstance(shape, Tile):
            contenders[shape.name] = Pinned(gpu, shape)
        elif shape.holds(gpu.card, model.widths):
            contenders[shape.name] = Pinned(gpu, SMALL, shape)

    def microseconds(contender: Backend, chains: int, sweeps: int) -> float:
        states = contender.states(machine, chains)

        def body(clock: Clock) -> None:
            contender.gibbs(machine, states, sweeps, Noise(clock, Stream.GIBBS))

        def seconds(calls: int) -> float:
            began = time.perf_counter()
            contender.repeat(body, 0, range(calls))
            contender.download(machine.parameters[-1])
            return time.perf_counter() - began

        seconds(2)  # compiles and checks
        fixed, calls = seconds(2), 2  # the cost of capturing, which the difference below leaves out
        while (extra := seconds(2 + calls) - fixed) < SECONDS_PER_TIMING:
            calls *= 4
        return 1e6 * extra / calls

    for chains in CHAINS:
        for sweeps in SWEEPS:
            yield (
                chains,
                sweeps,
                {name: microseconds(each, chains, sweeps) for name, each in contenders.items()},
            )


if __name__ == "__main__":
    main()
