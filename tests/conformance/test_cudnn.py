"""The cudnn engine serves, and not only declines, the layers that it is there for."""

import pytest

import faltung

from .case import PASSES, TYPES, Case
from .harness import complaint_about
from .trial import Trial

pytestmark = pytest.mark.gpu

DENSE = Case(n=2, cin=32, cout=64, size=(20, 24), taps=3, padding=1)
LAYERS = {
    "first": DENSE,
    "last": DENSE.but(x="last", w="last", y="last", via="plan"),
    "volume": DENSE.but(size=(6, 10, 12), stride=2),
    "depthwise": DENSE.but(cout=32, groups=32),
    "causal": DENSE.but(size=(100,), dilation=2, padding="causal", flip=True),
    "fused": DENSE.but(bias="first", addend="out", alpha=0.75, beta=0.5),
}


@pytest.fixture(autouse=True)
def cudnn_is_installed():
    if "cuDNN 9." not in faltung.info("cuda"):
        pytest.skip("needs cuDNN 9")


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("layer", LAYERS)
def test_usual_layers_are_served(layer, dtype):
    complaints = {}
    for compute in PASSES:
        case = LAYERS[layer].but(compute=compute, dtype=dtype)
        trial = Trial(case if compute == "forward" else case.but(bias=None), "cuda")
        trial.fill()
        complaints[compute] = complaint_about(trial, "cudnn")
    assert complaints == dict.fromkeys(PASSES)


# Where algorithms of cuDNN miss the contract: by an inexact transform, and by losing an infinity.
TRAPS = [
    "weight_grad n=3 cin=72 cout=64 size=387x101 taps=3 padding=3 transposed=True dtype=bfloat16"
    " wide=True x=last y=last data=integers seed=8228",
    "forward n=2 cin=8 cout=24 size=16 taps=3 dtype=float16 x=last w=last y=last data=inf seed=1",
    "weight_grad n=5 cin=7 cout=21 size=300x14 taps=5 padding=same groups=7 dtype=float16 w=last"
    " data=integers seed=1824",
    "forward n=2 cin=32 cout=3 size=4x8x20 dtype=float16 data=inf seed=1",
]


@pytest.mark.parametrize("line", TRAPS, ids=["transform", "infinity", "grouped", "pointwise"])
def test_every_offer_keeps_the_contract(line):
    check_every_offer(Case.parse(line))


@pytest.mark.parametrize("role", "xwy")
def test_the_offers_hold_if_one_tensor_is_misaligned(role):
    layer = Case(n=2, cin=3, cout=7, size=(17,), taps=3, padding="causal", transposed=True)
    check_every_offer(layer.but(dtype="bfloat16", **{role: "first+misaligned"}))


def check_every_offer(case):
    trial = Trial(case, "cuda")
    trial.fill()
    names = [f"{engine}:{config}" for engine, config in trial.candidates(["cudnn"])]
    assert names
    assert {name: complaint_about(trial, name) for name in names} == dict.fromkeys(names)
