"""Cases in which a converted model once differed from PyTorch's, and the ways to reach a call."""

import contextlib
import copy
import gc
import itertools
import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.testing import assert_close

import faltung.torch
from faltung.torch import convert

from .support import assert_equal, channels_last, integers, step


def converted(name, *args, **kwargs):
    return convert(getattr(nn, name)(*args, **kwargs))


def own(name, *args, **kwargs):
    return getattr(faltung.torch, name)(*args, **kwargs)


every_layer = pytest.mark.parametrize("make", [converted, own])


@every_layer
def test_a_second_derivative_in_forward_mode(make, calls):
    layer = make("Conv1d", 1, 1, 1, bias=False)
    nn.init.constant_(layer.weight, 2)
    second = torch.func.jacfwd(torch.func.jacfwd(lambda x: layer((x * x).reshape(1, 1, 1)).sum()))
    assert second(torch.tensor(3.0)) == 4
    assert calls


def test_a_padding_that_depends_on_the_length_compiles_once(calls):
    def padded(convolve, x, w):
        return convolve(x, w, padding=-x.shape[-1] % 16)

    torch.compiler.reset()
    counter, w = CompileCounter(), torch.randn(2, 2, 3)
    compiled = torch.compile(padded, dynamic=True, fullgraph=True, backend=counter)
    for length in 20, 21, 37:
        x = torch.randn(2, 2, length)
        assert_close(compiled(faltung.torch.conv1d, x, w), padded(F.conv1d, x, w))
    assert (counter.frame_count, calls.letters()) == (1, "yyy")


@every_layer
def test_gradients_per_sample(make):
    ours, theirs, x = (
        make("Conv2d", 2, 3, 3, padding=1),
        nn.Conv2d(2, 3, 3, 1, 1),
        torch.randn(4, 2, 5, 5),
    )
    theirs.load_state_dict(ours.state_dict())
    for layer in ours, theirs:
        call_for_per_sample_grads(layer)(x).square().sum().backward()
    assert_close(*([each.grad_sample for each in layer.parameters()] for layer in (ours, theirs)))


def wrap_both_axes(layer):
    layer.padding_mode = "circular"


def wrap_one_axis(layer):
    def tiled(x, w, bias):
        sides = layer._reversed_padding_repeated_twice
        x = F.pad(F.pad(x, [*sides[:2], 0, 0], "circular"), [0, 0, *sides[2:]])
        return F.conv2d(x, w, bias, layer.stride, 0, layer.dilation, layer.groups)

    layer._conv_forward = tiled


def mirror_further(layer):
    layer.padding_mode, layer._reversed_padding_repeated_twice = "reflect", [3, 0, 1, 2]


@every_layer
@pytest.mark.parametrize("patch", [wrap_both_axes, wrap_one_axis, mirror_further])
@pytest.mark.parametrize("padding", [(1, 2), "same"], ids=str)
def test_tiling_patches(make, patch, padding):
    ours, theirs = (
        make("Conv2d", 2, 3, (3, 4), padding=padding),
        nn.Conv2d(2, 3, (3, 4), 1, padding),
    )
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, 2, 6, 7)
    patch(ours)
    patch(theirs)
    assert_close(step(ours, x), step(theirs, x))


@pytest.mark.parametrize(
    "place", [(nn.Conv1d, "forward"), (nn.Conv1d, "_conv_forward"), (F, "conv1d")]
)
def test_patches_of_pytorch_itself_take_effect(place, monkeypatch, calls):
    layer, x, original = converted("Conv1d", 1, 1, 1), torch.ones(1, 1, 2), getattr(*place)
    expected = layer(x) + 1
    monkeypatch.setattr(*place, lambda *args: original(*args) + 1)
    assert_equal(layer(x), expected)
    assert calls.letters() == "yy"


def with_output_padding():
    class Longer(nn.ConvTranspose1d):
        def _output_padding(self, *_):
            return [1]

    return Longer(2, 2, 3, 2)


def with_a_property():
    class Dilated(nn.Conv1d):
        dilation = property(lambda _: (2,), lambda self, value: vars(self).update(dilation=value))

    return Dilated(2, 2, 3)


def with_a_later_base():
    class Doubling(nn.Module):
        def _call_impl(self, x):
            return super()._call_impl(2 * x)

    class Both(nn.Conv1d, Doubling):
        pass

    return Both(2, 2, 3)


def with_a_shadowed_bias():
    layer = nn.Conv1d(2, 2, 3)
    vars(layer)["bias"] = torch.ones(2)
    return layer


