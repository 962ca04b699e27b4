"""The kernel variants, and the fixed rules on shape and card that choose among them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from gpuboltz.backends.cuda import source
from gpuboltz.backends.cuda.memory import ceil_div


@dataclass(frozen=True)
class Card:
    name: str
    architecture: int  # 90 for compute capability 9.0
    multiprocessors: int
    shared_bytes: int  # the most that one block may have


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    file: str
    entry: str
    job: str  # the struct of arguments.cuh that it takes
    threads: int = 256
    shared_bytes: int = 0
    constants: dict[str, int] = field(default_factory=dict)
    blocks_at_once: int = 1  # per multiprocessor; the compiler budgets registers for this many

    @cached_property
    def source(self) -> str:
        constants = {"THREADS": self.threads, "SHARED_BYTES": self.shared_bytes, **self.constants}
        constants["BLOCKS_AT_ONCE"] = self.blocks_at_once
        defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        agreed = f"static_assert(sizeof({self.job}) == {source.layout(self.job).itemsize});\n"
        return source.read("ptx.cuh") + defines + source.with_includes(self.file, set()) + agreed


class Tile:
    """A shape for the tile loop of kernels/tile.cuh, with the two kernels that are built on it."""

    def __init__(self, name: str, rows: int, columns: int, depth: int, stages: int, splits: int) -> None:
        self.name, self.rows, self.columns = name, rows, columns
        self.shared_bytes = 2 * stages * (rows + columns) * depth
        shape = {
            "TILE_ROWS": rows,
            "TILE_COLUMNS": columns,
            "DEPTH": depth,
            "STAGES": stages,
            "SPLITS": splits,
        }
        at_once = 200 * 1024 // self.shared_bytes  # as many as an H100 has shared memory for
        self.half_sweep, self.update = (
            Variant(f"{entry}_{name}", f"{entry}.cu", entry, job, 128, self.shared_bytes, shape, at_once)
            for entry, job in [("half_sweep", "HalfSweep"), ("update", "Update")]
        )

    @property
    def variants(self) -> list[Variant]:
        return [self.half_sweep, self.update]

    def grid(self, rows: int, width: int) -> tuple[int, int]:
        return ceil_div(rows, self.rows), ceil_div(width, self.columns)

    def blocks(self, rows: int, width: int) -> int:
        down, across = self.grid(rows, width)
        return down * across

    def suits(self, card: Card) -> bool:
        return self.shared_bytes <= card.shared_bytes


class Residence:
    """A shape for kernels/resident.cu: ``blocks`` blocks share the weights and run ``chains`` chains."""

    def __init__(self, blocks: int, chains: int) -> None:
        self.blocks, self.chains = blocks, chains
        self.name = f"{'cluster' if blocks > 1 else 'resident'}_{chains}"
        shape = {"BLOCKS": blocks, "CHAINS": chains}
        self.variant = Variant(self.name, "resident.cu", "resident", "Resident", 512, 0, shape)

    @property
    def variants(self) -> list[Variant]:
        return [self.variant]

    def _bands(self, widths: tuple[int, ...]) -> tuple[int, int, int]:
        """Of 16 units: the visible bands that a block owns, the hidden ones, and all the hidden ones."""
        visible, hidden = (ceil_div(width, 16) for width in widths)
        return ceil_div(visible, self.blocks), ceil_div(hidden, self.blocks), hidden

    def shared_bytes(self, widths: tuple[int, ...]) -> int:
        visible, hidden, all_hidden = self._bands(widths)
        weights, biases = 512 * visible * all_hidden, 64 * (2 * visible + hidden)
        shares, states = 64 * self.blocks * hidden, 32 * (visible + all_hidden)
        return weights + biases + self.chains * (shares + states)

    def warps(self, widths: tuple[int, ...]) -> int:
        visible, _, all_hidden = self._bands(widths)
        return min(self.variant.threads // 32, max(visible, all_hidden))

    def grid(self, rows: int) -> int:
        return self.blocks * ceil_div(rows, self.chains)

    def waves(self, card: Card, widths: tuple[int, ...], rows: int) -> int:
        """How many rounds of blocks the card needs. A multiprocessor has registers for 16 of these warps."""
        at_once = min(card.shared_bytes // self.shared_bytes(widths), 16 // self.warps(widths))
        return ceil_div(self.grid(rows), card.multiprocessors * at_once)

    def suits(self, card: Card) -> bool:
        return self.blocks == 1 or card.architecture >= 90

    def holds(self, card: Card, widths: tuple[int, ...]) -> bool:
        return self.suits(card) and self.shared_bytes(widths) <= card.shared_bytes


SMALL = Tile("small", rows=16, columns=32, depth=128, stages=4, splits=4)
MEDIUM = Tile("medium", rows=64, columns=64, depth=64, stages=3, splits=1)
LARGE = Tile("large", rows=128, columns=128, depth=64, stages=3, splits=1)
TILES = [SMALL, MEDIUM, LARGE]
RESIDENCES = [Residence(blocks, chains) for blocks in (1, 8) for chains in (8, 16)]

SITES = Variant("sites", "sites.cu", "sites", "HalfSweep")
MOMENTS = Variant("moments", "moments.cu", "moments", "Learners", 256, 2048, {"COLUMNS": 16})
BIASES = Variant("biases", "biases.cu", "biases", "Learners", 128)
GATHER, COPY, EXCHANGE, TOTAL = (
    Variant(job.lower(), "rows.cu", job.lower(), job) for job in ("Gather", "Copy", "Exchange", "Total")
)
ADVANCE = Variant("advance", "rows.cu", "advance", "Advance")
PLAIN = [SITES, MOMENTS, BIASES, GATHER, COPY, EXCHANGE, TOTAL, ADVANCE]

# The architectures on which a cluster has passed scripts/gpu_check and won in benchmarks/gpu_sweep.py.
CLUSTER_WINS_ON: tuple[int, ...] = ()
# Past this many waves the tiled path has enough chains to fill the card, and reuses each weight more.
MOST_WAVES = 4


def variants_for(card: Card) -> list[Variant]:
    shapes: list[Tile | Residence] = [*TILES, *RESIDENCES]
    return PLAIN + [variant for shape in shapes if shape.suits(card) for variant in shape.variants]


def choose_tile(card: Card, rows: int, width: int, terms: int) -> Tile:
    """The largest tile that keeps most of the card busy. ``terms`` is the length of each sum."""
    busy = 3 * card.multiprocessors // 4
    if LARGE.suits(card) and min(rows, width, terms) >= 256 and LARGE.blocks(rows, width) >= 2 * busy:
        return LARGE
    return MEDIUM if MEDIUM.blocks(rows, width) >= busy and rows > SMALL.rows else SMALL


def choose_residence(
    card: Card, widths: tuple[int, ...], rows: int, sweeps: int, forced: bool
) -> Residence | None:
    """One block before a cluster, then the fewest waves, then the fewest chains. None for the tiled path."""
    fitting = [shape for shape in RESIDENCES if shape.holds(card, widths)]
    if not forced:
        fitting = [
            shape
            for shape in fitting
            if sweeps > 1  # one sweep does not repay loading the weights
            and shape.waves(card, widths, rows) <= MOST_WAVES
            and (shape.blocks == 1 or card.architecture in CLUSTER_WINS_ON)
        ]
    return min(fitting, key=lambda s: (s.blocks, s.waves(card, widths, rows), s.chains), default=None)
