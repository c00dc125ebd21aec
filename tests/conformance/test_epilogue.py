"""The per-channel scale and activation weight, and the moments that a convolution gives."""

import math

import pytest

from .case import Case
from .families import ORDERS, fused, small, varied
from .harness import check, compile_all
from .trial import Trial, wait

# Each engine serves one of these.
LAYERS = [
    Case.parse(f"forward n=2 {line} x={order} y={order}")
    for line in (
        "cin=16 cout=40 size=3x7x16 taps=3 padding=1 dtype=bfloat16",
        "cin=16 cout=6 size=9x12 taps=4 stride=2 padding=1 transposed=True dtype=float16",
        "cin=24 cout=24 groups=24 size=13x24 taps=7 padding=3 dtype=float16",
        "cin=16 cout=24 size=9x16 taps=3 padding=1 precision=tf32",
    )
    for order in ORDERS
]

HALO = (
    "halo staged=0 block_n=32 block_k=16 depth_in_n=0 resident=0 consumers=2 patches=1 patches_w=2"
)
IMPLICIT = (
    "implicit staged=0 block_n=32 block_k=16 consumers=2 subtiles=1 pingpong=0 slide=0 resident=0 "
    "multicast=0 split_k=1"
)
TILED = "tiled"

# Each with an engine, and the fields in which its config differs from those above. On the
# simulator's four multiprocessors, blocks keep their sums over several tiles and samples.
FUSED = [
    # Tiles that end within rows and columns, and channels that end within a slot and a block.
    ("n=3 cout=72 size=19x21 y=last", HALO, ""),
    ("n=2 cout=88 size=18x40 y=first", HALO, "block_n=96 patches=2 patches_w=4"),
    ("n=2 cout=24 size=5x9x35 y=first", HALO, "depth_in_n=1 resident=1 patches=4 patches_w=8"),
    ("n=3 cout=37 size=300 y=last", HALO, "block_n=64 consumers=3 patches=2"),
    # Samples that fill an odd number of tiles, and rows of M that are no pixels.
    ("n=5 cout=72 size=9x15 y=last", IMPLICIT, "slide=1 pingpong=1 consumers=3"),
    ("n=3 cout=88 size=3x6x7 y=first", IMPLICIT, "block_n=96 multicast=1"),
    ("n=2 cout=120 size=23x22 stride=2 y=last", IMPLICIT, "block_n=64 multicast=2 subtiles=2"),
    ("n=2 cout=13 size=6x5 dilation=1x20 y=last", IMPLICIT, "block_n=16 slide=1"),
    ("n=3 cout=32 size=7x6 stride=2 transposed=True y=first", IMPLICIT, "resident=1 pingpong=1"),
    # Stems, and groups.
    ("n=2 cin=1 cout=32 size=6x11x20 y=last", TILED, ""),
    ("n=3 cin=3 cout=72 size=35x37 taps=5 stride=2 y=first", TILED, ""),
    ("n=2 cin=16 cout=40 groups=4 size=9x24 y=first", TILED, ""),
]


def _case(line, index):
    case = Case.parse(f"forward cin=16 taps=3 padding=half x=last w=last bias=first {line}")
    return case.but(dtype=("float16", "bfloat16")[index % 2], seed=index, via="plan")


def _fused_algorithm(trial, plain, changes):
    engine, *fields = plain.split()
    if not fields:
        return next(":".join(c) for c in trial.candidates([engine]) if c[1].endswith("moments=1"))
    config = dict(word.split("=") for word in [*fields, *changes.split(), "moments=1"])
    return f"{engine}:" + ",".join(f"{name}={value}" for name, value in config.items())


def fused_jobs(device, rows=FUSED, **changes):
    """Trials of those rows that the device has engines for, each with its algorithm."""
    jobs = []
    for index, (line, plain, fields) in enumerate(rows):
        trial = Trial(_case(line, index).but(**changes), device)
        if device != "cpu" and trial.candidates([plain.split()[0]]):
            jobs.append((trial, [_fused_algorithm(trial, plain, fields)]))
    if not jobs:
        pytest.skip(f"{device} has no engine whose epilogue gives moments")
    compile_all(jobs, device)
    for trial, _ in jobs:
        trial.fill()
    return [(trial, algorithm) for trial, (algorithm,) in jobs]


