"""faltung.torch against torch.nn.functional."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._prims_common import suggest_memory_format

import faltung.torch
from faltung.torch._layout import is_channels_last

from .support import assert_equal, integers

NAMES = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

every_function = pytest.mark.parametrize("name", NAMES)


def operands(name, device="cpu", dtype=torch.float64, groups=1, size=(5, 4, 6), taps=(3, 2, 2)):
    """An input, a weight and a bias for 4 to 6 channels."""
    axes = int(name[-2])
    channels = (4, 6 // groups) if "transpose" in name else (6, 4 // groups)
    shapes = (2, 4, *size[:axes]), (*channels, *taps[:axes]), (6,)
    return [integers(shape, device=device, dtype=dtype).requires_grad_() for shape in shapes]


def passes(function, tensors, *args, **kwargs):
    y = function(*tensors, *args, **kwargs)
    gradients = torch.autograd.grad(y, tensors, integers(y.shape, device=y.device, dtype=y.dtype))
    return [y, *gradients]


def compare(name, tensors, *args, **kwargs):
    ours = passes(getattr(faltung.torch, name), tensors, *args, **kwargs)
    on_cpu = [tensor.detach().cpu().requires_grad_() for tensor in tensors]
    assert_equal([each.cpu() for each in ours], passes(getattr(F, name), on_cpu, *args, **kwargs))
    return ours


@every_function
def test_results_and_gradients(name, device):
    axes = int(name[-2])
    compare(name, operands(name, device))
    compare(name, operands(name, device)[:2], stride=[2], padding=(1,), dilation=[1])
    compare(name, operands(name, device, groups=2), stride=(2, 1, 3)[:axes], groups=2)
    positional = (3, 1, 2, 2, 1) if "transpose" in name else (3, 1, 1, 2)
    compare(name, operands(name, device, groups=2), *positional)


@every_function
def test_unbatched_and_empty_inputs(name, device):
    x, w, bias = operands(name, device)
    compare(name, [x[0], w, bias], stride=2)
    compare(name, [x[:0], w, bias])


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize("name", NAMES[:3])
@pytest.mark.parametrize("padding", ["valid", "same"])
def test_named_paddings(name, padding, device):
    compare(name, operands(name, device), padding=padding)
    compare(name, operands(name, device), padding=padding, dilation=2)


@every_function
def test_gradients_of_the_first_and_second_order(name, device):
    tensors = operands(name, device, groups=2, size=(4, 3, 2), taps=(3, 2, 1))
    extra = {"output_padding": 1} if "transpose" in name else {"padding": 1}
    function = partial(getattr(faltung.torch, name), stride=2, groups=2, **extra)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(function, tensors, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("needs", list(itertools.product([False, True], repeat=3))[1:])
def test_only_what_is_needed_is_computed(needs, calls):
    x, w, bias = map(torch.Tensor.requires_grad_, operands("conv2d"), needs)
    faltung.torch.conv2d(x, w, bias).sum().backward()
    assert calls.letters() == "y" + "".join(itertools.compress("xwb", needs))


@pytest.mark.parametrize("name", [name for name in NAMES if "1d" not in name])
@pytest.mark.parametrize("last", list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("taps", [(3, 2, 2), (1, 1, 1)])
def test_memory_formats(name, last, taps, device):
    x, w, bias = operands(name, device, torch.float32, taps=taps)
    layout = LAST[x.dim()]
    x, w = (t.to(memory_format=layout) if to else t for t, to in zip((x, w), last, strict=True))
    for result in compare(name, [x, w, bias])[:3]:
        assert result.is_contiguous(memory_format=layout if any(last) else torch.contiguous_format)


def test_the_format_is_the_one_that_pytorch_sees():
    for shape in itertools.product([1, 3], repeat=4):
        for order in itertools.permutations(range(4)):
            dense = torch.empty_permuted(shape, order)
            for tensor in dense, dense[:, :2], dense[..., ::2], dense[:, :1].expand(shape):
                expected = suggest_memory_format(tensor) == torch.channels_last
                assert is_channels_last(tensor) == expected, (tensor.shape, tensor.stride())


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_1d_results_are_contiguous(name, device):
    x, w, bias = operands(name, device)
    x, w = (tensor.mT.contiguous().mT for tensor in (x, w))
    assert all(result.is_contiguous() for result in compare(name, [x, w, bias]))


@every_function
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(name, dtype, device):
    function = getattr(faltung.torch, name)
    tensors = operands(name, device, torch.float32, size=(3, 3, 3))
    exact = passes(function, tensors)
    with torch.autocast(device, dtype):
        ours = passes(function, tensors)
        assert function(*operands(name, device)).dtype == torch.float64
    assert_equal(ours, [exact[0].to(dtype), *(each.to(dtype).float() for each in exact[1:])])


def test_autocast_does_not_round_the_gradients_of_parameters(device):
    x = torch.ones(1, 1, 1001, device=device)
    w, bias = (torch.ones(shape, device=device, requires_grad=True) for shape in [(1, 1, 1), (1,)])
    with torch.autocast(device, torch.bfloat16):
        y = faltung.torch.conv1d(x, w, bias)
        rounded = faltung.torch.conv1d(x, w * 1)
    assert [each.item() for each in torch.autograd.grad(y.sum(), [w, bias])] == [1001, 1001]
    assert torch.autograd.grad(rounded.sum(), w)[0].item() == 1000


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
def test_second_gradients_under_autocast(name, device):
    def second_gradients(casts):
        tensors = operands(name, device, torch.float32, size=(3,), taps=(2,))
        with torch.autocast(device, torch.float16, casts):
            y = getattr(faltung.torch, name)(*tensors)
        dy = integers(y.shape, device=device, dtype=y.dtype)
        slopes = torch.autograd.grad(y, tensors[:2], dy, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in slopes), tensors[:2])

    assert_equal(second_gradients(True), second_gradients(False))


@pytest.mark.parametrize("batched", [True, False])
def test_a_result_may_be_changed_in_place(batched):
    x, w, _ = operands("conv2d")
    tensors = [x if batched else x[0], w]
    ours = passes(lambda x, w: faltung.torch.conv2d(x, w).relu_(), tensors)
    assert_equal(ours, passes(lambda x, w: F.conv2d(x, w).relu_(), tensors))


def test_errors_are_pytorchs(device):
    x, w, _ = operands("conv2d", device)
    for function, arguments in [
        (faltung.torch.conv1d, (x, w)),
        (faltung.torch.conv3d, (x, w)),
        (faltung.torch.conv2d, (x[0, 0], w)),
        (faltung.torch.conv2d, (x[:, :3], w)),
        (faltung.torch.conv2d, (x.float(), w)),
        (faltung.torch.conv2d, (x, w, None, 0)),
    ]:
        with pytest.raises(RuntimeError):
            function(*arguments)
    with pytest.raises(TypeError, match="weight is a list"):
        faltung.torch.conv2d(x, w.tolist())
    with pytest.raises(torch.OutOfMemoryError):
        faltung.torch.conv2d(x, w, padding=2**22)


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose2d"])
@pytest.mark.parametrize("dims", list(itertools.product([None, 0, -1], repeat=3))[1::2])
def test_vmap_of_gradients(name, dims, device):
    tensors = [
        t.detach() if dim is None else torch.stack([t, -t, 2 * t], dim).detach()
        for t, dim in zip(operands(name, device, groups=2), dims, strict=True)
    ]

    def gradients(function, place):
        def loss(x, w, bias):
            return function(x, w, bias, stride=2, groups=2).square().sum()

        found = torch.vmap(torch.func.grad(loss, (0, 1, 2)), dims)(*(t.to(place) for t in tensors))
        return [each.cpu() for each in found]

    assert_equal(
        gradients(getattr(faltung.torch, name), device), gradients(getattr(F, name), "cpu")
    )


def test_a_hessian_in_forward_mode():
    x, w, bias = (tensor.detach() for tensor in operands("conv1d"))

    def hessian(function):
        return torch.func.hessian(lambda *each: function(*each).square().sum(), (0, 1, 2))(
            x, w, bias
        )

    assert_equal(hessian(faltung.torch.conv1d), hessian(F.conv1d))


def test_subclasses_and_meta_tensors():
    class Tagged(torch.Tensor):
        pass

    x, w, bias = operands("conv2d")
    assert type(compare("conv2d", [x.as_subclass(Tagged), w, bias])[0]) is Tagged
    y = faltung.torch.conv2d(x.to("meta"), w.to("meta"), stride=2, padding="same")
    assert (y.device.type, y.shape) == ("meta", (2, 6, 3, 2))


def test_a_call_that_never_runs_is_checked_too():
    real = operands("conv2d")
    x, w, bias = (tensor.to("meta") for tensor in real)
    for words, arguments in [
        ("meta", (real[0], w)),
        ("meta", (x, real[1])),
        ("meta", (*real[:2], bias)),
        (r"\(2, 3, 5, 4\) with 3 channels", (x[:, :3], w)),
        ("bias has shape", (x, w, bias[:2])),
        ("float32", (x.float(), w)),
        ("stride", (x, w, None, 0)),
        ("padding is 'some'", (x, w, None, 1, "some")),
    ]:
        with pytest.raises(RuntimeError, match=words):
            faltung.torch.conv2d(*arguments)


def test_a_transposed_call_needs_a_number_for_its_output_padding():
    with pytest.raises(RuntimeError, match="output_padding"):
        faltung.torch.conv_transpose1d(
            torch.ones(1, 2, 5), torch.ones(2, 2, 3), output_padding=None
        )


@pytest.mark.gpu
@pytest.mark.parametrize("on", [False, True])
def test_pytorchs_settings_are_followed(on, calls, own_cache):
    with torch.backends.cudnn.flags(enabled=True, benchmark=on, allow_tf32=on):
        passes(faltung.torch.conv1d, operands("conv1d", "cuda", torch.float32)[:2])
    settings = [(call["tune"], call.get("precision")) for call in calls]
    assert settings == [(on, "tf32" if on else None)] * 3


@pytest.mark.gpu
def test_a_graph_captures_all_passes():
    shapes = (2, 32, 8, 16, 16), (32, 32, 3, 3, 3), (32,), (2, 32, 8, 16, 16)
    *values, dy = (integers(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)

    def step():
        tensors = [value.detach().requires_grad_() for value in values]
        y = faltung.torch.conv3d(*tensors, padding=1)
        return [y.detach(), *torch.autograd.grad(y, tensors, dy)]

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    values[0].neg_()
    dy.mul_(2)
    graph.replay()
    assert_equal(captured, step())
