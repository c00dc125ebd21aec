"""Compiling ahead: `prepare`, and the gradients' kernels in the background."""

import copy
import os
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn
from torch._dynamo.backends.debugging import aot_eager
from torch._dynamo.testing import CompileCounterWithBackend

from faltung.torch import _binding, convert, prepare
from faltung.torch._compile import foresight
from faltung.torch._compile.rewrite import rewrite

from .support import assert_equal, step


class Counting(nn.Module):
    """It keeps state outside its buffers."""

    seen = 0.0

    def forward(self, x):
        self.seen += float(x.detach().sum())
        return x


def network(*more):
    layers = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1), *more
    return convert(nn.Sequential(*layers))


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
def test_nothing_changes(device):
    model = network(Counting(), nn.Dropout(), nn.utils.weight_norm(nn.Conv2d(4, 4, 1))).to(device)
    x = torch.randn(2, 4, 9, 9, device=device, requires_grad=True)
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    prepare(model, x)
    assert_equal((model.state_dict(), torch.get_rng_state()), (state, generator))
    assert model[4].seen == 0
    assert all(each.grad is None for each in (x, *model.parameters()))


def test_only_this_threads_calls_are_rehearsed(device):
    model, x = network().to(device), torch.randn(2, 4, 9, 9, device=device)
    expected, other, found = step(copy.deepcopy(model), x), copy.deepcopy(model), []

    def meanwhile(module, inputs, y):
        assert not y.any()
        thread = threading.Thread(target=lambda: found.extend(step(other, x)))
        thread.start()
        thread.join()

    with model[3].register_forward_hook(meanwhile):
        prepare(model.forward, {"input": x})
    assert_equal(found, expected)
    assert_equal(step(model, x), expected)


def test_a_compiled_model_is_traced_once():
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    model, x = network(), torch.randn(2, 4, 9, 9)
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    prepare(compiled, x)
    assert model[1].num_batches_tracked == 0
    torch.testing.assert_close(compiled(x), copy.deepcopy(model)(x))
    assert counter.frame_count == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_tracing_rehearses_the_calls_that_the_graph_will_make(dynamic, monkeypatch):
    def backend(module, inputs):
        rewrite(module.graph)
        module.recompile()
        return aot_eager(module, inputs)

    def spy(function):
        def call(settings, description, *args):
            tensors = [(a.shape, a.stride(), a.dtype) for a in args if torch.is_tensor(a)]
            calls[settings[-1]].add(str((description, tensors)))
            return function(settings, description, *args)

        return call

    calls = {True: set(), False: set()}  # by whether they are rehearsed
    for name in "run", "norm":
        monkeypatch.setattr(_binding, name, spy(getattr(_binding, name)))
    monkeypatch.setattr(foresight, "_compiles_kernels", lambda _: True)
    foresight._rehearse_once.cache_clear()
    torch.compiler.reset()
    model, x = network(nn.Conv2d(4, 4, 3)), torch.randn(2, 4, 9, 11)
    step(torch.compile(model, backend=backend, dynamic=dynamic), x)
    assert len(calls[False]) >= 10
    assert calls[True] == calls[False]
    assert model[1].num_batches_tracked == 1


def test_a_failure_ends_the_rehearsal():
    model, x = network(), torch.randn(2, 4, 9, 9)
    with pytest.raises(RuntimeError):
        prepare(model, x[:, :3])
    assert model(x).any()
    with pytest.raises(TypeError, match="model is a function"):
        prepare(lambda x: model(x), x)


PROGRAM = """
import os, sys, torch, faltung.torch
from torch import nn
from faltung import _C
layers = nn.Conv2d(16, 32, 3), nn.GroupNorm(4, 32), nn.SiLU(), nn.Conv2d(32, 16, 1)
model = faltung.torch.convert(nn.Sequential(*layers)).cuda()
x = torch.randn(2, 16, 34, 34, device="cuda")
cast = torch.autocast("cuda", torch.bfloat16)
def mark():
    _C.prefetch_wait()
    print("MARK", file=sys.stderr, flush=True)
"""
SCENES = {
    "prepare": """
with cast: faltung.torch.prepare(model, x)
mark()
with cast: y = model(x)
y.float().square().sum().backward()
""",
    "gradients": """
with cast: y = model(x)
if os.fork() == 0: os._exit(0)
mark()
y.float().square().sum().backward()
""",
    "first_layer": """
with cast: model[0](x)
mark()
with cast: y = model(x)
y.float().square().sum().backward()
""",
    "compiled": """
with cast: y = torch.compile(model)(x)
mark()
y.float().square().sum().backward()
""",
    "no_grad": """
with cast, torch.no_grad(): model(x)
print("MARK", file=sys.stderr, flush=True)
_C.prefetch_wait()
""",
    "exit": """
with cast: model(x)
""",
}


@pytest.mark.gpu
@pytest.mark.parametrize("scene", SCENES)
def test_kernels_are_ready_when_they_are_needed(scene, tmp_path):
    environment = os.environ | {"FALTUNG_CACHE_DIR": str(tmp_path), "FALTUNG_LOG": "1"}
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor")
    command = [sys.executable, "-c", PROGRAM + SCENES[scene]]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    before, _, after = done.stderr.partition("MARK")
    assert "compile:" in before
    assert "compile:" not in after
    if scene == "no_grad":
        assert "_grad" not in before
