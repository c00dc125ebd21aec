"""Filters whose results users take for granted, and the options that steer the planner."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import faltung
from faltung import _C

HALVES_TOO = [torch.float32, torch.bfloat16]


def box_sums(x, taps, **options):
    return faltung.conv(x[None, None], x.new_ones(1, 1, *[taps] * x.ndim), **options)[0, 0]


def exact_box_sums(x, taps):
    sums = x.double()
    for dim in range(x.ndim):
        sums = sums.unfold(dim, taps, 1).sum(-1)
    return sums


def disc(size, radius, device):
    distances = (torch.arange(size, device=device) - size // 2) ** 2
    return (distances[:, None] + distances <= radius**2).float()


@pytest.mark.parametrize("dtype", HALVES_TOO)
def test_an_outlier_stays_in_its_window(device, dtype):
    x = torch.ones(20_000, device=device, dtype=dtype)
    x[-1] = 1e12
    assert box_sums(x, 255)[:-1].unique().tolist() == [255]


def test_local_correlation_of_volumes_with_a_zero_background(device):
    generator = torch.Generator().manual_seed(0)
    a, b = functional.pad(1000 * torch.rand(2, 24, 24, 24, generator=generator), [20] * 6).to(
        device
    )

    def correlation(sums):
        sum_a, sum_b = sums(a, 9), sums(b, 9)
        cross = sums(a * b, 9) - sum_a * sum_b / 729
        spreads = (sums(a * a, 9) - sum_a**2 / 729) * (sums(b * b, 9) - sum_b**2 / 729)
        return float((cross**2 / (spreads + 1e-5)).mean())

    assert correlation(box_sums) == pytest.approx(correlation(exact_box_sums), rel=1e-5)


def test_a_mask_grows_and_shrinks_exactly(device):
    mask = disc(300, 80, device)
    sums, exact = box_sums(mask, 21), exact_box_sums(mask, 21)
    assert torch.equal(sums > 0, exact > 0)
    assert torch.equal(sums == 441, exact == 441)


def test_silence_has_no_energy(device):
    x = torch.randn(48_000, generator=torch.Generator().manual_seed(0)).to(device)
    x[10_000:20_000] = 0
    loudness = box_sums(x * x, 1024).sqrt()
    assert not loudness.isnan().any()
    assert int((loudness == 0).sum()) == 10_000 - 1023


@pytest.mark.parametrize("dtype", HALVES_TOO)
def test_one_infinity_gives_nine_in_each_channel(device, dtype):
    x = torch.ones(1, 128, 40, 40, device=device, dtype=dtype)
    x[0, 5, 20, 20] = torch.inf
    y = faltung.conv(x, x.new_full((128, 128, 3, 3), 0.5), padding=1)
    assert not y.isnan().any()
    assert (y == torch.inf).sum((0, 2, 3)).tolist() == [9] * 128


@pytest.mark.parametrize("dtype", HALVES_TOO)
@pytest.mark.parametrize("groups", [1, 64])
def test_a_causal_network_does_not_see_its_future(device, dtype, groups):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, 64, 4000, generator=generator).to(device, dtype)
    w = (torch.randn(64, 64 // groups, 15, generator=generator) / 30).to(device, dtype)

    def network(x):
        for dilation in 1, 2:
            x = faltung.conv(x, w, padding="causal", dilation=dilation, groups=groups)
        return x[..., :3001]

    past = network(x)
    x[..., 3001] = torch.nan
    assert torch.equal(network(x), past)


def test_counts_stay_integers(device):
    generator = torch.Generator().manual_seed(0)
    counts = torch.poisson(torch.full((1, 16, 64, 64), 30.0), generator)
    w = torch.randint(2, (16, 16, 5, 5), generator=generator).float()
    exact = functional.conv2d(counts.double(), w.double()).long()
    assert torch.equal(faltung.conv(counts.to(device), w.to(device)).long().cpu(), exact)


# Long enough for an FFT to win on any number of cores.
LONG_FILTER = np.ones((1, 1, 600_000), "float32"), np.ones((1, 1, 50_001), "float32")


def test_transforms_need_the_option_or_their_name():
    plan = faltung.explain(faltung.conv, *LONG_FILTER)
    assert "fast_transforms" in plan.declined["fft"]
    assert "fast_transforms" in plan.declined["winograd"]
    assert faltung.explain(faltung.conv, *LONG_FILTER, fast_transforms=True).algorithm == "fft"
    assert faltung.explain(faltung.conv, *LONG_FILTER, algorithm="fft").algorithm == "fft"


def test_plans_with_and_without_transforms_are_kept_apart():
    x, w = LONG_FILTER[0].copy(), LONG_FILTER[1]
    x[..., -1] = np.nan
    for fast_transforms in True, False, True:
        nans = np.isnan(faltung.conv(x, w, fast_transforms=fast_transforms)).sum()
        assert (nans > 1) == fast_transforms


def test_explain_recommends_transforms_only_for_a_large_gain():
    plan = faltung.explain(faltung.conv, *LONG_FILTER)
    assert plan.fast_transforms_gain > 3
    assert "fast_transforms=True" in str(plan)
    short = LONG_FILTER[0], LONG_FILTER[1][..., :3]
    assert faltung.explain(faltung.conv, *short).fast_transforms_gain is None


def store_winner(operands, name):
    """Tunes a call, and then makes another candidate its stored winner."""
    faltung.conv(*operands, tune=True)
    head, key, *_ = _C.export_cache().decode().splitlines()
    _C.import_cache(f"{head}\n{key}\n1 {name}\nend 1\n".encode())


def test_a_stored_transform_is_passed_over(own_cache):
    operands = np.ones((1, 1, 3001), "float32"), np.ones((1, 1, 201), "float32")
    store_winner(
        operands, f"fft:{faltung.explain(faltung.conv, *operands, algorithm='fft').config}"
    )
    plan = faltung.explain(faltung.conv, *operands)
    assert (plan.source, "fft" in plan.declined) == ("model", True)


def test_a_deterministic_call_ignores_tuning(own_cache):
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(s, "float32") for s in [(1, 300, 19, 19), (7, 300, 3, 3)]]
    before = faltung.conv(*operands)
    untuned = faltung.explain(faltung.conv, *operands)
    rival = next(each for each in untuned.candidates if each.algorithm != untuned.algorithm)
    store_winner(operands, f"{rival.algorithm}:{rival.config}")
    assert not np.array_equal(faltung.conv(*operands), before)
    assert np.array_equal(faltung.conv(*operands, deterministic=True, tune=True), before)


def test_a_deterministic_call_stores_nothing(own_cache):
    faltung.conv(
        *(np.ones((1, 3, size), "float32") for size in (77, 5)), deterministic=True, tune=True
    )
    assert _C.export_cache().decode().endswith("\nend 0\n")
