"""Options that several commands have."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from gpuboltz.options import Options, flag

Command = Callable[..., Any]

BACKENDS = click.Choice(["auto", "cuda", "numba", "numpy"])
model_argument = click.argument("model", default="run", metavar="[MODEL]")


def backend_options(command: Command) -> Command:
    def force_kernels(_context: click.Context, _option: click.Parameter, choice: str | None) -> None:
        if choice:
            os.environ["GPUBOLTZ_KERNELS"] = choice

    backend = click.option(
        "--backend",
        type=BACKENDS,
        default="auto",
        help="Where to compute; auto takes the first of the others that works here.",
    )
    kernels = click.option(
        "--kernels",
        type=click.Choice(["auto", "tiled", "resident"]),
        callback=force_kernels,
        expose_value=False,
        help="Force one family of CUDA kernels.",
    )
    return backend(kernels(command))


def options_of(*kinds: type[Options]) -> Callable[[Command], Command]:
    """One option for each field. Those not given arrive as None, and the library checks them all."""
    options = []
    for spec in (spec for kind in kinds for spec in fields(kind)):
        kind, text, name = spec.metadata["kind"], spec.metadata["help"], flag(spec.name)
        if kind is bool:
            names = name if spec.default is False else f"{name}/--no-{name[2:]}"
            options.append(click.option(names, is_flag=True, default=None, help=text))
            continue
        options.append(
            click.option(
                *(["-n", "n"] if spec.name == "n" else [name]),
                type=click.Choice(kind) if isinstance(kind, list) else str if kind is tuple else kind,
                metavar="N[,N...]" if kind is tuple else None,
                help=text if spec.default is None else f"{text}  [default: {spec.default}]",
            )
        )
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)
