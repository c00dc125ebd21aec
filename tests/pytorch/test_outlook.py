"""A converted model's first call starts to compile the kernels of its later layers."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import faltung
from faltung import _C, _plans
from faltung._frameworks.sketch import Sketch
from faltung.torch import _binding, _kernel, convert, prepare
from faltung.torch._fusion import convolution, sequence
from faltung.torch._outlook import calls as sketched
from faltung.torch._outlook import outlook

from .support import assert_equal, step


def block(cin, cout, stride=1):
    layers = nn.Conv2d(cin, cout, 3, stride, 1), nn.InstanceNorm2d(cout, affine=True)
    return nn.Sequential(*layers, nn.LeakyReLU(inplace=True))


class UNet(nn.Module):
    """It registers the parts of its decoder in another order than it calls them."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.ModuleList([block(4, 8), block(8, 16, 2), block(16, 24, 2)])
        self.stages = nn.ModuleList([block(32, 16), block(16, 8)])
        self.ups = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in [(24, 16), (16, 8)])
        self.head = nn.Conv2d(8, 3, 1)

    def forward(self, x):
        skips = [x := stage(x) for stage in self.encoder][-2::-1]
        for up, stage, skip in zip(self.ups, self.stages, skips, strict=True):
            x = stage(torch.cat([up(x), skip], 1))
        return self.head(x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(4, 8, 5, padding="same", bias=False), nn.BatchNorm2d(8)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.body = nn.Sequential(
            nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 1)
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 2, 1), nn.Tanh(), nn.Conv2d(2, 16, 1)
        )
        self.shortcut = nn.Conv2d(8, 16, 1, 2)
        self.end = nn.Sequential(nn.Conv2d(16, 6, 3), nn.PReLU(6))

    def forward(self, x):
        x = self.pool(self.norm(self.stem(x)))
        y = self.body(x)
        return self.end(y * self.gate(y) + self.shortcut(x))


class Interpolating(nn.Module):
    """No layer tells of its change of size."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = block(4, 8), block(8, 12), block(12, 6)
        self.entries = 0

    def forward(self, x):
        self.entries += 1
        return self.third(self.second(F.avg_pool2d(self.first(x), 2)))


def described(operation, tensors, activation):
    """What decides a call's kernels. The gaps in the gradient of a concatenation do not."""
    forms = set()
    for each in tensors:
        if isinstance(each, Sketch | torch.Tensor) and len(each.shape):
            strides = each.strides if isinstance(each, Sketch) else each.stride()
            order = sorted((a for a, n in enumerate(each.shape) if n > 1), key=strides.__getitem__)
            forms.add((str(each.dtype).removeprefix("torch."), (*each.shape,), *order))
    return operation, frozenset(forms), activation


class Log:
    """The calls that were guessed, and those that were made, with the CPU in a GPU's place."""

    def __init__(self, monkeypatch):
        self.guessed, self.made, self.drops = set(), set(), 0
        self._run, self._norm = _binding.run, _binding.norm
        monkeypatch.setattr(outlook, "compiling_device", lambda _: "cpu")
        monkeypatch.setattr(_plans, "guess", self._guess)
        monkeypatch.setattr(_C, "drop_guesses", self._drop)
        monkeypatch.setattr(_binding, "run", self._convolve)
        monkeypatch.setattr(_binding, "norm", self._normalise)
        monkeypatch.setattr(_kernel, "UNITS", ())

    def _guess(self, call):
        _C.guess(*_plans._bind(call))
        out = call.keywords["out"]
        grads = (
            [getattr(out, name) for name in out.__slots__] if call.func is faltung.norm_grad else []
        )
        name = call.func.__name__.removesuffix("_transpose")
        tensors = *call.args, *call.keywords.values(), *grads
        self.guessed.add(described(name, tensors, call.keywords.get("activation")))

    def _drop(self, _):
        self.drops += 1

    def _convolve(self, settings, compute, first, second, extra, layer, wide, fusion=None):
        result = self._run(settings, compute, first, second, extra, layer, wide, fusion)
        extra = None if fusion and fusion.shift is not None else extra
        tensors = first, second, extra, result, *(fusion or ())
        self.made.add(described(compute.name, tensors, fusion and fusion.activation))
        return result

    def _normalise(self, settings, norm, counter, *tensors):
        self._norm(settings, norm, counter, *tensors)
        self.made.add(
            described("norm" if len(tensors) == 10 else "norm_grad", tensors, norm.activation)
        )


@pytest.fixture
def log(monkeypatch):
    return Log(monkeypatch)


@pytest.fixture(params=["small", "large"])
def fusing(request, monkeypatch):
    """Small tensors stand in for those that are large enough for each fusion."""
    if request.param == "large":
        monkeypatch.setattr(sequence, "FEWEST_TO_FUSE", 0)
        for module in convolution, sketched:
            monkeypatch.setattr(module, "FEWEST_FOR_MOMENTS", 0)
            monkeypatch.setattr(module, "FEWEST_TO_FOLD", 0)


