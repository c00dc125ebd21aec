"""Layout is only strides: any view is as good as its dense copy."""

import pytest

from .case import Case
from .families import fused, in_turn, small, varied, viewed
from .harness import check
from .memory import VIEWS


@pytest.mark.parametrize("view", [*VIEWS, "sliced+misaligned"])
def test_views(device, view):
    cases = viewed(in_turn(small(48, seed=view)), view, orders=["first", "last", "shuffled"])
    check(varied(cases, data="integers", precision="strict"), device)


def test_views_of_the_bias_and_addend(device):
    layer = Case(n=2, cin=3, cout=5, size=(6, 7), taps=3, beta=1, via="plan", dtype="float16")
    cases = [
        layer.but(bias=f"first+{view}", addend=f"last+{view}", wide=wide, seed=seed)
        for seed, view in enumerate(VIEWS)
        for wide in (False, True)
    ]
    gradients = [
        layer.but(compute="bias_grad", y=f"last+{view}", bias="first+sliced+reversed", addend="out")
        for view in VIEWS
    ]
    check(cases + gradients, device)


ODD_ROWS = [
    Case.parse(f"{line} x=first y=first")
    for line in [
        "forward n=2 cin=16 cout=40 size=1001 taps=3 padding=1",
        "forward n=3 cin=24 cout=19 size=13x23 taps=3 padding=1",
        "input_grad n=2 cin=24 cout=16 size=701 taps=3 stride=2",
        "forward n=2 cin=16 cout=20 size=5x45 taps=2x4 stride=1x3 transposed=True",
        "forward n=2 cin=16 cout=16 size=151 taps=8 stride=4 padding=1 transposed=True",
    ]
]


@pytest.mark.in_full("implicit", "tiled")
@pytest.mark.parametrize("kind", [{"dtype": "bfloat16"}, {"precision": "tf32"}], ids=str)
def test_rows_that_start_anywhere_in_a_sector(device, kind):
    cases = varied(ODD_ROWS, data="integers", **kind)
    check([*cases, *fused(cases, "integers")], device, configs=2, engines=["implicit", "tiled"])
