from __future__ import annotations

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.cli.shared import model_argument


@click.command()
@model_argument
@click.option("--layer", default=1, show_default=True, help="The hidden layer, counted from 1.")
@click.option("--out", default="filters.png", metavar="PATH", show_default=True, help="A .png or .npy file.")
def filters(model: str, layer: int, out: str) -> None:
    """Draw what each hidden unit responds to.

    \b
    gpuboltz filters
    gpuboltz filters runs/dbm --layer 2 --out top.png
    """
    with console():
        from gpuboltz import api
        from gpuboltz.data import Schema
        from gpuboltz.data.writers import save_rows
        from gpuboltz.images import save_filters

        api.require_suffix(out, ".png", ".npy")
        loaded = api.load(model)
        values = api.filters(loaded, layer)
        if out.lower().endswith(".npy"):
            save_rows(out, len(values), [values])
        else:
            save_filters(out, values, Schema.of(loaded))
        click.echo(plain(out))
