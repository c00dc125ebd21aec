"""The least time that the hardware could take for a cell, from rates measured on the spot."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from faltung.bench import timing
from faltung.bench.cells import Cell

# Large enough to reach the peak rate, and to leave the caches.
MATRIX_SIDE = {"cpu": 1536, "cuda": 8192}
COPY_BYTES = {"cpu": 256 << 20, "cuda": 1 << 30}


@dataclass(frozen=True)
class Rates:
    flops: dict[str, float]  # per second, by type
    bytes: float  # read plus written per second

    def floor(self, cell: Cell) -> float:
        size: int = cell.layer.elements * getattr(torch, cell.type).itemsize
        return max(cell.layer.flops / self.flops[cell.type], size / self.bytes)


def measure(device: str, types: Iterable[str]) -> Rates:
    return Rates({name: _matrix_rate(device, name) for name in types}, copy_rate(device))


def _matrix_rate(device: str, name: str) -> float:
    if device == "cpu" and name != "float64":
        name = "float32"  # most CPUs compute the half types in it
    side = MATRIX_SIDE[torch.device(device).type]
    # Zeros would draw less power than real data, and reach a clock that no layer does.
    a, b, c = torch.randn(3, side, side, dtype=getattr(torch, name), device=device)
    products = [lambda: torch.mm(a, b.T, out=c)]
    if device == "cpu" and name == "float32":
        # That runs on MKL, which has about half the rate on AMD's processors. This runs on oneDNN.
        products.append(lambda: torch.conv2d(a[None, None].movedim(-1, 1), b[..., None, None]))
    return 2 * side**3 / min(timing.seconds(products, device))


def copy_rate(device: str) -> float:
    size = COPY_BYTES[torch.device(device).type]
    source, target = torch.ones(2, size // 4, dtype=torch.float32, device=device)
    return 2 * size / timing.seconds([lambda: target.copy_(source)], device)[0]
