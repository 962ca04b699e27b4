from __future__ import annotations

from typing import Any

import click

from gpuboltz.cli.config import config_option
from gpuboltz.cli.console import console, plain
from gpuboltz.cli.reading import reading_options
from gpuboltz.cli.shared import backend_options, options_of
from gpuboltz.runs.signals import Stop
from gpuboltz.training.settings import Job, Settings


@click.command()
@click.option("--data", default="mnist", metavar="mnist|PATH", show_default=True, help="The training rows.")
@click.option("--valid", metavar="PATH", help="Held-out rows, in place of a split of the training rows.")
@click.option("--out", default="run", metavar="FOLDER", show_default=True, help="The run folder.")
@click.option("--init", metavar="MODEL", help="Start from this model's weights.")
@config_option
@backend_options
@options_of(Settings, Job)
@reading_options
def train(out: str, **options: Any) -> None:
    """Train an RBM or a DBM, or continue an unfinished run.

    Size, rate, weight decay and length follow from the data unless they are given.

    \b
    gpuboltz train --k 15
    gpuboltz train --data genomes.csv --out runs/genomes
    gpuboltz train --hidden 500,1000 --out runs/dbm
    """
    with Stop().listening(then_ignore=True) as stop, console(parallel=True) as ranks:
        stop.at_once = ranks.size == 1
        from gpuboltz import api
        from gpuboltz.runs.store import model_path

        api.train(out=out, ranks=ranks, stop=stop, **options)
        stop.at_once = False
        if ranks.leads:
            click.echo(plain(str(model_path(out))))