@pytest.mark.parametrize(
    "make", [with_output_padding, with_a_property, with_a_later_base, with_a_shadowed_bias]
)
def test_what_a_layer_overrides_takes_effect(make, calls):
    layer, x = make(), torch.randn(1, 2, 9)
    expected = layer(x)
    assert_close(convert(layer)(x), expected)
    assert calls.letters() == "y"


@pytest.mark.parametrize("size", [None, [19]])
def test_faltungs_layers_follow_an_overridden_output_padding(size, calls):
    def result(base):
        class Other(base):
            def _output_padding(self, *args):
                return [1 - each for each in super()._output_padding(*args)]

        layer = Other(2, 2, 3, 2, bias=False)
        layer.weight.data = integers((2, 2, 3)).float()
        return layer(integers((1, 2, 9)).float(), size)

    assert_equal(result(faltung.torch.ConvTranspose1d), result(nn.ConvTranspose1d))
    assert calls.letters() == "y"


def test_a_table_of_parameters_with_a_job_stays():
    class Gathering(dict):
        pass

    layer = nn.Conv1d(1, 1, 1)
    table = layer._parameters = Gathering(layer._parameters)
    assert faltung.torch.revert(convert(layer))._parameters is table


@every_layer
def test_a_bad_call_does_not_spoil_an_equal_good_one(make):
    x = channels_last(torch.ones(1, 3, 9, 11))
    with pytest.raises(TypeError):
        layer = make("Conv2d", 3, 3, 3, stride=2)
        layer.stride = 2.0, 2.0
        layer(x)
    assert make("Conv2d", 3, 3, 3, stride=2)(x).stride() == nn.Conv2d(3, 3, 3, 2)(x).stride()


@every_layer
def test_a_padding_may_be_any_iterable(make):
    assert make("Conv2d", 1, 1, 1, padding=range(2))(torch.ones(1, 1, 1)).shape == (1, 1, 3)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize(("taps", "mode"), [(4, "zeros"), (3, "circular"), (4, "reflect")])
@pytest.mark.parametrize("way", ["eager", "autocast", "exported", "transformed"])
@every_layer
def test_an_input_that_pytorch_pads_may_be_overwritten(make, way, taps, mode, calls):
    def gradients(layer):
        x = integers((1, 2, 9)).float()
        if way == "exported":
            layer = torch.export.export(layer, (x,)).module()

        def loss(parameters):
            with torch.autocast("cpu", enabled=way == "autocast"):
                y = x.to(torch.bfloat16 if way == "autocast" else x.dtype, copy=True)
                y += torch.func.functional_call(layer, parameters, y)
            return y.sum()

        parameters = dict(layer.named_parameters())
        if way == "transformed":
            return tuple(torch.func.grad(loss)(parameters).values())
        return torch.autograd.grad(loss(parameters), layer.parameters())

    options = {"padding": "same", "padding_mode": mode}
    expected = gradients(nn.Conv1d(2, 2, taps, **options))
    assert_equal(gradients(make("Conv1d", 2, 2, taps, **options)), expected)
    assert calls.letters().startswith("yw")


@pytest.mark.parametrize(
    ("taps", "options", "copied"),
    [
        (4, {"padding": "same"}, True),
        (4, {"padding": "same", "dilation": 2}, False),
        (4, {"padding": "same", "stride": 2}, False),
        (3, {"padding": "same"}, False),
        (4, {"padding": "causal"}, False),
        (4, {"padding": [(1, 2)]}, False),
    ],
)
def test_the_input_is_copied_only_where_pytorch_does(taps, options, copied):
    x, w = torch.ones(1, 1, 9), torch.ones(1, 1, taps, requires_grad=True)
    y = faltung.torch.conv1d(x, w, **options)
    assert (y.grad_fn.saved_tensors[0] is not x) == copied


@every_layer
@pytest.mark.parametrize("swapped", [torch.empty(0), torch.full((2, 2, 3), torch.inf)])
def test_a_weight_may_be_swapped_after_a_pass_under_autocast(make, swapped):
    """As sharding and offloading do."""

    def gradients(layer):
        x = integers((1, 2, 5)).float().requires_grad_()
        layer.weight.data = integers((2, 2, 3)).float()
        with torch.autocast("cpu"):
            y = layer(x)
        layer.weight.data = swapped
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.square().sum(), layer.weight)

    assert_equal(gradients(make("Conv1d", 2, 2, 3)), gradients(nn.Conv1d(2, 2, 3)))


