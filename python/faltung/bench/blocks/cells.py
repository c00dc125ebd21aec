"""The blocks to measure, their floor, and what is found, as plain values."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import resources

from faltung._frameworks.sketch import ITEM_BYTES
from faltung.bench.layers import Shape, matching

PASSES = ("forward", "backward")
PEERS = ("eager", "compile")

# The shared memory of a Hopper multiprocessor, which is less than a CPU core's L2.
ON_CHIP_BYTES = 227 << 10


@dataclass(frozen=True)
class Block:
    name: str
    norm: str | None
    groups: int
    n: int
    channels: int
    size: Shape
    activation: str | None
    addend: bool
    trains: bool

    @property
    def shape(self) -> Shape:
        return (self.n, self.channels, *self.size)

    @property
    def sets(self) -> Shape | None:
        """The shape of the means that the backward pass needs, if it needs any."""
        shapes = {
            "batch": (self.channels,),
            "instance": (self.n, self.channels),
            "group": (self.n, self.groups),
        }
        return shapes.get(self.norm or "")


@dataclass(frozen=True)
class Cell:
    block: Block
    type: str
    layout: str
    compute: str  # one of PASSES

    @property
    def tensor_bytes(self) -> int:
        return math.prod(self.block.shape) * ITEM_BYTES[self.type]

    @property
    def moves(self) -> int:
        """How often the floor reads or writes that many bytes."""
        sets = self.block.sets
        read_twice = sets is not None and self.tensor_bytes / math.prod(sets) > ON_CHIP_BYTES
        sources = 1 if self.compute == "forward" else 2
        return sources * (2 if read_twice else 1) + 1 + self.block.addend

    def __str__(self) -> str:
        return f"{self.block.name} {self.compute} {self.layout}"


@dataclass
class Outcome:
    """One cell's figures. Only an outcome whose status is "ok" has times."""

    floor_seconds: float
    status: str = "ok"  # or "wrong" or "failed"
    note: str | None = None
    config: str | None = None
    seconds: float | None = None
    error: float | None = None
    peer_seconds: dict[str, float] = field(default_factory=dict)
    peer_errors: dict[str, float] = field(default_factory=dict)

    def speedup(self, peer: str) -> float | None:
        theirs = self.peer_seconds.get(peer)
        return theirs / self.seconds if theirs and self.seconds else None

    @property
    def over_floor(self) -> float | None:
        return self.seconds and self.seconds / self.floor_seconds


def read(patterns: Sequence[str], *, cpu: bool) -> list[Block]:
    """The blocks whose name fits any pattern, or all. `cpu` takes smaller batches and sizes."""
    text = (resources.files("faltung.bench.blocks") / "blocks.tsv").read_text()
    rows = list(csv.DictReader(text.splitlines(), delimiter="\t"))
    wanted = matching([row["name"] for row in rows], patterns, "block")
    return [_block(row, "cpu_" if cpu else "") for row in rows if row["name"] in wanted]


def _block(row: dict[str, str], prefix: str) -> Block:
    given = {column: value for column, value in row.items() if value != "-"}
    return Block(
        name=row["name"],
        norm=given.get("norm"),
        groups=int(given.get("groups", 1)),
        n=int(row[prefix + "n"]),
        channels=int(row["channels"]),
        size=tuple(map(int, row[prefix + "size"].split("x"))),
        activation=given.get("activation"),
        addend=row["addend"] == "1",
        trains=row["trains"] == "1",
    )


def tabulate(blocks: Iterable[Block]) -> str:
    def spell(value: object) -> str:
        if isinstance(value, tuple):
            return "x".join(map(str, value))
        return "-" if value is None else str(int(value) if isinstance(value, bool) else value)

    rows = [vars(block) for block in blocks]
    return "\n".join(["\t".join(rows[0]), *("\t".join(map(spell, row.values())) for row in rows)])
