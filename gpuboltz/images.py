"""Pictures of samples and filters: a grid of tiles for images, and a heat map for other data."""

from __future__ import annotations

import colorsys
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from gpuboltz.atomic import replacing
from gpuboltz.data.schema import Schema
from gpuboltz.errors import GpuboltzError

MOST_PIXELS = 64_000_000  # in one picture; viewers give up not far above this
_MOST_SAMPLES = 65_000  # a heat map has a line for each, and many viewers take no more
_GOOD_SIDE = 720  # small pictures are enlarged toward this
_PREVIEW_SIDE = 2048  # a heat map of filters is reduced to this
_GAUSSIAN_RANGE = 3.0  # standard deviations from the middle of the colour scale to its end
_BORDER = 96

_RAMP = np.linspace(0, 1, 256)
_BLUE_WHITE_RED = np.stack(
    [np.interp(_RAMP, (0, 0.5, 1), channel) for channel in ((24, 255, 178), (84, 255, 24), (168, 255, 43))],
    axis=1,
).astype(np.uint8)
# Steps of the golden ratio keep the hues of neighbouring symbols far apart.
_SYMBOL_COLOURS = np.array(
    [colorsys.hsv_to_rgb(0.618 * i % 1, 0.45 + 0.2 * (i % 3), 242 - 60 * (i % 2)) for i in range(256)]
).astype(np.uint8)


def shows_images(schema: Schema) -> bool:
    return schema.image_shape is not None and schema.kind != "categorical"