@every_layer
@pytest.mark.parametrize("mode", [contextlib.nullcontext(), torch.device("cpu")], ids=["", "mode"])
def test_a_subclass_gets_each_call_once(make, mode, calls):
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            return 2 * result if func is F.conv1d else result

    ours, theirs = make("Conv1d", 2, 2, 3), nn.Conv1d(2, 2, 3)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(1, 2, 5).as_subclass(Doubling)
    with mode:
        assert_close(step(ours, x), step(theirs, x))
    assert calls.letters().startswith("yxw")


def test_every_kind_of_hook_runs(calls):
    modules = nn.modules.module
    for register in [
        nn.Module.register_forward_pre_hook,
        nn.Module.register_forward_hook,
        nn.Module.register_full_backward_pre_hook,
        nn.Module.register_full_backward_hook,
        lambda _, hook: modules.register_module_forward_pre_hook(hook),
        lambda _, hook: modules.register_module_forward_hook(hook),
    ]:
        layer, seen = converted("Conv1d", 1, 1, 1), []
        with register(layer, lambda *args, seen=seen: seen.append(args[0])):
            step(layer, torch.ones(1, 1, 2))
        assert (seen, calls.letters()) == ([layer], "yxwb")


def test_a_write_that_no_version_counts_is_seen(device):
    layer, x = converted("Conv2d", 32, 32, 3, bias=False, device=device), torch.ones(1, 32, 8, 8)
    before = layer(x.to(device))
    layer.weight.data.mul_(2)
    assert_equal(layer(x.to(device)), 2 * before)


@pytest.mark.parametrize(("mode", "most"), [("reflect", 3), ("circular", 4)])
def test_a_padding_mode_has_pytorchs_limit(mode, most):
    x = torch.ones(1, 2, 4)
    assert own("Conv1d", 2, 2, 3, padding=most, padding_mode=mode)(x).shape[2] == 2 + 2 * most
    with pytest.raises(RuntimeError, match=r"(?i)padding"):
        own("Conv1d", 2, 2, 3, padding=most + 1, padding_mode=mode)(x)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("name", ["Conv2d", "Conv3d"])
def test_a_padding_mode_gives_pytorchs_strides(name, mode, device):
    options = {"padding": 1, "padding_mode": mode, "device": device}
    ours, theirs = own(name, 4, 4, 3, **options), getattr(nn, name)(4, 4, 3, **options)
    x = channels_last(torch.ones([2, 4, 5, 6, 7][: ours.weight.dim()], device=device))
    assert ours(x).stride() == theirs(x).stride()


@pytest.mark.gpu
def test_work_is_queued_on_the_current_stream():
    layer = converted("Conv2d", 32, 32, 3, device="cuda", dtype=torch.bfloat16)
    x = torch.randn(2, 32, 16, 16, device="cuda", dtype=torch.bfloat16)
    expected, late, side = step(layer, x), torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        found = step(layer, late.copy_(x), integers(expected[0].shape).to(x, non_blocking=True))
    side.synchronize()
    assert_equal(found, expected)


def test_a_replica_uses_its_own_weights(calls):
    layer, x = converted("Conv1d", 1, 1, 1, bias=False), torch.ones(1, 1, 2)
    replica = layer._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.full((1, 1, 1), 5.0), None
    assert (replica(x).tolist(), calls.letters()) == ([[[5, 5]]], "y")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_step_leaves_nothing_behind():
    class Block(nn.Conv1d):
        def forward(self, x):
            return F.relu(super().forward(x))  # PyTorch takes the mode off the stack meanwhile

    def interrupt(frame, event, _):
        """Python handles signals where a function begins, and after a call of C."""
        if event in ("call", "c_return") and next(steps) == chosen:
            raise KeyboardInterrupt

    model, x = convert(Block(1, 1, 1)), torch.ones(1, 1, 2)
    model(x)
    for chosen in itertools.count():
        steps = itertools.count()
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            model(x)
            sys.setprofile(None)
            break
        assert not torch._C._len_torch_function_stack(), chosen
    assert chosen > 20


def test_a_dropped_model_is_freed_at_once():
    gc.disable()
    try:
        layer = converted("Conv1d", 1, 1, 1)
        layer(torch.ones(1, 1, 2)).sum().backward()
        weight = weakref.ref(layer.weight)
        del layer
        assert weight() is None
    finally:
        gc.enable()


