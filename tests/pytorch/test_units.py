"""Layers for which only oneDNN has the processor's matrix unit are left to PyTorch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import faltung.torch
from faltung.torch import _units

from .support import step

PASSES = {"conv", "conv_input_grad", "conv_weight_grad"}


@pytest.mark.parametrize(
    ("way", "unit", "dtype", "options", "left"),
    [
        ("convert", "AMX-FP16", torch.float16, {}, PASSES),
        ("compile", "AMX-FP16", torch.float16, {}, PASSES),
        ("enable", "AMX-FP16", torch.float16, {}, {"conv", "conv_input_grad"}),  # one call for both
        ("convert", "AMX-FP16", torch.float16, {"groups": 16}, set()),
        ("convert", "BFMMLA", torch.bfloat16, {}, {"conv"}),
        ("convert", "AMX", torch.bfloat16, {}, set()),
        ("convert", "AMX", torch.bfloat16, {"padding_mode": "reflect"}, {"conv_input_grad"}),
    ],
)
def test_what_is_left(monkeypatch, way, unit, dtype, options, left):
    model = nn.Sequential(nn.Conv1d(16, 16, 3, padding=1, **options), nn.ReLU()).to(dtype)
    x = torch.randint(-2, 3, (2, 16, 9)).to(dtype)
    for parameter in model.parameters():
        parameter.data = torch.randint_like(parameter, -1, 2)
    expected = step(model, x)
    monkeypatch.setitem(_units.UNITS, dtype, unit)
    faltung.torch.enable() if way == "enable" else faltung.torch.convert(model)
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if way == "compile" else model
    with faltung.torch.record(model) as record:
        assert_close(step(run, x), expected)
    found = {call.operation for call in record.calls if call.left == f"oneDNN has {unit} for it"}
    assert found == left
