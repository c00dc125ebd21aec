import pytest
import torch

import faltung.torch

from .support import Calls


@pytest.fixture
def calls():
    with Calls() as made:
        yield made


@pytest.fixture(autouse=True)
def seeded_and_disabled():
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
    faltung.torch.disable()
    assert not torch._C._len_torch_function_stack()


@pytest.fixture
def launches(monkeypatch):
    """The settings and the layer of each call of the library."""
    made, run = [], faltung.torch._binding.run

    def recorded(settings, compute, first, second, extra, layer, *rest):
        names = "deterministic", "tune", "tf32"
        *options, prefetch = settings[2:]
        if not prefetch:
            made.append(dict(zip(names, options, strict=True)) | layer._asdict())
        return run(settings, compute, first, second, extra, layer, *rest)

    monkeypatch.setattr(faltung.torch._binding, "run", recorded)
    return made
