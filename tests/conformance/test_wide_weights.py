"""Float32 weights beside 16-bit images, which are rounded as they are packed or by a first plan."""

import pytest
import torch

import faltung

from .case import HALF_TYPES, Case
from .families import fused, in_passes, in_turn, normalising, small, upsampled, varied, viewed
from .harness import check
from .memory import VIEWS
from .trial import Trial

READING = ("forward", "input_grad")

# Every engine that a GPU takes by default serves one of them.
LAYERS = [
    Case.parse(f"forward wide_weight=True via=plan {line}")
    for line in [
        "n=2 cin=24 cout=40 size=3x9x8 taps=3 padding=1 x=last y=last dtype=bfloat16",
        "n=2 cin=64 cout=72 size=7x8 x=last w=last y=last dtype=float16",
        "cin=8 cout=8 groups=8 size=16x24 taps=7 padding=3 dtype=bfloat16",
        "cin=16 cout=8 size=8x12 taps=3 padding=1 upsample=2 flip=True dtype=float16",
    ]
]
RANDOM = varied([case for case in small(80, seed=41) if case.dtype in HALF_TYPES], wide_weight=True)


@pytest.mark.in_full("halo", "implicit", "portable", "tiled", "banded", "depthwise")
@pytest.mark.parametrize("compute", READING)
def test_every_engine(device, compute):
    check(in_passes(LAYERS, [compute]), device)


def test_any_geometry_with_a_fused_result(device):
    check(fused(in_turn([*RANDOM, *upsampled(RANDOM[:10])], READING)), device)


def test_with_an_input_norm_and_moments(device):
    check(varied(normalising(LAYERS), moments="sample"), device)


@pytest.mark.parametrize("view", VIEWS)
def test_views(device, view):
    check(viewed(in_turn(RANDOM[:6], READING), view, roles="w"), device)


def test_an_empty_sum(device):
    check([LAYERS[1].but(cin=0, bias="first")], device)


@pytest.mark.parametrize(
    ("dtype", "weights", "rounded"),
    [
        (torch.bfloat16, [1 + 2**-8, 1 + 3 * 2**-8, 3.4e38], [1, 1 + 2**-6, torch.inf]),
        (torch.float16, [1 + 2**-11, 2**-25, 65520], [1, 0, torch.inf]),
    ],
)
def test_weights_round_to_nearest_even(device, dtype, weights, rounded):
    w = torch.tensor(weights, device=device).view(3, 1, 1)
    y = faltung.conv(torch.full((1, 1, 8), 3, dtype=dtype, device=device), w)
    assert torch.equal(y[0, :, 0].cpu(), (3 * torch.tensor(rounded)).to(dtype))


def test_the_copy_counts_as_workspace():
    call = Trial(LAYERS[1].but(via="python", workspace_limit=0), "cpu").call("auto")
    with pytest.raises(faltung.UnsupportedError, match="needs 9216 bytes of workspace"):
        call()
