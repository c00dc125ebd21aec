"""The corners of a forward pass or input gradient whose windows are the rows of one product."""

import pytest

from .case import HALF_TYPES, Case
from .families import ORDERS, fused, varied, viewed
from .harness import check
from .memory import VIEWS

pytestmark = pytest.mark.in_full("implicit")

PLAIN = (
    "staged=0 block_n=64 block_k=64 consumers=2 subtiles=1 pingpong=0 slide=0 resident=0 "
    "multicast=0 split_k=1"
)

# Small layers would never get most configs by their estimates, so each names its own.
FORWARD = [
    # Tiles that cross rows, planes and samples, and channels that end within a chunk and a block.
    ("n=5 cin=72 cout=88 size=7x7 taps=3 padding=1", "block_n=96 consumers=3"),
    (
        "n=3 cin=32 cout=48 size=7x9x11 taps=3 stride=2 padding=1",
        "block_k=32 subtiles=2 pingpong=1 resident=1",
    ),
    (
        "n=2 cin=16 cout=21 size=41x43 taps=3x4 stride=2x3 dilation=3x2 padding=4:1x0:5 flip=True",
        "block_n=32 block_k=16",
    ),
    ("cin=64 cout=8 size=3x3 taps=3", "block_n=16"),
    # Tiles whose outer taps, or all, see only padding.
    (
        "cin=16 cout=16 size=3x6x40 taps=3 dilation=2x4x1 padding=6:2x9:4x1:1",
        "block_n=16 block_k=16 subtiles=2 pingpong=1",
    ),
    # Sliding taps, in rows that share all, some or none of their padding.
    ("n=3 cin=64 cout=128 size=6x9 taps=3 padding=1", "block_n=128 slide=1 multicast=1"),
    ("n=3 cin=40 cout=32 size=9x14 taps=2x4 dilation=1x2 padding=0:0x5:1", "block_n=32 slide=1"),
    ("n=2 cin=24 cout=64 size=230 taps=7 dilation=5", "block_k=32 subtiles=2 pingpong=1 slide=1"),
    # Results that are channels first, in vectors of 8, 4, 2 and 1.
    ("n=2 cin=16 cout=72 size=264 taps=3 padding=1 y=first", "block_n=96 block_k=16 slide=1"),
    ("n=3 cin=32 cout=100 size=6x10 taps=3 padding=1 y=first", "block_k=32 multicast=2"),
    ("n=3 cin=16 cout=32 size=5x6 taps=2 padding=same y=first w=first", "block_n=32 block_k=16"),
    (
        "n=2 cin=35 cout=50 size=7x7 taps=3 padding=1 x=first y=first w=first",
        "staged=1 consumers=3",
    ),
    # Sources that are read channels first.
    (
        "n=3 cin=48 cout=72 size=6x12 taps=1 x=first y=first w=first",
        "block_n=96 subtiles=2 pingpong=1",
    ),
    ("n=2 cin=32 cout=32 size=5x4x6 taps=3x1x1 padding=half x=first", "block_n=32 block_k=32"),
    # Long sums.
    ("n=2 cin=136 cout=40 size=7x7 taps=3 padding=1", ""),
    ("cin=128 cout=120 size=4x5x5 taps=3x1x3 padding=half y=first", "multicast=2"),
    # Split-K, whose ranges start within the taps, and with more blocks than loads that count.
    ("cin=136 cout=40 size=7x7 taps=3 padding=1", "split_k=4"),
    (
        "cin=72 cout=24 size=3x5x9 taps=3 padding=half y=first",
        "block_n=32 consumers=3 slide=1 split_k=2",
    ),
    ("cin=64 cout=16 size=1x1 taps=3 padding=1", "block_n=16 split_k=8"),
]

