"""The options that say how a data file is read, shared by every command that reads one."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from gpuboltz.errors import GpuboltzError


def _columns(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(column.strip() for names in lists for column in names.split(",") if column.strip())


def _shape(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    try:
        return tuple(int(side) for side in re.split("[xX,]", text))
    except ValueError:
        raise click.BadParameter("write it like 28x28 or 32x32x3") from None


_OPTIONS = [
    click.option("--key", metavar="NAME", help="The array to read from an NPZ, HDF5 or MATLAB file."),
    click.option(
        "--drop",
        metavar="COLUMNS",
        multiple=True,
        callback=_columns,
        help="Columns to leave out, by name or by number from 1: id,3,7-9.",
    ),
    click.option(
        "--keep",
        metavar="COLUMNS",
        multiple=True,
        callback=_columns,
        help="Columns that are features, though they look like labels, indices or counts.",
    ),
    click.option("--weights", metavar="COLUMN", help="The column that holds each row's weight or count."),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first row of a text table names the columns.  [default: from the data]",
    ),
    click.option(
        "--transpose/--no-transpose",
        default=None,
        help="Whether the file holds one sample per column.  [default: from the data]",
    ),
    click.option("--image-shape", metavar="HxW[xC]", callback=_shape, help="Each row is such an image."),
    click.option(
        "--units",
        type=click.Choice(["bernoulli", "spin", "gaussian", "categorical"]),
        help="The type of the visible units.  [default: from the data]",
    ),
]


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and hand them to ``command`` as one argument, ``reading``."""

    @functools.wraps(command)
    def with_reading(*args: Any, **options: Any) -> Any:
        from gpuboltz.data import Reading

        try:
            reading = Reading(**{field.name: options.pop(field.name) for field in fields(Reading)})
        except GpuboltzError as error:  # the command's console is not open yet
            raise click.ClickException(str(error)) from None
        return command(*args, reading=reading, **options)

    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_OPTIONS), with_reading)
