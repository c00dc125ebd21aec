"""Each output depends on its own window alone: on each local engine, with data as users have it."""

import pytest
import torch

import faltung

from . import reference
from .case import PASSES, Case
from .data import FOR_LOCAL_ENGINES
from .families import fused, grouped, in_passes, in_turn, small, varied
from .harness import check
from .trial import Trial

# Layers for which a GPU's kernels multiply by zeros that are no weights.
LINES = [
    # Banded matrices: 1D, 2D with several steps and with dilation, and 3D.
    "forward n=2 cin=5 cout=5 groups=5 size=600 taps=31 padding=causal",
    "forward n=3 cin=8 cout=8 groups=8 size=30x40 taps=5x21 padding=half",
    "input_grad n=2 cin=16 cout=16 groups=16 size=20x24 taps=3 dilation=2x3 padding=2",
    "forward n=1 cin=4 cout=4 groups=4 size=12x14x24 taps=3x5x5 padding=half",
    # Merged groups.
    "forward n=2 cin=24 cout=24 groups=6 size=18x24 taps=3 padding=1",
    "input_grad n=2 cin=10 cout=15 groups=5 size=17x24 taps=3 stride=2 padding=1",
    # Neighbouring outputs, or the phases of a stride, as further result channels.
    "forward n=1 cin=136 cout=2 size=4x16x24 taps=3 padding=1",
    "input_grad n=2 cin=3 cout=40 size=30x32 taps=7 stride=2 padding=3",
    "forward n=1 cin=24 cout=4 size=5x6x8 taps=3 stride=2 padding=1 transposed=True",
    "input_grad n=2 cin=2 cout=16 size=19x24 taps=3 stride=2 padding=1 padding_mode=reflect",
]
SPARSE = [Case.parse(line).but(seed=seed) for seed, line in enumerate(LINES)]
STRIDED = [case for case in SPARSE if case.stride == 2 and case.groups == 1]


def in_layouts_and_types(cases, dtypes):
    """Two of the four combinations for each case."""
    return [
        case.but(x=order, w=order, y=order, dtype=dtypes[(index + turn) % len(dtypes)])
        for index, case in enumerate(cases)
        for turn, order in enumerate(["first", "last"])
    ]


@pytest.mark.parametrize("data", sorted(FOR_LOCAL_ENGINES))
def test_any_layer(device, data):
    cases = in_turn([*small(45, seed=14), *grouped(9, seed=14)])
    check(varied(cases, data=data), device, configs=3)


@pytest.mark.in_full("banded", "tiled")
@pytest.mark.parametrize("data", ["non_finite", "inf", "fill", "silence"])
def test_layers_with_structural_zeros(device, data):
    cases = in_layouts_and_types(SPARSE, ["bfloat16", "float16"])
    check(varied(cases, data=data), device, configs=2)


@pytest.mark.in_full("halo", "implicit", "portable")
@pytest.mark.parametrize("precision", ["default", "tf32"])
@pytest.mark.parametrize("data", ["non_finite", "fill", "counts"])
def test_strided_layers_in_wider_types(device, data, precision):
    cases = in_layouts_and_types(
        STRIDED, ["float32"] if precision == "tf32" else ["float32", "float64"]
    )
    check(varied(cases, data=data, precision=precision), device, configs=3)


@pytest.mark.in_full("banded", "tiled")
def test_a_nan_beside_an_addend_in_place(device):
    """A tile that is worked out again must not add twice."""
    cases = in_layouts_and_types(SPARSE[1::2], ["bfloat16"])
    check(varied(cases, data="non_finite", addend="out", beta=1, alpha=-2), device)


@pytest.mark.parametrize("precision", ["default", "tf32"])
def test_fill_values_under_a_zero_gradient(device, precision):
    dtype = "float32" if precision == "tf32" else "bfloat16"
    cases = in_layouts_and_types(in_passes(SPARSE, PASSES[2:]), [dtype])
    check(varied(cases, data="fill", precision=precision), device)


