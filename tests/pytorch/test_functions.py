"""faltung.torch against torch.nn.functional."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import faltung.torch
from faltung.torch._layout import is_channels_last

from .support import assert_equal, channels_last, integers, step

NAMES = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]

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


@every_function
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("taps", [(3, 2, 2), (1, 1, 1)])
def test_strides_are_pytorchs(name, dtype, taps, device):
    for *last, groups in itertools.product([False, True], [False, True], [1, 2]):
        x, w, bias = operands(name, device, dtype, groups, taps=taps)
        x, w = (channels_last(t) if to else t for t, to in zip((x, w), last, strict=True))
        ours = compare(name, [x, w, bias], groups=groups)
        theirs = passes(getattr(F, name), [x, w, bias], groups=groups)
        assert ours[0].stride() == theirs[0].stride()
        assert ours[1].stride() == theirs[1].stride()


def test_the_format_is_the_one_that_pytorch_sees():
    choose, backend = torch._C._conv_determine_backend_memory_format, torch._C._ConvBackend.Slow2d
    for shape in itertools.product([1, 3], repeat=4):
        for order in itertools.permutations(range(4)):
            dense = torch.empty_permuted(shape, order)
            for tensor in dense, dense[:, :2], dense[..., ::2], dense[:, :1].expand(shape):
                expected = choose(tensor, tensor, backend) == torch.channels_last
                assert is_channels_last(tensor) == expected, (tensor.shape, tensor.stride())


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


@pytest.mark.parametrize("trains", [False, True])
def test_autocast_rounds_the_weight_but_not_the_bias(device, trains):
    w = torch.full((1, 1, 1), 1 + 2**-9, device=device, requires_grad=trains)
    bias = torch.full((1,), 2**-10 - 1, device=device)
    with torch.autocast(device, torch.bfloat16):
        y = faltung.torch.conv1d(torch.ones(1, 1, 4, device=device), w, bias)
    assert y.dtype is torch.bfloat16
    assert y.tolist() == [[[2**-10] * 4]]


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
    with pytest.raises(TypeError):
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


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


PADDINGS = ["valid", "full", "half", "same", "causal", [(3, 0), (1, 2)]]


@pytest.mark.parametrize("kind", ["zeros", "reflect", "replicate", "circular", "transposed"])
@pytest.mark.parametrize("padding", PADDINGS, ids=str)
def test_pytorch_can_stand_in_for_every_form_of_padding(kind, padding, calls):
    """A mode leaves it the forward pass, or only the gradients."""
    for stride, taps in (1, (3, 2)), (2, (3, 4)), (3, (2, 1)):
        options = {} if kind == "transposed" else {"padding_mode": kind}
        make = faltung.torch.Conv2d if options else faltung.torch.ConvTranspose2d
        layer = make(2, 4, taps, stride, padding, groups=2, dtype=torch.float64, **options)
        x = torch.randn(2, 2, 7, 8, dtype=torch.float64, requires_grad=True)
        expected = step(layer, x)
        y = layer(x)
        assert calls.letters() == "yxwby"
        with Watching():
            assert_close(step(layer, x), expected)
            dy = integers(y.shape, dtype=y.dtype)
            assert_close(torch.autograd.grad(y, [x, *layer.parameters()], dy), expected[1:])
        assert not calls


def test_pytorch_gets_a_value_for_every_axis():
    """Under vmap, it would read past the end of a list of one."""
    x, w = (torch.ones(2, *shape, dtype=torch.cfloat) for shape in [(9, 3, 1, 9), (3, 3, 3, 1, 9)])
    assert torch.vmap(partial(faltung.torch.conv3d, groups=3))(x, w).shape == (2, 3, 1, 1, 1)


def test_bad_padding_is_refused():
    x, w, _ = operands("conv2d")
    for padding in "some", (1, 1, 1, 1), [(1, -1), (0, 0)], [(1, 1)] * 3, [(1, 1, 1), 1]:
        with pytest.raises(RuntimeError, match="padding"):
            faltung.torch.conv2d(x, w, padding=padding)
    with pytest.raises(RuntimeError, match="output_padding"):
        faltung.torch.conv_transpose2d(x, w[:4], stride=2, padding="same", output_padding=1)


@pytest.mark.parametrize("on", [False, True])
def test_pytorchs_settings_are_followed(on, device, launches, own_cache):
    with torch.backends.cudnn.flags(enabled=True, benchmark=on, allow_tf32=on):
        passes(faltung.torch.conv1d, operands("conv1d", device, torch.float32)[:2])
    expected = on and device == "cuda"
    assert [(each["tune"], each["tf32"]) for each in launches] == [(expected, expected)] * 3


def test_both_of_pytorchs_switches_make_a_call_deterministic(device, launches):
    tensors = operands("conv1d", device)
    passes(faltung.torch.conv1d, tensors)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        passes(faltung.torch.conv1d, tensors)
    torch._C._set_deterministic_algorithms(True)  # the public call also loads the compiler
    try:
        passes(faltung.torch.conv1d, tensors)
    finally:
        torch._C._set_deterministic_algorithms(False)
    assert [each["deterministic"] for each in launches] == [False] * 4 + [True] * 8


@pytest.mark.gpu
def test_a_graph_captures_all_passes():
    shapes = (2, 32, 8, 16, 16), (32, 32, 3, 3, 3), (32,), (2, 32, 8, 16, 16)
    *values, dy = (integers(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes)

    def one_step():
        tensors = [value.detach().requires_grad_() for value in values]
        y = faltung.torch.conv3d(*tensors, padding=1)
        return [y.detach(), *torch.autograd.grad(y, tensors, dy)]

    one_step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = one_step()
    values[0].neg_()
    dy.mul_(2)
    graph.replay()
    assert_equal(captured, one_step())
