"""Options from a TOML file."""

from __future__ import annotations

import difflib
import tomllib
from pathlib import Path
from typing import Any

import click

from gpuboltz.cli.console import plain


def _as_defaults(context: click.Context, own: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.ClickException(plain(f"cannot read {path}: {error}")) from None
    options = {option.name: option for option in context.command.params if option.name and option is not own}
    context.default_map = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in options:
            guess = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name, options, 1))
            raise click.ClickException(plain(f"{path} has the unknown key {key!r}{guess}"))
        if name in context.default_map:
            raise click.ClickException(plain(f"{path} sets {name} twice"))
        if isinstance(value, dict):
            raise click.ClickException(plain(f"{path} makes {key} a table, but it takes a plain value"))
        context.default_map[name] = [_typed(value)] if options[name].multiple else _typed(value)


def _typed(value: Any) -> str:
    """As it would be typed after its flag, so that it is checked the same way."""
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_as_defaults,
    help="A TOML file of these options, such as `batch_size = 128`. Flags win over it.",
)