@pytest.mark.parametrize("engine", ["fft", "winograd"])
@pytest.mark.parametrize("data", ["mask", "counts", "silence", "step", "fill", "non_finite"])
def test_transforms_would_fail(engine, data):
    """These kinds of data do tell a local engine from one that is not."""
    trial = Trial(Case(n=2, cin=16, cout=16, size=(48, 48), taps=5, data=data), "cpu")
    trial.fill()
    assert trial.oracle.complaint(trial.call(engine)().double())


# Layers for the CPU's local transforms, with tiles and channels that end early.
TRANSFORMED = [
    Case.parse(f"forward {line} seed={seed}")
    for seed, line in enumerate(
        [
            "n=1 cin=35 cout=42 size=7x9x11 taps=3 padding=1",
            "n=2 cin=66 cout=70 size=15x13 taps=3 padding=1 padding_mode=reflect",
            "n=1 cin=64 cout=60 size=301 taps=7 dilation=3 padding=causal",
            "n=1 cin=40 cout=36 groups=2 size=19x21 taps=5x6 padding=same",
            "n=2 cin=40 cout=48 size=9x10 taps=4x6 stride=2 padding=1 transposed=True",
            "n=1 cin=34 cout=40 size=9x12x13 taps=3 stride=2 padding=1",
            "n=1 cin=40 cout=33 size=25x40 taps=5x7 stride=2x3 padding=2",
        ]
    )
]


KINDS = ["normal", "nan", "inf", *sorted(FOR_LOCAL_ENGINES)]


@pytest.mark.parametrize("data", KINDS)
def test_local_transforms(data):
    """Each kind of data takes each layer in one of its passes and layouts."""
    cases = [case for layer in TRANSFORMED for case in in_passes([layer])]
    cases = in_layouts_and_types(cases, ["float32", "float64", "bfloat16"])
    cases = [cases[6 * i + (i + KINDS.index(data)) % 6] for i in range(len(TRANSFORMED))]
    check(varied(cases, data=data, via="plan"), "cpu", 1, 1e8, engines=["winograd2"])


def test_subfilters_of_two_lengths_in_one_k_block():
    """Their points are not multiplied in the order of memory."""
    cases = in_passes([Case(n=2, cin=5, cout=7, size=(15, 40), taps=(2, 7), stride=(1, 3))])
    check(cases, "cpu", configs=4, engines=["winograd2"])


@pytest.mark.parametrize("data", ["integers", "non_finite"])
def test_taps_that_are_added_at_their_own_shifts(data):
    """With one result channel, `direct` multiplies whole rows, and their ends must not show."""
    lines = [
        "forward n=2 cin=24 cout=1 size=9x37 taps=3x4 dilation=1x2 padding=1",
        "input_grad n=1 cin=1 cout=32 size=300 taps=9 stride=2 padding=3",
    ]
    cases = varied([Case.parse(line) for line in lines], data=data)
    check(cases, "cpu", configs=10, engines=["direct"])


def test_plain_sums_come_before_the_epilogue():
    cases = varied(in_turn(TRANSFORMED, PASSES[:2]), data="inf", addend="out", beta=1, alpha=-2)
    check([*cases, *fused(TRANSFORMED[::3], "integers")], "cpu", 1, 1e8, engines=["winograd2"])


CHANNELS = 96
ONE = 41  # a channel that no sample of the filter has
LAYER = Case(n=1, cin=CHANNELS, cout=CHANNELS, size=(20, 21), taps=3, padding=1)


def convolve(compute, algorithm, first, second):
    """On LAYER. The first axis of a filter is the result's channel in both passes."""
    if compute == "forward":
        function, arguments = faltung.conv, (first, second)
    elif compute == "input_grad":
        function = faltung.conv_input_grad
        arguments = first, second.transpose(0, 1).flip(2, 3)
    else:
        function, arguments = faltung.conv_weight_grad, (first, second)
    return function(*arguments, padding=1, algorithm=algorithm)


def exactly(x, w):
    return reference.sums(LAYER, {"x": x.double(), "w": w.double()})