@pytest.mark.usefixtures("fusing")
@pytest.mark.parametrize("autocasts", [False, True])
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("network", [UNet, Residual])
def test_the_guesses_are_the_calls_of_the_step(network, trains, autocasts, log):
    model = convert(network().train(trains))
    with torch.autocast("cpu", enabled=autocasts), torch.set_grad_enabled(trains):
        y = model(torch.randn(2, 4, 24, 20))
    if trains:
        y.backward(torch.ones_like(y))
    assert len(log.made) >= (20 if trains else 7)
    assert log.guessed == log.made
    assert log.drops == 0


def test_forward_calls_come_first_and_side_outputs_last(log, monkeypatch):
    model, queued = UNet(), []
    del model.head
    model.heads = nn.ModuleList([nn.Conv2d(16, 3, 1), nn.Conv2d(8, 3, 1)])
    monkeypatch.setattr(_plans, "guess", queued.append)
    convert(model).encoder[0](torch.randn(2, 4, 24, 20))
    *others, side, _, _, _ = queued
    assert (side.func, side.args[1].shape) == (faltung.conv, (3, 16, 1, 1))
    is_gradient = [call.func.__name__.endswith("_grad") for call in others]
    assert is_gradient == sorted(is_gradient)
    assert sum(is_gradient) > 10


def test_a_surprise_replaces_the_guesses_and_no_code_runs_twice(log, monkeypatch):
    model, x = Interpolating(), torch.randn(2, 4, 16, 16)
    expected = step(convert(copy.deepcopy(model)), x)
    assert log.made < log.guessed
    assert log.drops == 1
    monkeypatch.setattr(outlook, "compiling_device", lambda _: None)
    assert_equal(step(convert(model), x), expected)
    assert model.entries == 1


def test_only_a_new_kind_of_step_guesses_again(log):
    model, x = convert(UNet()), torch.randn(2, 4, 24, 20)
    with torch.no_grad():
        model(x)
        assert {name for name, *_ in log.guessed} == {"conv", "norm"}
        log.guessed.clear()
        model(x), model(x[:, :, :20])
    assert (log.guessed, log.drops) == (set(), 1)
    model(x)
    assert "conv_weight_grad" in {name for name, *_ in log.guessed}


def test_nothing_is_guessed_for_the_tuner_or_in_a_rehearsal(log, monkeypatch):
    x = torch.randn(2, 4, 24, 20)
    prepare(convert(UNet()), x)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    convert(UNet())(x)
    assert log.made
    assert not log.guessed


def test_parametrisations_do_not_run_and_odd_layers_do_not_disturb(log):
    class Counted(nn.Module):
        calls = 0

        def forward(self, w):
            self.calls += 1
            return w

    model, counted = Interpolating(), Counted()
    nn.utils.parametrize.register_parametrization(model.second[0], "weight", counted, unsafe=True)
    model.lazy, model.signal, model.odd = (
        nn.LazyConv2d(4, 3),
        nn.Conv1d(6, 6, 3),
        nn.Conv2d(6, 6, 3),
    )
    model.odd.dilation = "none"
    counted.calls = 0
    assert convert(model)(torch.randn(2, 4, 16, 16)).shape == (2, 6, 8, 8)
    assert counted.calls == 1


def test_it_keeps_no_layer_alive_and_is_not_pickled(log):
    model = convert(UNet())
    assert b"outlook" not in pickle.dumps(model.ups)
    part, head = model.encoder[0], weakref.ref(model.head)
    gc.disable()
    try:
        del model
        assert head() is None
    finally:
        gc.enable()
    part(torch.randn(2, 4, 8, 8))
    assert log.made <= log.guessed


def test_a_step_finds_all_its_kernels(nvrtc, own_cache):
    script = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2] / "bench")!r})
from unforeseen import *
from torch import nn
layers = nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 16, 1)
print(compile_step(Job("", "", lambda: nn.Sequential(*layers), (2, 16, 34, 34), ()), True))
"""
    found = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "not foreseen: 0 in 0 forward calls, and 0 backward" in found
    assert " 0 kernels" not in found


def test_a_fork_and_an_exit_leave_the_queued_guesses(nvrtc, own_cache):
    script = """
import os, torch, faltung.torch
from torch import nn
from faltung.torch._outlook import outlook
outlook.compiling_device = lambda _: "sm_90"
model = faltung.torch.convert(nn.Sequential(*(nn.Conv2d(8, 8, taps) for taps in range(1, 30))))
model[0](torch.randn(1, 8, 512, 512))
if os.fork() == 0:
    faltung._C.prefetch_wait()
    os._exit(7)
assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""
    environment = os.environ | {"LOCAL_WORLD_SIZE": "1024", "LOCAL_RANK": "0"}  # for one worker
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert 0 < len(list((own_cache / "kernels").iterdir())) < 29
