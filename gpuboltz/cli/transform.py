from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.cli.reading import reading_options
from gpuboltz.cli.shared import backend_options, model_argument


@click.command()
@model_argument
@click.option("--data", required=True, metavar="mnist|PATH", help="The rows to transform.")
@click.option("--layer", type=int, help="The hidden layer, counted from 1.  [default: the top one]")
@click.option("--out", default="features.npy", metavar="PATH", show_default=True, help="A .npy file.")
@backend_options
@reading_options
def transform(data: str, out: str, **options: Any) -> None:
    """Write the mean-field features of each row.

    \b
    gpuboltz transform --data mnist --out features.npy
    gpuboltz transform runs/dbm --data rows.csv --layer 1
    """
    with console():
        from gpuboltz import api
        from gpuboltz.data.writers import save_rows

        api.require_suffix(out, ".npy")
        api.refuse_to_replace([Path(out)], [data])
        save_rows(out, *api.features(data=data, **options))
        click.echo(plain(out))
