"""What only a CPU varies: its instruction set, its thread count, and blocks sized for its caches.

The rest of the suite runs with the best instruction set that FALTUNG_CPU_ISA allows.
"""

import random

import pytest

from . import native
from .case import PASSES, Case
from .families import blocked, fused, grouped, in_passes, in_turn, small, varied
from .harness import check

INSTRUCTION_SETS = ("plain", "avx2", "avx512", "neon")
PRODUCTS = 2e8
GEOMETRY = (1, 2, 3, 3, 5, 9), (1, 1, 2, 3), (1, 1, 2, 5)  # taps, strides and dilations


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, use_instructions):
    use_instructions(request.param)


def check_plans(cases, configs=1):
    check(varied(cases, via="plan"), "cpu", configs, PRODUCTS)


def test_small_layers_with_each_instruction_set(instruction_set):
    exact = varied(in_turn(small(60, seed=11)), data="integers", precision="strict")
    check_plans([*exact, *fused(in_turn(small(60, seed=12)))], configs=2)


def test_large_layers_with_each_instruction_set(instruction_set):
    check_plans(fused(in_turn([*grouped(12, seed=2), *blocked(6, seed=2)])))


@pytest.mark.parametrize(
    ("instructions", "dtype"),
    [*((name, "float32") for name in INSTRUCTION_SETS), ("avx512", "bfloat16")],
)
def test_depthwise_layers_that_are_read_in_place(use_instructions, instructions, dtype):
    use_instructions(instructions)
    rng, layers = random.Random(0), []
    widths = [16, 48, 7, 22, 41] if instructions == "avx512" else [16, 48]  # it masks its loads
    for seed in range(40):
        rank, channels = rng.choice([1, 2, 2, 3]), rng.choice(widths)
        choices = GEOMETRY if rank < 3 else [of[:3] for of in GEOMETRY]
        taps, stride, dilation = ([rng.choice(of) for _ in range(rank)] for of in choices)
        padding = [(rng.randint(0, 6), rng.randint(0, 6)) for _ in range(rank)]
        size = [
            d * (t - 1) + rng.choice([2, 7, 11, 30, 45] if rank < 3 else [2, 7])
            for t, d in zip(taps, dilation, strict=True)
        ]
        views = {role: rng.choice(["last", "last+cropped", "last+misaligned"]) for role in "xy"}
        geometry = {
            "size": size,
            "taps": taps,
            "stride": stride,
            "dilation": dilation,
            "padding": padding,
        }
        geometry = {name: tuple(value) for name, value in geometry.items()}
        layers.append(
            Case(n=2, cin=channels, cout=channels, groups=channels, seed=seed, **geometry, **views)
        )
    exact = varied(in_passes(layers[:30]), data="integers", precision="strict")
    # Its padded gradient is float32 whatever the type, and ends within a vector.
    reflected = Case.parse(
        f"input_grad cin={widths[-1]} cout={widths[-1]} groups={widths[-1]} size=30 taps=3"
        " padding=2 padding_mode=reflect x=last y=last data=integers"
    )
    cases = varied([*exact, reflected, *fused(in_passes(layers[30:]))], via="plan", dtype=dtype)
    named = dict.fromkeys(cases, "depthwise:columns=0,blocks=1,ring_kib=0")
    check(cases, "cpu", named=named)


@pytest.mark.parametrize(("channels", "blocks"), [(1024, 64), (528, 32), (4112, 256)])
def test_depthwise_units_of_many_channels(instruction_set, channels, blocks):
    """Each has several tiles, so that a thread keeps its weights or has to change them."""
    layer = Case.parse(
        f"forward n=2 cin={channels} cout={channels} groups={channels} size=75 taps=4 padding=3"
        " x=last y=last data=integers via=plan"
    )
    cases = [*in_passes([layer]), layer.but(bias="first", activation="relu")]
    named = dict.fromkeys(cases, f"depthwise:columns=0,blocks={blocks},ring_kib=0")
    check(cases, "cpu", named=named)


@pytest.mark.parametrize("ring_kib", [0, 32])
def test_narrow_depthwise_filters_at_each_remainder_of_a_row(instruction_set, ring_kib):
    layers = [
        Case.parse(
            f"forward cin=16 cout=16 groups=16 size=4x{width * stride} taps={2 + width % 2}"
            f" stride={stride} padding=1 x=last y=last data=integers via=plan"
        )
        for width in range(17, 41)
        for stride in (1, 2)
    ]
    cases = in_passes(layers)
    named = dict.fromkeys(cases, f"depthwise:columns=0,blocks=1,ring_kib={ring_kib}")
    check(cases, "cpu", named=named, engines=["depthwise"])


def test_phases_whose_taps_together_exceed_a_gemm(instruction_set):
    lines = [
        "cin=16 cout=64 size=9x10x11 taps=3 stride=2 padding=1",
        "cin=64 cout=132 size=330 taps=16 stride=8 padding=4",
        "cin=32 cout=256 size=16x18 taps=4 stride=2 padding=1",
    ]
    cases = [Case.parse(f"input_grad {line} x=last y=last w=last") for line in lines]
    cases = varied(cases, data="integers", via="plan")
    check(cases, "cpu", named=dict.fromkeys(cases, "direct:along=0,ahead=1,cache=25"))


def test_dense_layers_that_stay_in_their_tensors(instruction_set):
    lines = [
        "n=2 cin=19 cout=32 size=9x13 bias=first",
        "cin=32 cout=80 size=7x9x6 taps=2 stride=2 bias=first dtype=float64",
        "cin=32 cout=64 groups=2 size=900 taps=3 dilation=5 padding=5 bias=first",
        "cin=16 cout=16 size=40x41 taps=3 stride=2 padding=1 bias=first+sliced",
        "cin=16 cout=16 size=21x20 stride=3 alpha=-2",
    ]
    layers = varied([Case.parse(f"forward {line}") for line in lines], w="last", data="integers")
    views = ("last", "last+cropped", "last+reversed")
    cases = [case.but(x=view, y=view) for case in in_passes(layers, PASSES[:2]) for view in views]
    cases = varied(cases, via="plan")
    check(cases, "cpu", named=dict.fromkeys(cases, "direct:along=0,ahead=0,cache=0"))


@pytest.mark.parametrize("compute", PASSES)
def test_layers_of_many_blocks(compute):
    cases = in_passes(blocked(10, seed=compute), [compute])
    check([*varied(cases[:6], data="integers"), *cases[6:]], "cpu", 2, PRODUCTS)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_thread_counts(own_context, threads):
    native.check(native.library.fal_context_set_threads(native.context("cpu"), threads))
    cases = in_turn([*grouped(6, seed=threads), *blocked(3, seed=threads)])
    check_plans(varied(cases, data="integers"))
