"""Norms over the channels of each pixel in a compiled graph, as models write them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.backends.debugging import aot_eager

from faltung.torch import convert
from faltung.torch._compile.rewrite import rewrite

from .test_rewrites import IMAGE, Net, check, conv, flat, fresh_compiler, inductor, run  # noqa: F401


def between_permutes(m, x):
    return F.layer_norm(x.permute(0, 2, 3, 1), (4,), m.gamma, m.beta, 1e-3).permute(0, 3, 1, 2)


def between_moved_axes(m, x):
    return F.rms_norm(x.movedim(1, -1), [4], m.gamma, 1e-3).movedim(-1, 1)


def by_two_means(m, x):
    mean = x.mean(1, keepdim=True)
    variance = (x - mean).pow(2).mean(1, keepdim=True)
    normal = (x - mean) / torch.sqrt(variance + 1e-3)
    return m.gamma[:, None, None] * normal + m.beta[:, None, None]


def by_variance(m, x):
    variance = torch.var(x, dim=1, unbiased=False, keepdim=True)
    return (x - torch.mean(x, dim=1, keepdim=True)) * (variance + 1e-3).rsqrt()


def by_mean_square(m, x):
    return (torch.rsqrt(1e-3 + (x * x).mean(-3, keepdim=True)) * x + 1) * m.gamma.view(1, 4, 1, 1)


def by_length(m, x):
    """Some pixels are shorter than the epsilon."""
    return F.normalize(x, dim=1, eps=1.0) * 2.0 * m.gamma.view(4, 1, 1) + m.beta.view(4, 1, 1)


def around(norm):
    vectors = {name: nn.Parameter(torch.empty(4)) for name in ("gamma", "beta")}
    return Net(lambda m, x: m.conv(F.silu(norm(m, m.conv(x)))), conv=conv(), **vectors)


@pytest.mark.parametrize(
    ("norm", "kind"),
    [
        (between_permutes, "layer"),
        (between_moved_axes, "rms"),
        (by_two_means, "layer"),
        (by_variance, "layer"),
        (by_mean_square, "rms"),
        (by_length, "l2"),
    ],
)
def test_a_norm_over_channels_becomes_one_call(norm, kind):
    assert f"1 x {kind} norm + silu" in check(around(norm))


def test_a_norm_over_channels_with_dynamic_shapes():
    assert "l2 norm + silu" in check(around(by_length), IMAGE, (3, 4, 7, 9), dynamic=True)


def mean_has_another_use(_, x):
    square = x.square().mean(1, keepdim=True)
    return x * (square + 1e-3).rsqrt() * square


def input_changes_on_the_way(_, x):
    factor = (x.square().mean(1, keepdim=True) + 1e-3).rsqrt()
    x[:, 0] = 1
    return x * factor


def input_changes_afterwards(m, x):
    return x.add_(by_two_means(m, x))


def shift_changes_afterwards(m, x):
    shift = m.beta.view(4, 1, 1) * 2
    y = F.silu(F.normalize(x) + shift)
    shift[0] = 1
    return y * shift


def spread_without_gradient(_, x):
    with torch.no_grad():
        factor = (x.square().mean(1, keepdim=True) + 1e-3).rsqrt()
    return x * factor


def other_norms(_, x):
    unbiased = (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True) + 1e-3).sqrt()
    rows = x * (x.square().mean(2, keepdim=True) + 1e-3).rsqrt()
    uncentred = (x - x.mean(1, keepdim=True)) * (x.square().mean(1, keepdim=True) + 1e-3).rsqrt()
    columns = F.layer_norm(x.transpose(2, 3), (6,)).transpose(2, 3)
    return unbiased + rows + uncentred + columns + F.normalize(x, p=1) + F.normalize(x, dim=3)


@pytest.mark.parametrize(
    ("norm", "trains"),
    [
        (mean_has_another_use, True),
        (input_changes_on_the_way, False),
        (input_changes_afterwards, True),
        (shift_changes_afterwards, True),
        (spread_without_gradient, True),
        (other_norms, True),
    ],
)
def test_what_only_resembles_a_norm_over_channels_stays(norm, trains):
    report = check(around(norm), trains=trains)
    assert "norm + silu" not in report
    assert "nothing is fused" not in report


def test_a_step_of_a_norm_is_no_weight_in_an_image_of_one_pixel():
    def squared(m, x):
        centred, unit = x - x.mean(1, keepdim=True), F.normalize(x)
        return centred * (x.var(1, False, True) + 1e-3).rsqrt() * centred + unit * unit

    assert "l2 norm" in check(around(squared), (1, 4, 1, 1))


def test_a_norm_that_is_narrowed_and_widened_again_stays_rounded():
    def backend(module, inputs):
        assert "1 x l2 norm" in rewrite(module.graph)
        module.recompile()
        return aot_eager(module, inputs)

    model = convert(Net(lambda m, x: F.normalize(m.conv(x)).half().float(), conv=conv()))
    y = torch.compile(model, backend=backend, fullgraph=True)(torch.randn(IMAGE))
    assert torch.equal(y, y.half().float())


def test_a_scale_of_each_pixel_is_no_weight():
    def scaled(m, x):
        return by_length(m, x) * m.gamma.sum().expand(6, 5)

    assert "1 x l2 norm" in check(around(scaled)).splitlines()


@pytest.mark.gpu
@pytest.mark.parametrize("norm", [between_permutes, by_mean_square, by_length])
def test_norms_over_channels_under_autocast(norm, inductor):  # noqa: F811
    theirs, x = around(norm).cuda(), torch.randn(2, 4, 64, 64, device="cuda")
    exact, ours = copy.deepcopy(theirs).double(), convert(copy.deepcopy(theirs))
    expected = flat(run(exact, exact, x.double(), True)[1][:1])
    errors = [
        (
            flat(run(model, torch.autocast("cuda", torch.bfloat16)(call), x, True)[1][:1])
            - expected
        ).norm()
        for model, call in ((ours, torch.compile(ours)), (theirs, theirs))
    ]
    assert "norm + silu" in inductor()
    assert errors[0] <= 1.5 * errors[1], errors
