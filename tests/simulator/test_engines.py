"""A sample of the conformance suite, in which each engine runs each pass that it serves."""

import pytest

from ..conformance.case import PASSES, Case
from ..conformance.families import dense, fused, grouped, in_passes, in_turn, small, varied
from ..conformance.harness import check
from ..conformance.test_epilogue import FUSED, assert_right, fused_jobs
from ..conformance.test_filters import BOXES, LARGE, PHOTOS
from ..conformance.test_floats import KINDS, in_orders
from ..conformance.test_floats import LAYERS as FLOATS
from ..conformance.test_input_norm import ON_LOAD, on_load_jobs
from ..conformance.test_locality import SPARSE
from ..conformance.test_padding import WIDE
from ..conformance.test_upsampling import LAYERS as UPSAMPLING
from ..conformance.test_wide_weights import LAYERS as WIDE_WEIGHTS
from ..conformance.trial import FOR_FILTERS, Trial, engines_of

pytestmark = pytest.mark.simulated

LAYERS = [
    *dense(60, seed=1),
    *grouped(40, seed=1),
    *small(40, seed=1),
    *in_orders([FLOATS[12]] * 2),
    *in_orders([UPSAMPLING[0]] * 2),
]
PRODUCTS = 2e5, 5e6  # enough for several tiles, and few enough to be quick


def sample(engine, compute):
    """For each order of the axes, the first layer that the engine serves."""
    found = {}
    for case in in_passes(LAYERS, [compute]):
        order = case.x.split("+")[0]
        wanted = order in ("first", "last") and order not in found
        wanted = wanted and PRODUCTS[0] <= case.products <= PRODUCTS[1]
        if wanted and engine in dict(Trial(case, "sim").candidates()):
            found[order] = case
    return list(found.values())


@pytest.mark.parametrize("compute", PASSES)
def test_every_engine(gpu, compute, monkeypatch):
    for engine in sorted(set(engines_of("sim")) - FOR_FILTERS):
        monkeypatch.setenv("FALTUNG_TEST_ENGINES", engine)
        cases = sample(engine, compute)
        assert cases, f"{engine} serves none of the layers"
        check([*varied(cases[:1], data="integers"), *fused(cases[1:])], "sim")


@pytest.mark.parametrize("compute", PASSES)
@pytest.mark.parametrize("order", ["first", "last"])
def test_tiles_that_were_fitted_to_another_size(gpu, compute, order):
    case = Case(compute, cin=8, cout=16, taps=3, padding=1, dtype="bfloat16", x=order, y=order)
    borrower, lender = (Trial(case.but(size=size), "sim") for size in [(3, 9, 26), (5, 22, 38)])
    listed = borrower.candidates(["tiled"])
    borrowed = next(pair for pair in lender.candidates(["tiled"]) if pair not in listed)
    borrower.fill()
    assert borrower.complaint(":".join(borrowed)) is None


def test_filters(gpu, monkeypatch):
    monkeypatch.setenv("FALTUNG_TEST_ENGINES", "filter,box,depthwise,direct")
    hazards = {"skip_zero_taps": True, "data": "non_finite"}
    check([PHOTOS[0], LARGE[2].but(**hazards)], "sim", engines=["filter"])
    check(varied(BOXES[:2], data="non_finite"), "sim", engines=["box"])
    check([PHOTOS[3].but(**hazards)], "sim", engines=["depthwise"])
    check(in_passes([WIDE[2].but(padding_mode="symmetric")]), "sim", engines=["direct"])


def test_structural_zeros_spread_no_nan(gpu, monkeypatch):
    bfloat16 = varied([SPARSE[3], SPARSE[5]], dtype="bfloat16")
    for engine, case in zip(["banded", "tiled", "portable"], [*bfloat16, SPARSE[7]], strict=True):
        monkeypatch.setenv("FALTUNG_TEST_ENGINES", engine)
        check([case.but(data="non_finite")], "sim")


@pytest.mark.parametrize(("moments", "first"), [("sample", 1), ("batch", 0)])
def test_moments_from_the_epilogue(gpu, moments, first):
    rows = [FUSED[first], FUSED[4 + first], FUSED[9 + first]]  # halo, implicit and tiled
    assert_right(fused_jobs("sim", rows, moments=moments))


def test_normalising_on_load(gpu):
    assert_right(on_load_jobs("sim", ON_LOAD[:3]))


def test_wide_weights(gpu, monkeypatch):
    monkeypatch.setenv("FALTUNG_TEST_ENGINES", "implicit,depthwise,banded")
    check(WIDE_WEIGHTS[1:3], "sim")


@pytest.mark.parametrize("kind", KINDS)
def test_dense_floats(gpu, kind, monkeypatch):
    monkeypatch.setenv("FALTUNG_TEST_ENGINES", "halo,implicit,portable")
    cases = in_orders(in_turn([FLOATS[5], FLOATS[7], FLOATS[8]]), kind in ("tf32", "float64"))
    check(varied(cases, **KINDS[kind]), "sim")