def assert_right(jobs):
    complaints = {f"{name} {trial.case}": trial.complaint(name) for trial, name in jobs}
    assert not {line: complaint for line, complaint in complaints.items() if complaint}


@pytest.mark.in_full("halo", "implicit", "portable", "tiled", "banded", "depthwise", "winograd")
@pytest.mark.parametrize(
    "terms",
    [
        {"activation": "snake", "activation_weight": "first+sliced", "bias": "first", "alpha": 0.1},
        {
            "activation": "prelu",
            "activation_weight": "first",
            "addend": "out",
            "beta": 2,
            "wide": True,
        },
    ],
    ids=["snake", "prelu"],
)
def test_every_engine_takes_a_scale_and_an_activation_weight(device, terms):
    data = "integers" if terms["activation"] == "prelu" else "normal"
    check(varied(LAYERS, scale="first", data=data, **terms), device)


@pytest.mark.parametrize("moments", ["sample", "batch"])
def test_every_engine_gives_moments(device, moments):
    cases = [*LAYERS[::3], *fused([case for case in small(12, seed=moments) if case.n])]
    check(varied(cases, moments=moments), device)


def test_moments_need_no_workspace(device):
    check(varied(LAYERS[:2], moments="sample", workspace_limit=0), device)


@pytest.mark.parametrize("moments", ["sample", "batch"])
def test_moments_from_the_epilogue(device, moments):
    assert_right(fused_jobs(device, moments=moments))


@pytest.mark.parametrize("data", ["offset", "step", "nan"])
def test_large_means_overflowing_squares_and_a_samples_nan(device, data):
    assert_right(fused_jobs(device, moments="sample", data=data, dtype="float16", bias=None))


def test_a_padded_border_far_from_the_mean(device):
    rows = [
        ("n=3 size=576 padding=2:0 cout=32 y=first", HALO, "patches=4 patches_w=4"),
        *[("n=3 cin=1 size=16x32 taps=1x2 padding=0:0x1:0 cout=32 y=first", TILED, "")] * 2,
    ]
    assert_right(fused_jobs(device, rows, moments="batch", data="offset", bias=None))


def test_lanes_that_share_a_channel_have_other_pixels(device):
    line = "n=2 cout=40 size=19x24 y=first"
    rows = [(line, HALO, f"patches=4 patches_w={wide}") for wide in (1, 8)]
    assert_right(fused_jobs(device, rows, moments="sample"))


def test_a_constant_channel_is_exact(device):
    jobs = fused_jobs(device, FUSED[::2], moments="batch", data="ones", alpha=0, bias="first")
    assert_right(jobs)
    for trial, _ in jobs:
        mean, variance = trial.tensors["moments"].view
        assert (mean == 1).all()
        assert (variance == 0).all()


def test_moments_follow_the_addend_and_the_activation(device):
    terms = {"scale": "first", "activation": "silu", "addend": "out", "beta": 1}
    assert_right(fused_jobs(device, FUSED[:9:2], moments="sample", **terms))


def _with_biases(jobs, biases):
    """Runs each job with these as its first biases, checks the moments, and gives the result."""
    for trial, algorithm in jobs:
        for channel, bias in enumerate(biases):
            trial.tensors["bias"].view[channel] = bias
        trial.originals["bias"] = trial.tensors["bias"].block.clone()
        _, result = next(trial.runs(algorithm))
        wait(trial.device)
        assert not trial.moments_complaint(result)
        yield result


def test_a_nan_stays_in_its_channel(device):
    for result in _with_biases(fused_jobs(device, moments="sample"), [0, 1, 2, 3, 4, math.nan]):
        assert result[:, 5].isnan().all()


@pytest.mark.parametrize(("moments", "alpha"), [("sample", 2.0**51), ("batch", 0)])
def test_bfloat16_whose_squares_leave_float32(device, moments, alpha):
    jobs = fused_jobs(device, FUSED[1::4], moments=moments, dtype="bfloat16", alpha=alpha)
    for result in _with_biases(jobs, [1e19, -3e38, 1e30, 1.3e-21, 1e-37, 3e18]):
        assert result.isfinite().all()


def test_a_part_for_each_of_many_tiles(device):
    """Each sample is a tile, and there are so many that several warps merge a channel's parts."""
    rows = [(f"n={n} cin=1 cout=8 size=2x2x3 y=first", TILED, "") for n in (1550, 300)]
    assert_right(fused_jobs(device, rows, moments="batch"))
