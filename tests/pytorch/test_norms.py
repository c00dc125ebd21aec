"""Converted norms, and the fusions in a Sequential, against PyTorch."""

import copy
import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from faltung.torch import _record, convert, disable, enable, record, revert
from faltung.torch._fusion import convolution, sequence
from faltung.torch._norm import probe, reorder, route

from .support import channels_last, integers, step

SHAPE = 2, 4, 6, 6


@pytest.fixture(autouse=True)
def small_counts_as_large(monkeypatch):
    monkeypatch.setattr(convolution, "FEWEST_FOR_MOMENTS", 0)
    monkeypatch.setattr(sequence, "FEWEST_TO_FUSE", 0)
    monkeypatch.setattr(convolution, "FEWEST_TO_FOLD", 0)
    monkeypatch.setattr(route, "FEWEST_IN_ROWS", 0)
    monkeypatch.setattr(reorder, "FEWEST_TO_TRANSPOSE", 0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def autocast_of_a_gpu(device):
    """Gives the CPU's autocast the GPU's rule for group norm."""

    def in_float32(x, groups, weight=None, bias=None, *rest):
        with torch.autocast("cpu", enabled=False):
            return torch.group_norm(x.float(), groups, weight, bias, *rest)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("group_norm", in_float32, "AutocastCPU")
        probe._run.cache_clear(), route._known.clear()
        yield torch.autocast(torch.device(device).type, torch.bfloat16)
    probe._run.cache_clear(), route._known.clear()


def twins(model):
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.dim() == 1:
                tensor.uniform_(0.5 if "var" in name else -1, 1.5)
    return model, convert(copy.deepcopy(model))


def outcome(model, x):
    """The result and, if there are any, the gradients; then the buffers."""
    x = x.detach().requires_grad_()
    y = model(x)
    dy = torch.arange(y.numel(), device=y.device).sin().reshape(y.shape).to(y.dtype)
    gradients = torch.autograd.grad(y, [x, *model.parameters()], dy) if y.requires_grad else ()
    return [y, *gradients, *model.buffers()]


def agree(plain, ours, x, tolerance=2e-4):
    """Returns what Faltung did."""
    with record(ours) as made:
        found = outcome(ours, x)
    expected = outcome(plain, x)
    assert_close(found, expected, rtol=tolerance, atol=tolerance)
    assert found[0].stride() == expected[0].stride()
    return [call.operation for call in made.calls if not call.left]


def fusions(operations):
    return [name for name in operations if "+" in name]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(4))

    def forward(self, x):
        return self.function(x, self.weight)


class ChannelsFirst(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1).contiguous()).movedim(-1, 1)


LAYERS = {
    "batch": lambda: nn.BatchNorm2d(4),
    "instance": lambda: nn.InstanceNorm2d(4, affine=True),
    "group": lambda: nn.GroupNorm(2, 4),
    "layer": lambda: ChannelsFirst(4),
}
MORE_LAYERS = {
    "cumulative": lambda: nn.BatchNorm2d(4, momentum=None),
    "untracked": lambda: nn.BatchNorm2d(4, affine=False, track_running_stats=False),
    "bare instance": lambda: nn.InstanceNorm2d(4),
    "function": lambda: Calling(lambda x, w: F.group_norm(x, 2, w)),
    "native": lambda: Calling(
        lambda x, w: torch.batch_norm(x, w, None, None, None, True, 0.1, 1e-3, True)
    ),
}


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, layout, device):
    plain, ours = twins(LAYERS[name]().to(device))
    x = layout(torch.randn(SHAPE, device=device))
    for training in True, False:
        assert agree(plain.train(training), ours.train(training), x) == ["norm", "norm_backward"]


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("shape", [(2, 3, 1, 1), (8, 700, 7, 7), (16, 24, 200, 200)])
def test_each_batch_counts_once(shape, layout, device):
    _, norm = twins(nn.BatchNorm2d(shape[1], device=device))
    x = layout(torch.randn(shape, device=device))
    product = x.requires_grad_() * norm.num_batches_tracked
    norm(x).sum().backward()
    with torch.no_grad():
        norm(x)
    norm.eval()(x)
    assert norm.num_batches_tracked == 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_counter_of_another_type_is_left_to_pytorch():
    plain = nn.BatchNorm2d(4).type(torch.float32)
    assert agree(*twins(plain), torch.randn(SHAPE)) == []