@pytest.fixture
def operands():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(LAYER.shape(role), generator=generator) for role in "xwy"]


both_ways = pytest.mark.parametrize("algorithm", ["auto", "winograd2"])
both_passes = pytest.mark.parametrize("compute", PASSES[:2])
one_or_all = pytest.mark.parametrize("channels", [ONE, slice(None)], ids=["one", "all"])


@both_ways
@both_passes
@one_or_all
def test_a_zero_weight_hides_its_input(compute, algorithm, channels, operands):
    x, w, _ = operands
    w[channels, 50, 2, 1] = 0
    before = convolve(compute, algorithm, x, w)
    x[0, 50, 8, ::3] = 1e30
    after = convolve(compute, algorithm, x, w)
    assert torch.equal(before[0, channels, 7, ::3], after[0, channels, 7, ::3])


@both_ways
@both_passes
@one_or_all
def test_weights_of_one_sign_keep_it(compute, algorithm, channels, operands):
    x, w, _ = operands
    x = (x > 3) * x
    w[channels] = (8 * w[channels]).exp()
    got, expected = convolve(compute, algorithm, x, w)[0, channels], exactly(x, w)[0, channels]
    assert ((got - expected).abs() <= 2e-5 * expected).all()


@both_ways
@both_passes
@one_or_all
def test_integers_beside_large_weights_are_exact(compute, algorithm, channels, operands):
    x, w, _ = operands
    w[channels] = w[channels].sign()
    w[channels, :, 1, 1] *= 2**17 + 1
    x = torch.zeros_like(x)
    x[0, 7, ::3, ::3] = 2**17 - 1
    got, expected = convolve(compute, algorithm, x, w)[0, channels], exactly(x, w)[0, channels]
    small = expected.abs() < 2**18
    assert small.sum() > small.numel() / 2
    assert torch.equal(got[small].double(), expected[small])


@both_ways
@both_passes
def test_an_overflow_in_a_transform_is_no_result(compute, algorithm, operands):
    x, w, _ = operands
    w /= 100
    before = convolve(compute, algorithm, x, w)
    x[0, 3, 5:12, 4:9] = torch.finfo().max
    largest = w.abs().amax((2, 3), keepdim=True).expand_as(w)
    got, expected = convolve(compute, algorithm, x, w), exactly(x, w)
    assert ((got - expected).abs() <= 1e-6 * exactly(x.abs(), largest)).all()
    got[..., 4:13, 3:10] = before[..., 4:13, 3:10]
    assert torch.equal(got, before)


@both_ways
@pytest.mark.parametrize("filled", [0, 1], ids=["plain", "transposed"])
def test_the_largest_value_under_a_zero_gradient(algorithm, filled, operands):
    pair = operands[::2]
    pair[1 - filled][..., 4:13, 3:10] = 0
    before = convolve("weight_grad", algorithm, *pair)
    pair[filled][..., 5:12, 4:9] = -torch.finfo().max
    assert torch.equal(convolve("weight_grad", algorithm, *pair), before)


def test_strict_precision_has_no_transforms(operands):
    plan = faltung.explain(faltung.conv, *operands[:2], padding=1, precision="strict")
    assert "strict" in plan.declined["winograd2"]


@pytest.mark.parametrize("via", ["python", "plan"])
def test_only_plans_with_transforms_get_their_bound(via):
    """The suite sees through the planner and `upsample` to the engine that forms the sums."""
    dense = Case(cin=64, cout=64, size=(32, 32), taps=3, padding=1, via=via)
    for case in (dense, dense.but(upsample=2)):
        assert Trial(case.but(precision="strict"), "cpu").summing_engine("auto") != "winograd2"
    assert Trial(dense, "cpu").summing_engine("auto") == "winograd2"
    trial = Trial(dense.but(upsample=2), "cpu")
    nested = [trial.summing_engine(":".join(pair)) for pair in trial.candidates(["upsample"])]
    assert {"winograd2", "direct"} <= set(nested)