BACKWARD = [
    ("n=3 cin=128 cout=72 size=7x7 taps=3 padding=1", "block_n=128 multicast=1"),
    # Phases in turns, of which some have no taps or no positions.
    (
        "n=4 cin=40 cout=32 size=7x9x11 taps=3 stride=2 padding=1",
        "block_k=32 subtiles=2 pingpong=1",
    ),
    (
        "n=2 cin=16 cout=24 size=20x23 taps=2x3 stride=3x4 dilation=2 padding=0:1x3:0",
        "block_n=16 block_k=32",
    ),
    (
        "n=3 cin=24 cout=16 size=2x33 taps=2x14 stride=3x14 padding=2:2x0:0 w=first",
        "block_n=32 block_k=16",
    ),
    # Phases that share a work tile, with stores along the channels and along the pixels.
    (
        "n=2 cin=32 cout=64 size=6x10x12 taps=2 stride=2",
        "block_n=32 subtiles=2 pingpong=1 slide=1 resident=1",
    ),
    ("n=2 cin=13 cout=32 size=9x31 taps=3x2 stride=2x3 padding=1", "block_n=16 block_k=32 slide=1"),
    ("n=2 cin=64 cout=64 size=15x15 taps=3 stride=2 padding=1 x=first", "slide=1 consumers=3"),
    (
        "n=2 cin=40 cout=32 size=640 taps=16 stride=8 padding=4 x=first",
        "block_n=32 block_k=32 slide=1",
    ),
    (
        "n=2 cin=20 cout=16 size=520 taps=7 stride=5 dilation=2 x=first",
        "block_n=32 block_k=16 slide=1",
    ),
    (
        "cin=32 cout=256 size=9x10 taps=3 stride=1x2 padding=1 x=first",
        "block_n=32 slide=1",
    ),
    ("cin=32 cout=192 size=60 taps=4 stride=2 x=first", "block_n=32 slide=1 split_k=2"),
]

# Several waves on a GPU, the last of them poorly filled.
LARGE = [
    "forward n=9 cin=256 cout=256 size=65x65 taps=3 dilation=12 padding=12",
    "forward n=70 cin=128 cout=320 size=28x28 taps=3 stride=2 padding=1",
    "input_grad n=2 cin=32 cout=64 size=63x64x66 taps=3 stride=2 padding=1",
    "input_grad n=5 cin=256 cout=128 size=15999 taps=3 stride=2",
]


def _algorithm(changes):
    config = dict(word.split("=") for word in f"{PLAIN} {changes}".split())
    return "implicit:" + ",".join(f"{name}={value}" for name, value in config.items())


def _case(compute, line, index):
    case = Case.parse(f"{compute} x=last y=last w=last {line}")
    return case.but(dtype=HALF_TYPES[index // 2 % 2], precision="strict", seed=index)


NAMED = {
    _case(compute, line, index): _algorithm(changes)
    for compute, lines in (("forward", FORWARD), ("input_grad", BACKWARD))
    for index, (line, changes) in enumerate(lines)
}
LAYERS = list(NAMED)


def _check_named(cases, device):
    """The cases are variants of LAYERS, in their order."""
    named = dict(zip(cases, NAMED.values(), strict=True))
    check(cases, device, cpu_products=1e6, named=named)


@pytest.mark.parametrize("data", ["integers", "nan"])
def test_layers(device, data):
    _check_named([case.but(data=data) for case in LAYERS], device)


def test_fused_result(device):
    _check_named(fused(LAYERS, "integers"), device)


def test_views(device):
    views = zip(varied(LAYERS[::3], data="integers"), VIEWS * 2, strict=False)
    check([viewed([c], view, orders=ORDERS)[0] for c, view in views], device, cpu_products=1e6)


@pytest.mark.parametrize("order", ORDERS)
def test_many_waves(device, order):
    cases = [Case.parse(line).but(dtype="bfloat16", x=order, y=order, w=order) for line in LARGE]
    if device == "cpu":
        pytest.skip("these layers are there to fill a GPU")
    check(varied(cases, data="integers"), device, configs=3)
