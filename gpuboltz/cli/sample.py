from __future__ import annotations

from typing import Any

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.cli.reading import reading_options
from gpuboltz.cli.shared import backend_options, model_argument, options_of
from gpuboltz.options import Sampling


@click.command()
@model_argument
@click.option(
    "--out",
    metavar="PATH",
    help="Its extension picks the format: .png, .npy, .npz, .h5, .csv, .tsv, .txt, .fasta, or none for a "
    "folder of images.  [default: samples.png, and samples in the form of the training data]",
)
@options_of(Sampling)
@click.option(
    "--given", metavar="PATH", help="Rows whose known values stay and whose missing ones are drawn."
)
@click.option(
    "--mask", metavar="PATH", help="For --given: 1 where a value is known, 0 where it is to be drawn."
)
@click.option("--start", metavar="mnist|PATH", help="Start the chains from these rows, not from noise.")
@backend_options
@reading_options
def sample(**options: Any) -> None:
    """Draw samples from MODEL, a file or a run folder (by default `run`).

    \b
    gpuboltz sample
    gpuboltz sample runs/genomes -n 5000 --method pt --out genomes.npy
    gpuboltz sample --given gaps.csv --out filled.csv
    """
    with console(parallel=True) as ranks:
        from gpuboltz import api

        written = api.write_samples(ranks=ranks, **options)
        for path in written if ranks.leads else []:
            click.echo(plain(str(path)))