@pytest.mark.parametrize("name", MORE_LAYERS)
def test_rarer_layers_and_functions(name):
    plain, ours = twins(MORE_LAYERS[name]())
    for training in True, True, False:
        done = agree(plain.train(training), ours.train(training), torch.randn(SHAPE))
        assert done == ["norm", "norm_backward"]


@pytest.mark.parametrize("layer", [nn.LayerNorm(6), nn.RMSNorm(6), nn.RMSNorm(6, 0.1, False)])
@pytest.mark.parametrize("shape", [(6,), (3, 6), (2, 1, 2, 2, 2, 6)])
def test_last_axis(layer, shape):
    plain, ours = twins(nn.Sequential(layer, nn.ReLU(inplace=True)))
    assert agree(plain, ours, torch.randn(shape)) == ["norm", "norm_backward"]


def odd_views():
    for shape in (1, 4, 3, 3), (3, 4, 1, 1), (2, 1, 3, 3), (2, 4, 1, 3), (2, 4, 5), (3, 4):
        x = torch.randn(shape)
        yield from (x, channels_last(x), x.mT.contiguous().mT, torch.cat([x, x], -1)[..., ::2])
    yield torch.randn(1, 9, 4).mT.reshape(1, 4, 3, 3)
    yield torch.randn(2, 4, 1, 1).expand(2, 4, 3, 3)
    yield torch.randn(0, 4, 3, 3)


@pytest.mark.parametrize("kind", ["Batch", "Instance", "Group"])
@pytest.mark.parametrize("grad", [True, False])
def test_strides_of_odd_views(kind, grad):
    for x in odd_views():
        channels, name = x.shape[1], f"{kind}Norm{max(x.dim() - 2, 1)}d"
        if kind == "Instance" and (x.shape[2:].numel() == 1 or not x.numel()):
            continue
        layer = nn.GroupNorm(1, channels) if kind == "Group" else getattr(nn, name)(channels)
        for model in layer, nn.Sequential(layer, nn.SiLU()):
            with torch.set_grad_enabled(grad):
                plain, ours = twins(model)
                found = outcome(ours, x)
                assert found[0].stride() == copy.deepcopy(plain)(x).stride()
                # PyTorch's batch norm has wrong gradients for the view with a batch of one.
                expected = outcome(plain, x.clone(memory_format=torch.contiguous_format))
                assert_close(found, expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("layer", "x"),
    [
        (nn.BatchNorm2d(4), torch.ones(1, 4, 1, 1)),
        (nn.BatchNorm2d(4), torch.ones(2, 3, 2, 2)),
        (nn.BatchNorm2d(1), torch.ones(2, 3, 2, 2)),
        (nn.BatchNorm2d(4), torch.ones(2, 4, 2)),
        (nn.BatchNorm2d(4), torch.ones(SHAPE).double()),
        (nn.BatchNorm2d(4).bfloat16(), torch.ones(SHAPE)),
        (nn.InstanceNorm2d(4), torch.ones(2, 4, 1, 1)),
        (nn.InstanceNorm2d(3, affine=True), torch.ones(SHAPE)),
        (nn.GroupNorm(3, 3, affine=False), torch.ones(SHAPE)),
        (nn.GroupNorm(4, 4), torch.ones(1, 4)),
        (nn.GroupNorm(2, 4), torch.ones(SHAPE).long()),
        (nn.LayerNorm(4), torch.ones(SHAPE)),
        (nn.Sequential(nn.Conv2d(4, 3, 1), nn.BatchNorm2d(4), nn.ReLU()).eval(), torch.ones(SHAPE)),
        (nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU()), torch.ones(SHAPE)),
        (nn.Sequential(nn.Conv2d(4, 4, 1), nn.PReLU(3)), torch.ones(SHAPE)),
        (nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(3, 4, 1)), torch.ones(SHAPE)),
        (nn.Conv2d(4, 4, 3, padding=6, padding_mode="reflect"), torch.ones(SHAPE)),
    ],
)
def test_errors_are_pytorchs(layer, x):
    plain, ours = twins(layer)
    with torch.no_grad():
        with pytest.raises((RuntimeError, ValueError)) as expected:
            plain(x)
        with pytest.raises(expected.type) as found:
            ours(x)
    assert str(found.value) == str(expected.value)
    assert_close(ours.state_dict(), plain.state_dict())


