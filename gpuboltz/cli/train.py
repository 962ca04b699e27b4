from __future__ import annotations

import functools
from typing import Any

import click

from gpuboltz.cli.config import config_option
from gpuboltz.cli.console import console, leave_unfinished, plain
from gpuboltz.cli.reading import reading_options
from gpuboltz.cli.shared import Command, backend_options, options_of
from gpuboltz.ranks import Ranks
from gpuboltz.runs.signals import Stop
from gpuboltz.training.settings import Job, Settings


def _stoppable(command: Command) -> Command:
    """Hears signals from before the first slow import, and hands ``command`` their ``stop``."""

    @functools.wraps(command)
    def listening(**options: Any) -> None:
        with Stop(functools.partial(leave_unfinished, Ranks())).listening(exiting=True) as stop:
            command(stop=stop, **options)

    return listening


@click.command()
@click.option("--data", default="mnist", metavar="mnist|PATH", show_default=True, help="The training rows.")
@click.option("--valid", metavar="PATH", help="Held-out rows, in place of a split of the training rows.")
@click.option("--out", default="run", metavar="FOLDER", show_default=True, help="The run folder.")
@click.option("--init", metavar="MODEL", help="Start from this model's weights.")
@config_option
@backend_options
@options_of(Settings, Job)
@_stoppable
@reading_options
def train(out: str, stop: Stop, **options: Any) -> None:
    """Train an RBM or a DBM, or continue an unfinished run.

    Size, rate, weight decay and length follow from the data unless they are given.

    \b
    gpuboltz train --k 15
    gpuboltz train --data genomes.csv --out runs/genomes
    gpuboltz train --hidden 500,1000 --out runs/dbm
    """
    with console(parallel=True) as ranks:
        stop.leave = functools.partial(leave_unfinished, ranks)
        from gpuboltz import api
        from gpuboltz.runs.store import model_path

        api.train(out=out, ranks=ranks, stop=stop, **options)
        if ranks.leads:
            click.echo(plain(str(model_path(out))))
