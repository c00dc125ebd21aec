import pytest
import torch

import faltung.torch
from faltung.torch import _kernels

from .support import PASSES


class Calls(list):
    """The arguments of each call of the library."""

    def letters(self):
        """The tensors that were computed since the last question."""
        found = "".join(PASSES[arguments["operation"]] for arguments in self)
        self.clear()
        return found


@pytest.fixture
def calls(monkeypatch):
    made, run = Calls(), _kernels._run

    def recorded(operation, arguments, *operands):
        made.append({"operation": operation, **arguments})
        return run(operation, arguments, *operands)

    monkeypatch.setattr(_kernels, "_run", recorded)
    return made


@pytest.fixture(autouse=True)
def seeded_and_disabled():
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
    faltung.torch.disable()
