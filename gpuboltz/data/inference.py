"""The schema that a training table implies: its unit type, scaling, alphabets and image shape."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gpuboltz.data import cells
from gpuboltz.data.columns import Selection
from gpuboltz.data.reading import Reading, is_image_shape
from gpuboltz.data.schema import MNIST_SHAPE, Schema
from gpuboltz.data.table import Table, blocks, listed
from gpuboltz.progress import log

FEW_LEVELS = 32  # integers that span no more are taken for categories
MOST_CATEGORIES = 1000  # per column
_AMINO_ACIDS = "-ACDEFGHIKLMNPQRSTVWY"


def infer_schema(table: Table, selection: Selection, weights: np.ndarray | None, reading: Reading) -> Schema:
    features = selection.features
    pixels = are_pixels(table, selection, reading)
    kind = reading.units or _kind(table, selection, pixels, bool(reading.keep))
    if table.letters and kind != "categorical":
        raise table.error(f"an alignment holds categories, so --units {kind} does not apply")
    shape = _image_shape(table, len(features), reading, pixels)
    is_picture = shape is not None and kind != "categorical" and (pixels or table.suffix == ".npy")
    names = table.names
    schema = Schema(
        kind,
        len(features),
        columns=tuple(names[column] for column in features) if names else None,
        image_shape=shape,
        pixels=bool(pixels),
        default_suffix=".png" if is_picture else table.suffix,
        delimiter=table.delimiter,
        left_out=tuple(np.setdiff1d(np.arange(table.width), features).tolist()),
        weights_position=selection.weights,
        weights_name=names[selection.weights] if names and selection.weights is not None else None,
        transposed=table.transposed,
    )
    if kind == "categorical":
        return replace(schema, alphabets=_alphabets(table, features))
    if kind == "gaussian":
        centre, spread = _moments(table, features, weights)
        return replace(schema, centre=tuple(centre.tolist()), spread=tuple(spread.tolist()))
    return schema


def _side(pixels: int) -> int | None:
    """The side of a square picture of so many pixels, if that is a likely one."""
    side = math.isqrt(pixels)
    return side if side >= 8 and side * side == pixels else None


def are_pixels(table: Table, selection: Selection, reading: Reading) -> bool:
    """Whether the features are grey levels from 0 to 255, by more evidence than their range."""
    features, profile = selection.features, selection.profile
    high = profile.high[features].max()
    if table.categories or high <= 1 or not profile.bytes[features].all():
        return False
    if table.pixels:
        return True
    if reading.image_shape is not None or is_image_shape(table.row_shape):
        return high > FEW_LEVELS or reading.units == "bernoulli"
    square = _side(len(features)) or (len(features) % 3 == 0 and _side(len(features) // 3))
    return high >= 250 and (bool(square) or reading.units == "bernoulli")


def _kind(table: Table, selection: Selection, pixels: bool, vouched: bool) -> str:
    """``vouched`` says that the user has confirmed an odd column as a feature."""
    features, profile = selection.features, selection.profile
    if table.categories or table.texts(features):
        _refuse_measurements(table, selection)
        return "categorical"
    if pixels or profile.within(0, 1)[features].all():
        grey = features[~profile.whole[features]]
        if 0 < len(grey) <= min(3, len(features) // 3):
            labels = listed([table.label(column) for column in grey])
            log.info("%s: the fractions in %s are features too; see --drop and --weights", table.name, labels)
        return "bernoulli"
    if profile.spin[features].all():
        return "spin"
    whole, low, high = profile.whole[features], profile.low[features].min(), profile.high[features].max()
    if not whole.all():
        if whole.any():
            labels = listed([table.label(column) for column in features[whole]])
            log.info(
                "%s: the whole numbers in %s are features too; see --drop and --weights", table.name, labels
            )
        return "gaussian"
    if high - low <= FEW_LEVELS:
        log.info("%s: taking the integers %d to %d for categories; see --units", table.name, low, high)
        return "categorical"
    if not vouched:
        _refuse_unclear_integers(table, selection)
    log.info("%s: taking the integers %d to %d for measurements; see --units", table.name, low, high)
    return "gaussian"


def _refuse_measurements(table: Table, selection: Selection) -> None:
    profile = selection.profile
    many = ~profile.whole | (profile.high - profile.low > FEW_LEVELS)
    for column in selection.features[many[selection.features]]:
        if not table.categories and len(np.unique(table.column(column))) > min(FEW_LEVELS, len(table) // 2):
            raise table.error(
                f"{table.label(column)} holds measurements or counts among columns of text; pass --drop or "
                f"--weights {column + 1}, --units gaussian for the numbers alone, or --units categorical"
            )


def _refuse_unclear_integers(table: Table, selection: Selection) -> None:
    features, profile = selection.features, selection.profile
    high = profile.high[features]
    if profile.bytes[features].all() and high.max() == 255 and len(features) >= 16:
        if _side(len(features) - 1):
            end = features[-1] if 0 < high[-1] < 250 and not 0 < high[0] < 250 else features[0]
            raise table.error(f"it looks like square images with a label beside each: pass --drop {end + 1}")
        raise table.error("it holds 0 to 255: pass --image-shape for pixels, or else --units gaussian")
    wide = features[high - profile.low[features] > FEW_LEVELS]
    if len(wide) == 1 and len(features) > 3:
        n = wide[0] + 1
        raise table.error(
            f"{table.label(wide[0])} holds far larger integers than the rest; pass --weights {n} if it "
            f"counts the rows, --drop {n} if it is a label, or --units gaussian"
        )


def _image_shape(table: Table, sites: int, reading: Reading, pixels: bool) -> tuple[int, ...] | None:
    if reading.image_shape is not None:
        size = math.prod(reading.image_shape)
        if size != sites:
            raise table.error(f"--image-shape makes {size} values, but each row has {sites}")
        return tuple(reading.image_shape)
    if is_image_shape(table.row_shape) and table.width == sites:
        return table.row_shape
    side = _side(sites)
    if side and (pixels or ((side, side) == MNIST_SHAPE and not table.categories and not table.names)):
        log.info(
            "%s: showing each row as a %d x %d image; --image-shape sets another", table.name, side, side
        )
        return side, side
    return None


def _moments(table: Table, features: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, which is 1 for a constant column."""
    share = np.full(len(table), 1 / len(table)) if weights is None else weights / weights.sum()
    # Sums about one of the rows lose no digits to a large offset, and are exactly 0 for a constant.
    origin = table.read(np.array([share.argmax()]), features)[0].astype(np.float64)
    first, second = np.zeros(len(features)), np.zeros(len(features))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in blocks(len(table), table.width):
            deviation = table.read(rows, features) - origin
            first += share[rows] @ deviation
            second += share[rows] @ np.square(deviation, out=deviation)
        spread = np.sqrt(np.maximum(second - first**2, 0))
    if not np.isfinite(spread).all():
        raise table.error(
            f"{table.label(features[np.isfinite(spread).argmin()])} holds numbers too large to scale"
        )
    return origin + first, np.where(spread > 0, spread, 1.0)