def test_autocast_gives_float32_and_lets_the_input_change(device, autocast_of_a_gpu):
    results = []
    for model in twins(nn.GroupNorm(2, 4).to(device)):
        leaf = torch.arange(288.0, device=device).sin().reshape(SHAPE).requires_grad_()
        with autocast_of_a_gpu, record(model) as made:
            x = leaf.bfloat16()
            y = model(x)
            x += 1
        results.append([y, *torch.autograd.grad(y.square().sum(), [leaf, model.weight])])
    assert y.dtype is torch.float32
    assert [(call.operation, call.left) for call in made.calls] == [("norm", None)]
    assert_close(*results, rtol=1e-2, atol=1e-3)


def conv(**options):
    return nn.Conv2d(4, 4, 3, padding=1, **options)


def block():
    return nn.Sequential(conv(), nn.BatchNorm2d(4), nn.SiLU(inplace=True))


# The children, and what is fused in training and in inference.
RUNS = {
    "unet": (
        lambda: [conv(), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.1, inplace=True)],
        ["conv+norm+leaky_relu"],
        ["conv+norm+leaky_relu"],
    ),
    "resnet": (lambda: [conv(), nn.BatchNorm2d(4), nn.ReLU()], *[["conv+norm+relu"]] * 2),
    "decoder": (
        lambda: [nn.GroupNorm(2, 4), nn.SiLU(), nn.Upsample(scale_factor=2), conv(), nn.GELU()],
        ["norm+silu"],
        ["norm+silu", "upsample+conv+gelu"],
    ),
}
MORE_RUNS = {
    "nested": (
        lambda: [
            nn.ConvTranspose2d(4, 4, 2, 2, groups=2),
            nn.Sequential(nn.InstanceNorm2d(4), nn.Dropout(0.0), nn.PReLU()),
        ],
        *[["conv+norm+prelu"]] * 2,
    ),
    "groups": (lambda: [conv(), nn.GroupNorm(2, 4), nn.Tanh()], *[["conv+norm"]] * 2),
    "late norm": (
        lambda: [conv(padding_mode="circular"), nn.PReLU(4), nn.BatchNorm2d(4), nn.GELU("tanh")],
        ["norm+gelu_tanh"],
        ["conv+prelu", "norm+gelu_tanh"],
    ),
    "bare": (
        lambda: [
            nn.Upsample(scale_factor=(1, 2)),
            conv(bias=False),
            nn.BatchNorm2d(4, affine=False),
        ],
        ["conv+norm"],
        ["upsample+conv+norm"],
    ),
    "one pixel": (lambda: [nn.Conv2d(4, 4, 6), nn.ReLU()], [], ["conv+relu"]),
    "bilinear": (lambda: [nn.Upsample(scale_factor=2, mode="bilinear"), conv()], [], []),
}


def check_run(run, layout, device):
    children, in_training, in_inference = run
    plain, ours = twins(nn.Sequential(*children()).to(device))
    x = layout(torch.randn(SHAPE, device=device))
    assert fusions(agree(plain, ours, x)) == in_training
    if device == "cpu":
        assert fusions(agree(plain.eval(), ours.eval(), x)) == in_training
    with torch.no_grad():
        before = x.clone()
        assert fusions(agree(plain.eval(), ours.eval(), x)) == in_inference
    assert torch.equal(x, before)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("name", RUNS)
def test_runs(name, layout, device):
    check_run(RUNS[name], layout, device)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("name", MORE_RUNS)
def test_rarer_runs(name, layout):
    check_run(MORE_RUNS[name], layout, "cpu")


def test_a_small_run_fuses_only_the_norm(monkeypatch):
    monkeypatch.undo()
    assert fusions(agree(*twins(block()), torch.randn(SHAPE))) == ["norm+silu"]


def test_a_run_under_autocast(device, autocast_of_a_gpu):
    children = [conv(), nn.InstanceNorm2d(4, affine=True), nn.SiLU(), nn.GroupNorm(2, 4), nn.SiLU()]
    plain, ours = twins(nn.Sequential(*children, conv(), nn.GroupNorm(2, 4)).to(device))
    x = torch.randn(SHAPE, device=device)
    exact = outcome(copy.deepcopy(plain).double(), x.double())
    with autocast_of_a_gpu, record(ours) as made:
        found, expected = outcome(ours, x), outcome(plain, x)
    assert [each.dtype for each in found] == [each.dtype for each in expected]
    errors = [
        sum((a - b).norm() for a, b in zip(each, exact, strict=True)) for each in (found, expected)
    ]
    assert errors[0] < 1.5 * errors[1]
    done = [call.operation for call in made.calls if not call.left]
    assert fusions(done) == ["conv+norm+silu", "norm+silu", "conv+norm"]
    assert done.count("bias_grad") == 1  # the instance norm cancels the first bias
    assert not found[3].any()


