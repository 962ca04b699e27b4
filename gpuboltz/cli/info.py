from __future__ import annotations

import json
from typing import Any

import click

from gpuboltz.cli.console import console, plain
from gpuboltz.errors import GpuboltzError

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

        summaries, problems = [], []
        for model in models or ["run"]:
            try:
                summaries.append(summarise(model))
            except GpuboltzError as problem:  # one failed job of a sweep must not hide the others
                problems.append(str(problem))
        if as_json:
            lines = [json.dumps(summary) for summary in summaries]
        elif len(summaries) == 1:
            lines = _table([[key, value] for key, value in summaries[0].items()])
        else:
            keys = {key: None for summary in summaries for key in summary}
            differing = [key for key in keys if len({str(s[key]) for s in summaries if key in s}) > 1]
            shown = [key for key in keys if key in ALWAYS_COMPARED or key in differing]
            lines = _table([[*shown], *([summary.get(key, "-") for key in shown] for summary in summaries)])
        if summaries:
            click.echo("\n".join(lines))
        if problems:
            raise GpuboltzError("; ".join(problems))


def _table(rows: list[list[Any]]) -> list[str]:
    cells = [[plain(str(value)) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
