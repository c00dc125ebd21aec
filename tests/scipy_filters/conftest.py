import numpy as np
import pytest

from faltung.scipy import _fallback

from .support import Place


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def never_scipy(request, monkeypatch):
    """A result that SciPy computed would prove nothing."""
    if "falls_back" not in request.fixturenames:
        monkeypatch.setattr(_fallback, "_in_scipy", lambda *_, **__: pytest.fail("went to SciPy"))


@pytest.fixture
def falls_back():
    """Lets the test's calls go to SciPy."""


@pytest.fixture(
    params=[
        "numpy",
        "torch-cpu",
        pytest.param("torch-cuda", marks=pytest.mark.gpu),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def place(request):
    return Place(request.param)


@pytest.fixture
def foreign(place):
    if place.name == "numpy":
        pytest.skip("SciPy takes what Faltung declines")
    return place
