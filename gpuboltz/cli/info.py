from __future__ import annotations

import json
from typing import Any

import click

from gpuboltz.cli.console import console, plain

ALWAYS_COMPARED = ("model", "state", "layers", "units", "data", "epoch", "held-out log-likelihood", "seconds")


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each model.")
def info(models: tuple[str, ...], as_json: bool) -> None:
    """Describe a model, or compare several in one table.

    \b
    gpuboltz info
    gpuboltz info runs/*
    """
    with console():
        from gpuboltz.runs.summary import summarise

        summaries = [summarise(model) for model in models or ["run"]]
        if as_json:
            lines = [json.dumps(summary) for summary in summaries]
        elif len(summaries) == 1:
            lines = _table([[key, value] for key, value in summaries[0].items()])
        else:
            keys = {key: None for summary in summaries for key in summary}
            differing = [key for key in keys if len({str(s[key]) for s in summaries if key in s}) > 1]
            shown = [key for key in keys if key in ALWAYS_COMPARED or key in differing]
            lines = _table([[*shown], *([summary.get(key, "-") for key in shown] for summary in summaries)])
        click.echo("\n".join(lines))


def _table(rows: list[list[Any]]) -> list[str]:
    cells = [[plain(str(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