def test_a_fresh_process_loads_a_converted_model(tmp_path):
    torch.save(converted("Conv1d", 1, 1, 1), tmp_path / "model.pt")
    program = f"""
import sys, torch
model = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
with sys.modules["faltung.torch"].record(model) as record:
    model(torch.ones(1, 1, 2)).sum().backward()
print(record.calls[0].left, "torch._dynamo" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert done.stdout == "None False\n", done.stderr


needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript"
)


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_torchscript_holds_pytorchs_operators():
    model, x = nn.Sequential(converted("Conv1d", 1, 2, 3), nn.Conv1d(2, 1, 1)), torch.randn(1, 1, 5)
    for script in torch.jit.script(model), torch.jit.trace(model, x):
        assert "faltung" not in str(script.inlined_graph).replace("faltung/", "")
        assert_close(script(x), model(x))


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "ignore:Using padding='same'")
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_faltungs_layers_can_be_scripted(axes, calls):
    model = nn.Sequential(
        own(f"Conv{axes}d", 2, 3, 2, padding="same"),
        own(f"Conv{axes}d", 3, 3, 3, 2, 1, padding_mode="reflect", bias=False),
        own(f"ConvTranspose{axes}d", 3, 2, 3, 2, 1, 1),
    )
    x, size = torch.randn(2, *(4, 5, 6)[:axes]), [8, 9, 12][:axes]
    y = torch.randn(3, *x.shape[1:])
    found = torch.jit.script(model)(x), torch.jit.script(model[2])(y, size)
    assert not calls
    assert_close(found, (model(x), model[2](y, size)))


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_scripts_take_the_functions_but_only_pytorchs_padding():
    def there_and_back(x, w):
        y = faltung.torch.conv1d(x, w, padding="same")
        return faltung.torch.conv_transpose1d(y, w, stride=2)

    x, w = torch.randn(1, 2, 5), torch.randn(3, 2, 3)
    assert_close(torch.jit.script(there_and_back)(x, w), there_and_back(x, w))
    for padding in "same", "causal", [(1, 2)]:
        with pytest.raises(RuntimeError, match="forms of padding"):
            torch.jit.script(own("Conv1d", 1, 1, 3, 2, padding, padding_mode="reflect"))


@pytest.mark.parametrize("from_program", [False, True])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_onnx_gets_plain_nodes(from_program):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    layers = [
        converted("Conv2d", 2, 3, 3, padding=1),
        own("Conv2d", 3, 3, (3, 2), stride=2, padding="causal"),
        own("ConvTranspose2d", 3, 2, 3, stride=2, padding="same"),
    ]
    model, x = nn.Sequential(*layers).eval(), torch.randn(1, 2, 7, 8)
    source = torch.export.export(model, (x,)) if from_program else model
    graph = torch.onnx.export(source, (x,), verbose=False).model_proto
    kinds = [node.op_type for node in graph.graph.node if node.op_type.startswith("Conv")]
    assert kinds == ["Conv", "Conv", "ConvTranspose"]
    session = runtime.InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    (y,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert_close(torch.from_numpy(y), model(x))


def test_enable_works_without_cudas_kernels(monkeypatch, calls):
    """As in a build of PyTorch for the CPU alone."""
    has, get = torch._C._dispatch_has_computed_kernel_for_dispatch_key, torch.library.get_kernel

    def get_kernel(name, key):
        assert "cudnn" not in name
        return get(name, key)

    monkeypatch.setattr(
        torch._C, has.__name__, lambda name, key: "cudnn" not in name and has(name, key)
    )
    monkeypatch.setattr(torch.library, "get_kernel", get_kernel)
    faltung.torch.enable()
    F.conv1d(torch.ones(1, 1, 2), torch.ones(1, 1, 1))
    assert calls.letters() == "y"


@pytest.mark.parametrize("fast", [False, True])
def test_fast_transforms_are_used_only_when_asked_for(fast):
    """An outlier stays in its windows without them, and spoils other outputs with them."""
    x, plain = torch.ones(1, 1, 20_000), nn.Conv1d(1, 1, 1023, bias=False).requires_grad_(False)
    x[..., -1] = 1e12
    plain.weight.fill_(1)
    layer, options = faltung.torch.Conv1d, {"fast_transforms": True} if fast else {}
    layer = layer(1, 1, 1023, bias=False, **options)
    layer.load_state_dict(plain.state_dict())
    model = convert(copy.deepcopy(plain), **options)
    results = [model(x), torch.export.export(model, (x,)).module()(x), layer(x)]
    results.append(faltung.torch.conv1d(x, plain.weight, **options))
    faltung.torch.enable(**options)
    results.append(plain(x))
    assert [bool((y[..., :-1] == 1023).all()) for y in results] == [not fast] * 5
