"""The corners of a weight gradient that is one matrix product over the pixels of the batch."""

import pytest

from .case import HALF_TYPES, Case
from .families import fused, varied
from .harness import check

pytestmark = pytest.mark.in_full("implicit")

LINES = [
    # Steps that cross rows, planes and samples, and a last one that is nearly empty.
    "n=5 cin=64 cout=128 size=7x7 taps=3 padding=1",
    "n=3 cin=32 cout=64 size=7x9x11 taps=3 stride=2 padding=1",
    "n=2 cin=16 cout=24 size=21x23 taps=3x4 stride=2x3 dilation=3x2 padding=4:1x0:5 flip=True",
    "n=2 cin=40 cout=72 size=70 taps=16 stride=8 padding=4 transposed=True",
    "cin=64 cout=8 size=3x3 taps=3",
    # Channels that end within a box, an N tile and a group of four.
    "n=2 cin=72 cout=328 size=100 taps=3 dilation=40 padding=40",
    "n=2 cin=45 cout=131 size=9x15 taps=2 x=last+cropped y=last+cropped",
    # Tensors that are read channels first, in planes that end within a step.
    "n=3 cin=48 cout=72 size=6x12 taps=3 padding=1 y=first",
    "n=3 cin=136 cout=20 size=2x2x26 taps=1 x=first y=first",
    "n=2 cin=24 cout=200 size=10x20 taps=1 x=first",
    "n=4 cin=200 cout=40 size=9x9 taps=1",
    # And those that must be copied first.
    "n=3 cin=35 cout=50 size=9x7 taps=3 stride=2 x=first y=first",
    "cin=210 cout=100 size=5x7 taps=2 x=first y=first",  # with long gaps between the pixels
]

LAYERS = [
    Case.parse(f"weight_grad x=last y=last {line}").but(
        w=("last", "first")[index % 2], dtype=HALF_TYPES[index // 2 % 2], seed=index
    )
    for index, line in enumerate(LINES)
]


def test_layers(device):
    check(varied(LAYERS, data="integers", precision="strict"), device, configs=3)


TF32 = varied(LAYERS, dtype="float32", precision="tf32")


@pytest.mark.parametrize("data", ["integers", "unrounded", "inf"])
def test_tf32(device, data):
    check(varied(TF32, data=data), device, engines=["implicit"], configs=3)


def test_tf32_with_an_epilogue(device):
    check(fused(TF32, "integers"), device, engines=["implicit"])


@pytest.mark.parametrize("wide", [False, True])
def test_results_written_without_a_workspace(device, wide):
    cases = varied(LAYERS[wide * 4 : 7 + wide * 4], wide=wide, workspace_limit=0)
    check(fused(cases, "integers"), device, configs=2)


def _split(case, tile, blocks):
    a_box, consumers, subtiles, block_n = tile
    return case, (
        f"implicit:staged=0,a_box={a_box},consumers={consumers},subtiles={subtiles},"
        f"block_n={block_n},block_k=32,multicast=1,split_k={blocks},split_k_waves=0"
    )


# Splits of unequal length, and blocks that own one column, or only some past the last channel.
SPLITS = [
    _split(LAYERS[0], (64, 3, 1, 128), 4),
    _split(LAYERS[1], (32, 2, 2, 64), 2),
    _split(LAYERS[0].but(cout=8), (64, 1, 1, 8), 8),
    _split(LAYERS[5], (16, 2, 1, 64), 4),
    _split(LAYERS[8], (16, 1, 3, 24), 8),
    _split(LAYERS[10], (16, 1, 1, 40), 8),
    _split(LAYERS[7].but(dtype="float32", precision="tf32", n=5), (32, 2, 1, 72), 4),
]


@pytest.mark.parametrize("data", ["integers", "nan"])
def test_splits_that_add_up_in_a_cluster(device, data):
    cases, algorithms = zip(*SPLITS, strict=True)
    cases = fused(cases, data)
    check(cases, device, engines=["implicit"], named=dict(zip(cases, algorithms, strict=True)))


@pytest.mark.parametrize("data", ["nan", "inf"])
def test_nan_and_infinity_are_confined(device, data):
    check(varied(LAYERS, data=data, precision="strict"), device)
