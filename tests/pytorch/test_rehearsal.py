"""The benchmark of whole networks rehearses a step, to compile its kernels side by side."""

import torch
from torch.testing import assert_close

import faltung
from faltung import _C
from faltung._frameworks.torch import FRAMEWORK


def test_a_rehearsal_writes_nothing_and_later_calls_are_right():
    x, w, out = torch.randn(1, 4, 9, 9), torch.randn(3, 4, 3, 3), torch.zeros(1, 3, 7, 7)
    context = FRAMEWORK.context("cpu")
    _C.rehearse(context, True)
    try:
        for _ in range(2):
            faltung.conv(x, w, out=out)
            faltung.norm(x, "instance")
    finally:
        _C.rehearse(context, False)
    assert not out.any()
    assert_close(faltung.conv(x, w, out=out), torch.nn.functional.conv2d(x, w))
