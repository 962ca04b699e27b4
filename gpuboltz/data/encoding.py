"""From a table's values to visible states, checking that each value fits the schema."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property, partial

import numpy as np

from gpuboltz.data import cells
from gpuboltz.data.columns import Selection
from gpuboltz.data.inference import are_pixels
from gpuboltz.data.reading import Reading
from gpuboltz.data.schema import Schema
from gpuboltz.data.table import Rows, Table, listed, quoted
from gpuboltz.progress import log
from gpuboltz.units import Categorical

MISSING, _UNSEEN = -1, -2  # among the codes of categories
_EMPTY = "is empty or NaN, and only `sample --given` takes missing values"


def refuse_non_finite(table: Table, selection: Selection, gaps: bool) -> None:
    columns, profile = selection.features, selection.profile
    infinite = (profile.low == -np.inf) | (profile.high == np.inf)
    if infinite[columns].any():
        table.refuse_where(columns[infinite[columns]], np.isinf, lambda value: f"holds {value}")
    if not gaps and profile.missing[columns].any():
        table.refuse_where(columns[profile.missing[columns]], np.isnan, lambda _: _EMPTY)


def white_level(table: Table, selection: Selection, schema: Schema, reading: Reading) -> int:
    """Check the values of Bernoulli units or spins, and return the one that stands for 1."""
    columns, profile = selection.features, selection.profile
    if schema.kind == "spin":
        if not (profile.spin[columns].all() or profile.binary[columns].all()):
            table.refuse_where(
                columns,
                lambda x: np.abs(np.abs(x) - 1.0) > 0,
                lambda x: f"holds {x:g}, but a spin is -1 or 1",
            )
        return 1
    if profile.within(0, 1)[columns].all():
        return 1
    if (schema.pixels and profile.bytes[columns].all()) or are_pixels(table, selection, reading):
        return 255
    if schema.pixels and not profile.within(0, 255)[columns].all():
        table.refuse_where(columns, lambda x: (x < 0) | (x > 255), lambda x: f"holds {x:g}, not 0 to 255")
    table.refuse_where(
        columns, lambda x: (x < 0) | (x > 1), lambda x: f"holds {x:g}, but Bernoulli units take 0 to 1"
    )
    raise AssertionError("the profile saw a value that the table does not hold")


def _refuse_far_values(table: Table, selection: Selection, schema: Schema) -> None:
    """The square of a standardised value has to fit in float32."""
    (centre, spread), columns, profile = schema.scaling, selection.features, selection.profile
    low, high = centre - 1e15 * spread, centre + 1e15 * spread
    if (profile.low[columns] < low).any() or (profile.high[columns] > high).any():
        table.refuse_where(
            columns, lambda x: (x < low) | (x > high), lambda x: f"holds {x:g}, far beyond the training data"
        )


class NumberEncoder:
    """Bernoulli, spin and Gaussian rows: uint8 in units of 1 / 255 where that is exact, else float32."""

    def __init__(self, table: Table, selection: Selection, schema: Schema, reading: Reading) -> None:
        self.table, self.columns, self.schema = table, selection.features, schema
        gaussian = schema.kind == "gaussian"
        if gaussian:
            _refuse_far_values(table, selection, schema)
        self.white = 1 if gaussian else white_level(table, selection, schema, reading)
        self.dtype = np.dtype(
            np.float32 if gaussian or not selection.profile.whole[self.columns].all() else np.uint8
        )
        self.width = schema.width

    def compact(self, rows: Rows) -> np.ndarray:
        block = self.table.read(rows, self.columns)
        if self.schema.kind == "gaussian":
            centre, spread = self.schema.scaling
            block = block - centre
            block /= spread
        elif self.dtype == np.uint8 and self.white == 1:
            block = np.negative((block > 0).view(np.uint8))  # 1 becomes 255
        return np.ascontiguousarray(block, self.dtype)

    def expand(self, compact: np.ndarray) -> np.ndarray:
        return compact


class CategoryEncoder:
    """One-hot rows, made when they are asked for from the far smaller codes of the symbols."""

    dtype = np.dtype(np.uint8)

    def __init__(self, table: Table, columns: np.ndarray, schema: Schema, gaps: bool = False) -> None:
        """``columns`` has the table's column for each site, or a negative number if there is none."""
        assert isinstance(schema.units, Categorical)
        self.table, self.columns, self.schema, self.gaps = table, columns, schema, gaps
        self.starts, self.width = schema.units.starts, schema.width
        self.code_type = np.int8 if max(schema.units.sizes) < 128 else np.int32
        self._as_gaps: set[str] = set()

    @cached_property
    def _groups(self) -> list[tuple[dict[str, int], np.ndarray]]:
        """The code of each symbol of an alphabet, and the sites that share it."""
        sharing = defaultdict(list)
        for site in np.flatnonzero(self.columns >= 0).tolist():
            sharing[self.schema.alphabets[site]].append(site)
        return [
            ({symbol: code for code, symbol in enumerate(alphabet)}, np.array(sites))
            for alphabet, sites in sharing.items()
        ]

    def _code(self, symbol: str, codes: dict[str, int]) -> int:
        if self.table.letters:
            symbol = chr(int(symbol))
        if symbol in codes:
            return codes[symbol]
        if not symbol or (
            self.gaps and (symbol.lower() in cells.MISSING_NUMBERS or self.table.letters and symbol in "XN")
        ):
            return MISSING
        if self.table.letters and "-" in codes and symbol in "XBZJUON*" and not self.gaps:
            if symbol not in self._as_gaps:
                self._as_gaps.add(symbol)
                log.warning("%s: the model never saw %s, which is read as a gap", self.table.name, symbol)
            return codes["-"]
        return _UNSEEN

    def compact(self, rows: Rows) -> np.ndarray:
        """(rows, sites): the place of each symbol in its alphabet, or `MISSING`."""
        table, columns = self.table, self.columns
        numbers = range(len(table))[rows] if isinstance(rows, slice) else rows
        coded = np.full(
            (len(numbers), len(columns)), MISSING, self.code_type, "F" if table.by_column else "C"
        )
        block = None if table.by_column else table.read(rows, columns)
        for codes, sites in self._groups:
            code = partial(self._code, codes=codes)
            if block is None:
                for site in sites:
                    coded[:, site] = cells.mapped(table.values[columns[site]][rows], code, self.code_type)
            else:
                part = slice(None) if len(sites) == len(columns) else sites
                coded[:, part] = cells.mapped(block[:, part], code, self.code_type)
        least = MISSING if self.gaps else 0
        if coded.min(initial=0) < least:
            row, site = np.unravel_index((coded < least).argmax(), coded.shape)
            raise self._refusal(int(numbers[row]), int(site))
        return np.ascontiguousarray(coded)

    def _refusal(self, row: int, site: int) -> Exception:
        value = self.table.read(slice(row, row + 1), self.columns[site : site + 1])[0, 0]
        symbol = chr(value) if self.table.letters else cells.symbol(value)
        known = listed([quoted(symbol) for symbol in self.schema.alphabets[site]])
        problem = f"holds {quoted(symbol)}, but the model knows only {known} there" if symbol else _EMPTY
        return self.table.cell_error(row, self.columns[site], problem)

    def expand(self, compact: np.ndarray) -> np.ndarray:
        one_hot = np.zeros((len(compact), self.width), np.uint8)
        one_hot.ravel()[compact + self.starts + self.width * np.arange(len(compact))[:, None]] = 255
        return one_hot
