"""The layers to measure or tune: the project's own, or those of a user's table."""

import csv
import fnmatch
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from faltung.bench import table

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    family: str
    transposed: bool
    n: int
    cin: int
    cout: int
    groups: int
    size: Shape
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    output_pad: Shape

    @property
    def output_size(self) -> Shape:
        sizes = []
        for axis, size in enumerate(self.size):
            stride = self.stride[axis]
            shrink = self.dilation[axis] * (self.kernel[axis] - 1) + 1 - 2 * self.pad[axis]
            if self.transposed:
                sizes.append((size - 1) * stride + shrink + self.output_pad[axis])
            else:
                sizes.append((size - shrink) // stride + 1)
        return tuple(sizes)

    @property
    def shapes(self) -> dict[str, Shape]:
        outer, inner = (self.cin, self.cout) if self.transposed else (self.cout, self.cin)
        return {
            "x": (self.n, self.cin, *self.size),
            "w": (outer, inner // self.groups, *self.kernel),
            "y": (self.n, self.cout, *self.output_size),
        }

    @property
    def flops(self) -> int:
        windows = math.prod(self.size if self.transposed else self.output_size)
        return 2 * self.n * windows * math.prod(self.shapes["w"])

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.shapes.values()))


def read(path: Path | None = None, *, cpu: bool = False, encoding: str = "utf-8") -> list[Layer]:
    """The layers of a file, or the project's own. `cpu` takes their smaller batches and sizes."""
    source = path or resources.files("faltung.bench") / "layers.tsv"
    layers: dict[str, Layer] = {}
    try:
        for row in table.rows(source.read_bytes().decode(encoding)):
            layer = _layer(row, cpu)
            if layers.setdefault(layer.name, layer) is not layer:
                raise row.fault("name", "is the name of an earlier layer too")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{source}: byte {error.start + 1} is not {error.encoding} text; save the table as CSV "
            "in UTF-8, or name its --encoding, such as utf-16 or cp1252"
        ) from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{source}: {error}") from None
    if not layers:
        raise ValueError(f"{source}: no layer follows the header")
    return list(layers.values())


def select(layers: list[Layer], families: Sequence[str], names: Sequence[str]) -> list[Layer]:
    """The layers in any of the families whose name fits any of the patterns. None means all."""
    known = dict.fromkeys(layer.family for layer in layers)
    for family in families:
        if family not in known:
            raise ValueError(f"no family is called {family!r}; there are {', '.join(known)}")
    layers = [layer for layer in layers if not families or layer.family in families]
    kind = f"layer in {', '.join(families)}" if families else "layer"
    wanted = matching([layer.name for layer in layers], names, kind)
    return [layer for layer in layers if layer.name in wanted]


def matching(every: list[str], patterns: Sequence[str], kind: str) -> set[str]:
    """The names that fit any of the patterns, or all if there are none."""
    wanted = set() if patterns else set(every)
    for name in patterns:
        found = [name] if name in every else fnmatch.filter(every, name)
        if not found:
            raise ValueError(f"no {kind} is called {name!r}{table.suggestion(name, every)}")
        wanted.update(found)
    return wanted


def tabulate(layers: Iterable[Layer]) -> str:
    """The layers as a table that `read` accepts."""
    columns = ["name", "family", "op", "n", "cin", "cout", "groups"]
    columns += ["size", "kernel", "stride", "pad", "dilation", "output_pad"]
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    for layer in layers:
        fields = vars(layer) | {"op": "convT" if layer.transposed else "conv"}
        values = (fields[column] for column in columns)
        writer.writerow("x".join(map(str, v)) if isinstance(v, tuple) else v for v in values)
    return text.getvalue().rstrip()


def _layer(row: table.Row, cpu: bool) -> Layer:
    n, size = ("cpu_" + c if cpu and "cpu_" + c in row.cells else c for c in ("n", "size"))
    rank = len(row.numbers("size", (1, 2, 3)))
    if row.text("op").lower() not in ("conv", "convt"):
        raise row.fault("op", "must be conv or convT")
    layer = Layer(
        name=row.cells.get("name", f"line{row.number}"),
        family=row.text("family"),
        transposed=row.text("op").lower() == "convt",
        n=row.numbers(n, (1,))[0],
        cin=row.numbers("cin", (1,))[0],
        cout=row.numbers("cout", (1,))[0],
        groups=row.numbers("groups", (1,))[0],
        size=row.per_axis(size, rank),
        kernel=row.per_axis("kernel", rank),
        stride=row.per_axis("stride", rank),
        pad=row.per_axis("pad", rank, least=0),
        dilation=row.per_axis("dilation", rank),
        output_pad=row.per_axis("output_pad", rank, least=0),
    )
    if layer.cin % layer.groups or layer.cout % layer.groups:
        raise row.fault("groups", f"must divide cin ({layer.cin}) and cout ({layer.cout})")
    if any(layer.output_pad) and not layer.transposed:
        raise row.fault("output_pad", "must be 0 unless op is convT")
    limits = map(max, layer.stride, layer.dilation)
    if any(extra >= limit for extra, limit in zip(layer.output_pad, limits, strict=True)):
        raise row.fault("output_pad", "must be below the stride or the dilation")
    if min(layer.output_size) < 1:
        raise row.fault(size, "is too small to give an output with this kernel and pad")
    return layer