def _bytes(fractions: np.ndarray) -> np.ndarray:
    return (np.nan_to_num(fractions).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def levels(values: np.ndarray, schema: Schema) -> np.ndarray:
    """Encoded rows as uint8 (rows, sites): a brightness, or the number of the likeliest symbol."""
    if schema.kind == "categorical":
        starts = np.cumsum([0, *map(len, schema.alphabets[:-1])])
        return (schema.chosen_columns(values) - starts).astype(np.uint8)
    if schema.kind != "gaussian":
        return _bytes(values)
    if not shows_images(schema):
        return _bytes(0.5 + values / (2 * _GAUSSIAN_RANGE))
    centre, spread = schema.scaling
    black, white = (0, 255) if schema.pixels else ((centre - 2 * spread).min(), (centre + 2 * spread).max())
    return _bytes((schema.decode(values) - black) / (white - black))


def _tiles(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(count, height, width), or with a last axis of three colours."""
    tiles = rows.reshape(len(rows), *shape)
    if len(shape) == 3 and shape[2] not in (1, 3):
        tiles = np.moveaxis(tiles, 1, 3)
    return tiles[..., 0] if tiles.shape[3:] == (1,) else tiles


def _enlarged(pixels: np.ndarray, across: int, down: int) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    return image.resize((image.width * max(1, across), image.height * max(1, down)), Image.Resampling.NEAREST)


def _grid(tiles: np.ndarray) -> Image.Image:
    count, height, width, *colours = tiles.shape
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    framed = np.full((down * across, height + 1, width + 1, *colours), _BORDER, np.uint8)
    framed[:count, 1:, 1:] = tiles
    sheet = framed.reshape(down, across, *framed.shape[1:]).swapaxes(1, 2)
    sheet = sheet.reshape(down * (height + 1), across * (width + 1), *colours)
    sheet = np.pad(sheet, [(0, 1), (0, 1)] + [(0, 0)] * len(colours), constant_values=_BORDER)
    zoom = min(8, _GOOD_SIDE // max(sheet.shape[:2]))
    return _enlarged(sheet, zoom, zoom)


def _heat_map(rows: np.ndarray, colours: np.ndarray) -> Image.Image:
    """A line per row and a column per site."""
    across, down = (
        min(48, math.ceil(_GOOD_SIDE / rows.shape[1])),
        min(24, _GOOD_SIDE // len(rows), _PREVIEW_SIDE**2 // rows.size),
    )
    image = _enlarged(rows, across if len(rows) <= 10 * _GOOD_SIDE else 1, down)
    image.putpalette(colours.tobytes())
    return image


def refuse_oversize(count: int, schema: Schema) -> None:
    most = max(1, min(MOST_PIXELS // schema.sites, _MOST_SAMPLES))
    if not 0 < count <= most:
        raise GpuboltzError(
            f"one picture holds 1 to {most:,} of these samples, not {count:,}: write .npy instead"
        )


def sample_sheet(rows: np.ndarray, schema: Schema) -> Image.Image:
    """One picture of all the ``levels``."""
    if schema.kind == "categorical":
        if schema.image_shape is not None and len(schema.image_shape) == 2:
            return _grid(_SYMBOL_COLOURS[_tiles(rows, schema.image_shape)])
        return _heat_map(rows, _SYMBOL_COLOURS)
    if schema.image_shape is not None:
        return _grid(_tiles(rows, schema.image_shape))
    white_to_blue = _BLUE_WHITE_RED[127::-1].repeat(2, axis=0)
    return _heat_map(rows, white_to_blue if schema.kind == "bernoulli" else _BLUE_WHITE_RED)


def each_image(values: np.ndarray, schema: Schema) -> Iterator[Image.Image]:
    """Encoded rows as images of their own size."""
    assert schema.image_shape is not None
    return map(Image.fromarray, _tiles(levels(values, schema), schema.image_shape))


def _save(path: str | os.PathLike[str], image: Image.Image) -> None:
    if Path(path).suffix.lower() != ".png":
        raise GpuboltzError(f"cannot write {path}: a picture's extension must be .png")
    with replacing(Path(path)) as temporary:
        image.save(temporary, "PNG", compress_level=1)


def save_samples(path: str | os.PathLike[str], values: np.ndarray, schema: Schema) -> None:
    """``values`` is (count, width): encoded states or their means."""
    refuse_oversize(len(values), schema)
    _save(path, sample_sheet(levels(values, schema), schema))


def _strongest(filters: np.ndarray, most: int) -> np.ndarray:
    """At most so many columns, each the weight of largest size among its neighbours."""
    step = math.ceil(filters.shape[1] / most)
    if step == 1:
        return filters
    starts = np.arange(0, filters.shape[1], step)
    high, low = np.maximum.reduceat(filters, starts, axis=1), np.minimum.reduceat(filters, starts, axis=1)
    return np.where(high > -low, high, low)


def save_filters(path: str | os.PathLike[str], filters: np.ndarray, schema: Schema) -> None:
    """``filters`` is (count, width). Zero is mid-grey in a tile and white in a heat map.

    Each tile has its own scale. A heat map has one scale, with the strongest filter at the top.
    """
    if shows_images(schema):
        assert schema.image_shape is not None
        filters = filters[: max(1, MOST_PIXELS // schema.width)]
        peak = np.maximum(np.abs(filters).max(axis=1, keepdims=True), 1e-12)
        return _save(path, _grid(_tiles(_bytes(0.5 + filters / (2 * peak)), schema.image_shape)))
    if schema.kind == "categorical":  # adding a constant to a site's weights changes nothing, so remove it
        sizes = np.array(list(map(len, schema.alphabets)))
        site_means = np.add.reduceat(filters, np.cumsum(sizes) - sizes, axis=1) / sizes.astype(np.float32)
        filters = filters - site_means.repeat(sizes, axis=1)
    order = np.argsort(-np.einsum("ij,ij->i", filters, filters), kind="stable")
    filters = _strongest(filters, _PREVIEW_SIDE)[order]
    peak = max(
        float(np.quantile(np.abs(filters).max(axis=1), 0.75)), float(np.abs(filters).max()) / 10, 1e-12
    )
    return _save(path, _heat_map(_bytes(0.5 + filters / (2 * peak)), _BLUE_WHITE_RED))