def _in_order(symbols: set[str]) -> tuple[str, ...]:
    """Numbers by value, then words."""

    def rank(symbol: str) -> tuple[float, str]:
        value = cells.number(symbol)
        return (math.inf if value is None or math.isnan(value) else value), symbol

    return tuple(sorted(symbols, key=rank))


def _symbols(table: Table, columns: np.ndarray) -> set[str]:
    symbols: set[str] = set()
    whole_columns = (table.values[column] for column in columns)
    row_blocks = (table.read(rows, columns) for rows in blocks(len(table), table.width))
    for part in whole_columns if table.by_column else row_blocks:
        symbols |= cells.symbols(part)
        if len(symbols) > MOST_CATEGORIES:
            where = table.label(columns[0]) if len(columns) == 1 else "it"
            raise table.error(f"{where} holds over {MOST_CATEGORIES} categories; see --drop and --units")
    return symbols - {""}


def _alphabets(table: Table, features: np.ndarray) -> tuple[tuple[str, ...], ...]:
    """Sites of an alignment or of a bare array share their symbols, so that held-out rows fit too."""
    if table.letters:
        letters = {chr(int(code)) for code in _symbols(table, features)}
        is_protein = len(letters.intersection(_AMINO_ACIDS) - set("-ACGTNRYKMSWDHV")) > 0
        return (tuple(sorted(letters.union(_AMINO_ACIDS if is_protein else ""))),) * len(features)
    if table.names is None and not table.texts(features):
        return (_in_order(_symbols(table, features)),) * len(features)
    return tuple(_in_order(_symbols(table, features[site : site + 1])) for site in range(len(features)))
