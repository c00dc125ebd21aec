"""The operators under torch.compile and torch.export."""

import itertools
import random

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import faltung
import faltung.torch
from faltung import _shapes
from faltung.torch import convert, revert
from faltung.torch._layer import describe

from .support import step
from .test_models import both_ways, network


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@both_ways
def test_a_whole_graph(switch, device, calls):
    model, x = network(device)
    expected = step(model, x)
    compiled = torch.compile(switch(model), fullgraph=True, backend="aot_eager")
    assert_close(step(compiled, x), expected)
    assert calls.letters().replace("b", "") == "yyyyxwxwxxw"


@both_ways
def test_inductor_finds_the_strides_that_it_expects(switch, device, calls, tmp_path, monkeypatch):
    """On the CPU there is nothing between the layers, for which it would need a C++ compiler."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    layers = nn.Conv2d(8, 8, 3, bias=False), nn.ConvTranspose2d(8, 8, 2, 2, bias=False)
    model = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)
    x = torch.randn(2, 8, 6, 7, device=device).contiguous(memory_format=torch.channels_last)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = model(x)
        assert_close(torch.compile(switch(model), fullgraph=True)(x), expected)
    assert calls.letters() == "yy"


def test_a_compiled_model_follows_convert_and_revert(calls):
    model, x = network()
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for switch, letters in (revert, ""), (convert, "yyyy"), (revert, ""):
        switch(model)
        compiled(x)
        assert calls.letters() == letters


@pytest.mark.parametrize("block", [False, True])
def test_a_module_may_compile_itself_before_convert(block, calls, monkeypatch):
    class Block(nn.Module):
        def forward(self, x):
            return nn.functional.conv1d(x, x.new_ones(1, x.shape[1], 3)).sin()

    class Tagged(torch.Tensor):
        pass

    convert(nn.Conv1d(1, 1, 1))
    monkeypatch.delattr(nn.modules.conv._ConvNd, "_call_impl")  # as in a fresh process
    model, x = Block() if block else nn.Conv1d(2, 2, 3), torch.randn(1, 2, 5)
    expected, counter = model(x), CompileCounterWithBackend("eager")
    model.compile(backend=counter)
    for switch, letters in (revert, ""), (convert, "y"), (convert, "y"), (revert, ""):
        assert_close(switch(model)(x), expected)
        assert calls.letters() == letters
    outer = torch.compile(nn.Sequential(convert(model)), backend="eager", fullgraph=True)
    assert_close(outer(x), expected)
    assert calls.letters() == "y"
    assert counter.frame_count >= 2 * block
    assert_close(convert(model)(x.as_subclass(Tagged)), expected.as_subclass(Tagged))


def test_twenty_lengths_compile_once(calls):
    layers = [
        nn.Conv1d(3, 4, 5, padding=2),
        faltung.torch.Conv1d(4, 4, 4, stride=3, padding="same"),
        nn.ConvTranspose1d(4, 3, 4, 2, 1),
    ]
    model, counter = nn.Sequential(*layers).double(), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(convert(model), fullgraph=True, dynamic=True, backend=counter)
    for length in range(20, 40):
        x = torch.randn(2, 3, length).double()
        results = step(compiled, x)
        assert calls.letters() == "yyyxwxwxw"
        assert_close(results, step(model, x))
        calls.clear()
    assert counter.frame_count == 1


def test_autocast_and_transforms_in_a_graph(calls):
    model, x = convert(nn.Conv2d(2, 3, 3)), torch.randn(4, 2, 5, 5)
    model.bias.data = model.bias.data.bfloat16().float()  # only the operator rounds it

    def slopes(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model(x), torch.vmap(torch.func.grad(lambda one: model(one).sum()))(x)

    results = torch.compile(slopes, fullgraph=True, backend="aot_eager")(x)
    assert set(calls.letters()) == set("yx")
    assert_close(results, slopes(x))


def test_export(calls):
    model, x = network()
    expected = model(x)
    program = torch.export.export(convert(model), (x,))
    assert_close(program.module()(x), expected)
    assert calls.letters() == "yyyy"


def test_the_shape_rules_are_the_librarys():
    rng, names = random.Random(0), ["valid", "full", "half", "same", "causal", ((1, 3), (2, 0))]
    for padding, transposed, _ in itertools.product(names, [False, True], range(20)):
        stride, dilation, taps = ([rng.randint(1, 4) for _ in range(2)] for _ in range(3))
        x = torch.randint(9, (2, 2, rng.randint(30, 40), rng.randint(30, 40))).double()
        w = torch.randint(9, (2, 1, *taps)).double()
        extra = [0 if padding in _shapes.KEEP_SIZE else rng.randrange(each) for each in stride]
        layer = describe(2, stride, padding, dilation, 2, False, transposed, extra).keywords(2)
        options = {"stride": stride, "dilation": dilation, "groups": 2, "precision": "strict"}
        function = faltung.conv_transpose if transposed else faltung.conv
        options |= {"output_padding": extra} if transposed else {}
        y = function(x, w, padding=padding, **options)
        assert _shapes.output_shape(layer, x.shape, w.shape) == list(y.shape)
        by_sides = function(x, w, padding=_shapes.sides(layer, x.shape[2:], taps), **options)
        assert torch.equal(y[..., : by_sides.shape[2], : by_sides.shape[3]], by_sides)


def test_the_compiler_keeps_gradients_across_enable_and_disable():
    norms = nn.BatchNorm2d(4), nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.LayerNorm(5)
    layers = nn.ModuleList([*norms, nn.RMSNorm(5), nn.Conv2d(4, 4, 3, padding=1)]).double()
    x = torch.randn(2, 4, 5, 5, dtype=torch.float64, requires_grad=True)

    def loss():
        return sum(layer(x).cos().sum() for layer in layers)

    expected = torch.autograd.grad(loss(), x)
    torch.ops.aten.batch_norm.default._dispatch_cache.clear()  # as in a new process
    for switch in faltung.torch.enable, faltung.torch.disable:
        switch()
        torch.compiler.reset()
        found = torch.compile(loss, fullgraph=True, backend="aot_eager")()
        assert_close(torch.autograd.grad(found, x), expected)