@pytest.mark.parametrize("place", [0, 1, 2, "all"])
def test_a_hook_that_is_added_later_sees_pytorchs_tensors(place):
    seen = []
    for model in twins(block().eval()):
        model(torch.ones(SHAPE))
        everywhere = nn.modules.module.register_module_forward_hook
        register = everywhere if place == "all" else model[place].register_forward_hook
        seen.append([])
        with register(lambda _, x, y: seen[-1].append((x[0], y))), torch.no_grad():
            model(torch.ones(SHAPE))
    assert seen[0]
    assert_close(*seen)


def test_changed_children_and_functions_are_heeded(monkeypatch):
    plain, ours = twins(block())
    x = torch.randn(SHAPE)
    assert fusions(agree(plain, ours, x)) == ["conv+norm+silu"]
    monkeypatch.setattr(F, "silu", lambda x, inplace: x.tanh())
    assert fusions(agree(plain, ours, x)) == ["conv+norm"]
    plain[2] = ours[2] = nn.ReLU()
    assert fusions(agree(plain, ours, x)) == ["conv+norm+relu"]
    revert(ours[1])
    assert "norm" not in agree(plain, ours, x)
    convert(ours)
    plain[1].forward = ours[1].forward = torch.sin
    assert_close(ours(x), plain(x))


def test_sync_batch_norm_is_left_alone():
    layer = convert(nn.SyncBatchNorm(4))
    assert "norm" not in agree(copy.deepcopy(layer), layer, torch.randn(SHAPE))


