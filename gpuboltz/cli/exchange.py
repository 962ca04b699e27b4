from __future__ import annotations

from typing import Any

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.cli.reading import reading_options
from gpuboltz.cli.shared import model_argument

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace the --out file if it exists.")


@click.command("import")
@click.argument("source")
@click.option("--out", default="model.h5", metavar="PATH", show_default=True, help="An .h5 file.")
@click.option(
    "--data",
    metavar="mnist|PATH",
    help="The training rows. They give the model its column names, its symbols and the base rates for AIS.",
)
@click.option("--update", type=int, help="Which saved update of an rbms archive.  [default: the last]")
@overwrite_option
@reading_options
def import_(out: str, **options: Any) -> None:
    """Read a model from an NPZ file, or from an HDF5 archive of rbms.

    \b
    gpuboltz import weights.npz --data mnist
    gpuboltz import RBM.h5 --data family.fasta --update 1000 --out family.h5
    """
    with console():
        from gpuboltz import api

        api.import_model(out=out, **options)
        click.echo(plain(out))


@click.command()
@model_argument
@click.option("--out", default="model.npz", metavar="PATH", show_default=True, help="An .npz file.")
@overwrite_option
def export(**options: Any) -> None:
    """Write MODEL as plain NumPy arrays.

    \b
    gpuboltz export
    gpuboltz export runs/dbm --out dbm.npz
    """
    with console():
        from gpuboltz import api

        click.echo(plain(str(api.export_model(**options))))
