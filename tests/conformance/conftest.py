import ctypes
import os

import pytest
import torch

from faltung._frameworks.base import Framework
from faltung._frameworks.torch import PyTorch

from . import harness, native

native.library.fal_context_info.restype = ctypes.c_char_p


@pytest.fixture(autouse=True)
def serial_references(monkeypatch):
    """On such small tensors PyTorch's threads mostly wait, and on a busy machine for long.

    The engines must still share their work, so they get the library's pool.
    """
    monkeypatch.setattr(PyTorch, "context", Framework.context)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def engines_in_full(request, monkeypatch):
    named = {name for marker in request.node.iter_markers("in_full") for name in marker.args}
    monkeypatch.setattr(harness, "in_full", named)


@pytest.fixture(autouse=True)
def leave_a_lost_device():
    """CUDA never recovers from a fault, so a pytest-xdist worker makes way for a fresh one."""
    yield
    if harness.lost_devices and "PYTEST_XDIST_WORKER" in os.environ:
        os._exit(1)


@pytest.fixture
def own_context(monkeypatch):
    """Cases with via="plan" run in a context that is opened at its first use in this test."""
    shared, opened = native.context, []

    def context(device):
        if not opened:
            opened.append(shared.__wrapped__(device))
        return opened[0]

    monkeypatch.setattr(native, "context", context)
    yield
    for handle in opened:
        native.library.fal_context_destroy(handle)


@pytest.fixture
def use_instructions(own_context, monkeypatch):
    """Gives that context an instruction set, or skips the test."""

    def use(name):
        with monkeypatch.context() as patch:  # or a shared context that opens later would keep it
            patch.setenv("FALTUNG_CPU_ISA", name)
            info = native.library.fal_context_info(native.context("cpu")).decode()
        if f"instruction set: {name}" not in info.splitlines():
            pytest.skip(f"needs a processor with {name}")

    return use
