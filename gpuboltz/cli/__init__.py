"""The command line. Each command imports the library only when it runs, so that help is instant."""

from __future__ import annotations

import click

from gpuboltz import __version__
from gpuboltz.allowance import cap_threads
from gpuboltz.cli.doctor import doctor
from gpuboltz.cli.evaluate import evaluate
from gpuboltz.cli.exchange import export, import_
from gpuboltz.cli.filters import filters
from gpuboltz.cli.info import info
from gpuboltz.cli.sample import sample
from gpuboltz.cli.train import train
from gpuboltz.cli.transform import transform


@click.group(
    commands=[train, sample, filters, evaluate, transform, info, import_, export, doctor],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="gpuboltz")
def main() -> None:
    """Train, sample and judge Restricted and Deep Boltzmann Machines.

    Results go to standard output and progress to standard error. The exit status is 0 for success, 1 for
    an error, 2 for wrong usage, and 75 when training has saved and is not finished.
    """
    cap_threads()