def test_higher_orders_and_transforms():
    layers = *block(), conv(), nn.GroupNorm(2, 4), nn.GELU(), nn.InstanceNorm2d(4)
    x, v = torch.randn(2, *SHAPE).double()

    def results(model):
        leaf = x.clone().requires_grad_()
        (dx,) = torch.autograd.grad((model(leaf) * v).sum(), leaf, create_graph=True)
        second = torch.autograd.grad(dx.square().sum(), [leaf, *model.parameters()])
        batched = torch.autograd.grad(model(leaf), leaf, torch.stack([x, v]), is_grads_batched=True)
        model.eval()
        each = torch.func.vmap(torch.func.grad(lambda x: model(x[None]).sin().sum()))(x)
        with torch.autograd.forward_ad.dual_level():
            y = model(torch.autograd.forward_ad.make_dual(x, v))
            tangent = torch.autograd.forward_ad.unpack_dual(y).tangent
        return second, batched, each, tangent

    assert_close(*map(results, twins(nn.Sequential(*layers).double())))


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.block, self.reentrant = block().append(conv(padding_mode="reflect")), reentrant

    def forward(self, x):
        inner = lambda x: F.group_norm(self.block(x), 2)  # noqa: E731
        return checkpoint(inner, x, use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints(reentrant):
    x, found = torch.randn(SHAPE).double(), []
    for model in twins(Checkpointed(reentrant).double()):
        model(x.clone().requires_grad_()).sin().sum().backward()
        found.append([*(each.grad for each in model.parameters()), *model.buffers()])
    assert_close(*found)


def test_nothing_more_is_saved_than_pytorch_saves():
    def saved(node):
        names = [name for name in dir(node) if name.startswith("_saved_")]
        own = [*getattr(node, "saved_tensors", ()), *(getattr(node, name) for name in names)]
        tensors = {t.data_ptr(): t.nbytes for t in own if isinstance(t, torch.Tensor)}
        parents = (saved(parent) for parent, _ in node.next_functions if parent)
        return functools.reduce(dict.__or__, parents, tensors)

    x = torch.randn(SHAPE, requires_grad=True)
    results = [model(x) for model in twins(nn.Sequential(block(), block()))]
    theirs, ours = (sum(saved(y.grad_fn).values()) for y in results)
    assert ours < theirs


def test_copies_and_traces():
    plain, ours = twins(block().eval())
    x = torch.randn(SHAPE)
    for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert fusions(agree(plain, twin, x)) == ["conv+norm+silu"]
    exported = torch.export.export(ours, (x,))
    assert "aten.batch_norm" in str(exported.graph)
    for twin in exported.module(), torch.fx.symbolic_trace(ours):
        assert_close(twin(x), plain(x))
    assert not agree(plain, revert(ours), x)


def test_a_subclass_of_tensor_gets_pytorchs_call_first():
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    seen, x = [], torch.randn(SHAPE)
    plain, ours = twins(block())
    with record(ours) as made:
        y = ours(x.as_subclass(Tagged))
    assert type(y) is Tagged
    assert F.batch_norm in seen
    assert [(call.operation, call.left) for call in made.calls] == [("conv", None), ("norm", None)]
    assert_close(y.as_subclass(torch.Tensor), plain(x))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_padding_mode_makes_no_padded_copy(mode, layout):
    plain, ours = twins(nn.Conv2d(4, 4, (2, 3), padding="same", padding_mode=mode))
    x = torch.randn(SHAPE)
    agree(plain, ours, layout(x))
    with torch.profiler.profile() as profile, torch.no_grad():
        ours(x)
    assert [event.name for event in profile.events()] == ["faltung::conv"]


@pytest.mark.parametrize("last", [False, True])
def test_a_transposition_is_exact(last, device):
    x = torch.randn(2, 16, 5, 8, device=device).bfloat16()
    x[0, 1, 2, 3:5] = torch.tensor([torch.nan, torch.inf])
    given, expected = (x, channels_last(x)) if last else (channels_last(x), x)
    found = reorder.Transposition.apply(given, last)
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


@pytest.mark.parametrize("channels", [1, 16])
def test_a_gradient_in_the_other_layout(channels, device):
    x = integers((2, channels, 8, 8), device=device, dtype=torch.float16)
    dy = channels_last(integers((2, 16, 8, 8)).to(x))
    plain = nn.Conv2d(channels, 16, 3, padding=1).to(x)
    plain.weight.data.copy_(integers(plain.weight.shape))
    ours = convert(copy.deepcopy(plain))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = step(ours, x, dy)
    copies = any(event.name == "aten::clone" for event in profile.events())
    assert copies == (device == "cpu" and channels > 1)
    assert_close(found[1:], step(plain.double(), x.double(), dy.double())[1:], check_dtype=False)


@pytest.mark.parametrize("name", LAYERS)
def test_enable_takes_the_same_norms(name, device):
    plain, ours = twins(LAYERS[name]().to(device))
    x = torch.randn(SHAPE, device=device)
    expected = outcome(plain, x), plain(x)
    probe._run.cache_clear(), route._known.clear()
    enable()
    with record(revert(ours)) as made:
        found = outcome(ours, x)
        with torch.inference_mode():
            assert_close((found, ours(x)), expected, rtol=2e-4, atol=2e-4)
        disable()
        ours(x)
    done = [(call.operation, call.left) for call in made.calls]
    assert done == [("norm", None), ("norm_backward", None), ("norm", None)]


def test_tracers_and_transforms_under_enable():
    model = nn.Sequential(*(make() for make in LAYERS.values())).eval()
    x = torch.randn(SHAPE)

    def results():
        exported = torch.export.export(model, (x,))
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        graphs = str(exported.graph), str(exported.run_decompositions().graph)
        with torch.inference_mode():
            left = model(x.mT)  # not dense in either layout
        return graphs, (outcome(compiled, x), torch.func.jvp(model, (x,), (x.sin(),)), left)

    enable()
    found = results()
    disable()
    expected = results()
    assert found[0] == expected[0]
    assert_close(found[1], expected[1])


def test_a_graph_break_leaves_the_children_to_the_compiler():
    class Broken(nn.Module):
        def forward(self, x):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

    plain, ours = twins(block().append(Broken()))
    graphs, x = [], torch.randn(SHAPE)
    compiled = torch.compile(ours, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(outcome(compiled, x), outcome(plain, x), rtol=2e-4, atol=2e-4)
    assert any("cos" in graph.code for graph in graphs)


def test_the_log_names_fusions_and_reasons(monkeypatch, capsys):
    monkeypatch.setenv("FALTUNG_LOG", "1")
    _record._log_once.cache_clear()
    convert(block().append(nn.InstanceNorm2d(4, track_running_stats=True)))(torch.randn(SHAPE))
    log = capsys.readouterr().err
    assert "fused conv+norm+silu" in log
    assert "norm is left to PyTorch: an instance norm has running statistics" in log
