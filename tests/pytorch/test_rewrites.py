"""Each rewrite of a compiled graph, and the cases in which it must not fire, against eager PyTorch.

Most tests run the rewritten graph through AOTAutograd alone, in float64. A few use Inductor.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.backends.debugging import aot_eager
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from faltung.torch import _record, compare, convert
from faltung.torch._compile import fuse, steps
from faltung.torch._compile import rewrite as rewriting
from faltung.torch._compile.rewrite import rewrite

IMAGE, VOLUME, SOUND = (2, 4, 6, 5), (2, 4, 3, 4, 5), (2, 4, 11)


class Net(nn.Module):
    """Layers by name, and a function of the module and its input."""

    def __init__(self, how, **layers):
        super().__init__()
        self.how = how
        for name, layer in layers.items():
            setattr(self, name, layer)
        for name, tensor in self.state_dict().items():
            if tensor.dim() == 1:
                tensor.uniform_(*(0.5, 1.5) if "var" in name else (-1, 1))

    def forward(self, x):
        return self.how(self, x)


def conv(axes=2, taps=3, padding=1, channels=(4, 4), **options):
    return (nn.Conv1d, nn.Conv2d, nn.Conv3d)[axes - 1](*channels, taps, padding=padding, **options)


def chain(*layers):
    return Net(lambda m, x: m.layers(x), layers=nn.Sequential(*layers))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def run(model, call, x, trains):
    """The outputs, the gradients, the buffers, and the input afterwards."""
    leaf = x.clone().requires_grad_(trains)
    x = leaf.clone()
    with torch.set_grad_enabled(trains):
        outputs = tree_leaves(call(x))
    gradients = ()
    if trains:
        loss = sum((y * y.detach().cos()).sum() for y in outputs)
        gradients = torch.autograd.grad(loss, [leaf, *model.parameters()], allow_unused=True)
    return outputs, gradients, list(model.buffers()), x


def check(model, *shapes, trains=True, dynamic=False):
    """Returns the report, in one string."""
    lines = []

    def backend(module, inputs):
        for each in reversed(list(module.modules())):  # as Inductor does
            lines.extend(rewrite(each.graph))
            each.graph.lint()
            each.recompile()
        return aot_eager(module, inputs)

    theirs = model.double()
    ours = convert(copy.deepcopy(theirs))
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=dynamic)
    for shape in shapes or [IMAGE]:
        x = torch.randn(shape, dtype=torch.float64)
        found, expected = run(ours, compiled, x, trains), run(theirs, theirs, x, trains)
        assert_close(found, expected, rtol=1e-9, atol=1e-9)
        assert [y.stride() for y in found[0]] == [y.stride() for y in expected[0]]
    return "\n".join(lines)


# ---- Norms ----


def bottleneck(m, x):
    out = m.relu(m.norm1(m.conv1(x)))
    out = m.norm2(m.conv2(out))
    out += m.norm3(m.conv3(x))
    return m.relu(out)


def resnet(**options):
    norms = {f"norm{i}": nn.BatchNorm2d(4, **options) for i in (1, 2, 3)}
    convs = {f"conv{i}": conv(bias=i == 1) for i in (1, 2, 3)}
    return Net(bottleneck, relu=nn.ReLU(inplace=True), **norms, **convs)


def preactivated(m, x):
    x = m.conv1(x)
    y = m.conv2(F.dropout(F.silu(m.norm1(x)), 0.5, training=False))
    return m.conv3(F.gelu(m.norm2((x + y) / 1.0), approximate="tanh"))


def test_a_residual_block_trains_with_its_running_statistics():
    report = check(resnet(), IMAGE, IMAGE)
    assert "3 x convolution + moments, channels last" in report
    assert "1 x batch norm by given moments + residual + relu" in report
    assert "1 x batch norm by given moments + relu" in report


def test_frozen_batch_norms_become_part_of_the_convolution():
    report = check(resnet().eval(), trains=False)
    assert "1 x convolution + frozen batch norm + residual + relu" in report
    assert "1 x convolution + frozen batch norm + relu" in report


def test_a_frozen_batch_norm_keeps_its_gradients():
    assert "3 x convolution does not take a frozen batch norm" in check(resnet().eval())


def test_a_norm_before_a_convolution_gets_the_moments_of_a_residual_sum():
    norms = {"norm1": nn.GroupNorm(2, 4), "norm2": nn.GroupNorm(1, 4, affine=False)}
    report = check(Net(preactivated, **norms, **{f"conv{i}": conv(3) for i in (1, 2, 3)}), VOLUME)
    assert "1 x convolution + residual + moments" in report
    assert "group norm by given moments + silu" in report
    assert "group norm by given moments + gelu_tanh" in report


def test_instance_norms_and_a_learnt_activation():
    tracking = nn.InstanceNorm1d(4, affine=True, track_running_stats=True, momentum=0.3)
    layers = conv(1), tracking, nn.LeakyReLU(0.2, True), conv(1), nn.InstanceNorm1d(4), nn.PReLU(4)
    report = check(chain(*layers), SOUND, SOUND)
    assert "instance norm by given moments + leaky_relu" in report
    assert "instance norm by given moments + prelu" in report


def test_a_shared_batch_norm_updates_its_statistics_in_order():
    def how(m, x):
        first, second = m.norm(m.conv(x)), m.norm(m.conv(2 * x + 1))
        return F.silu(second + x) * F.silu(first), m.norm.running_mean * 1

    report = check(Net(how, conv=conv(), norm=nn.BatchNorm2d(4)))
    assert "batch norm does not take silu: a mode or an operand changes" in report
    assert "batch norm by given moments + residual + silu" in report


def test_a_bias_keeps_its_gradient_where_the_norm_does_not_cancel_it():
    def how(m, x):
        y = m.conv1(x)
        return m.norm(F.relu(m.conv2(m.norm(y) + y)))

    assert "relu + moments" in check(
        Net(how, conv1=conv(), conv2=conv(), norm=nn.InstanceNorm2d(4))
    )


@pytest.fixture
def on_load(monkeypatch):
    """Norms join their convolutions as they do on a GPU."""
    monkeypatch.setattr(fuse, "_may_normalise_on_load", lambda _: True)


@pytest.mark.parametrize("trains", [False, True])
def test_a_norm_joins_its_convolution_in_inference(on_load, trains):
    layers = [
        *(conv(), nn.GroupNorm(2, 4), nn.SiLU(), nn.ZeroPad2d(1), conv(padding=0)),
        *(nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.2), conv(padding_mode="reflect")),
        *(nn.BatchNorm2d(4, track_running_stats=False), conv(groups=4)),
    ]
    report = check(chain(*layers), trains=trains)
    assert ("by given moments" in report) == trains
    assert ("group norm + silu + padding + convolution + moments" in report) != trains


def test_norms_that_cannot_join_their_convolution(on_load):
    def how(m, x):
        shared = m.norm(m.conv(x))
        y = m.conv(m.norm(m.conv(shared) + shared) + x)
        y = m.conv(m.tracking(m.conv(m.prelu(m.norm(y)))))
        y = m.conv(F.interpolate(m.norm(y), scale_factor=2.0))
        return m.up(m.norm(y))

    layers = {"norm": nn.GroupNorm(2, 4), "tracking": nn.BatchNorm2d(4), "prelu": nn.PReLU(4)}
    report = check(Net(how, conv=conv(), up=nn.ConvTranspose2d(4, 4, 2), **layers), trains=False)
    assert "by given moments + prelu" in report
    assert " norm + " not in report


# ---- A convolution's epilogue ----


@pytest.mark.parametrize("trains", [False, True])
def test_activations_are_taken_in_training_only_if_the_result_gives_their_derivative(trains):
    def how(m, x):
        y = m.conv(x)
        y += x
        F.leaky_relu(y, 0.1, inplace=True)
        return F.leaky_relu(m.conv(F.gelu(m.up(y))), -0.5)

    up = nn.ConvTranspose2d(4, 4, 3, 2, 1, output_padding=1, groups=2)
    report = check(Net(how, conv=conv(), up=up), trains=trains)
    assert "convolution + residual + leaky_relu" in report
    assert report.count("its gradient needs the tensor between them") == 2 * trains
    assert ("convolution + gelu" in report) != trains


def second_use(m, x):
    y = m.conv(x)
    return F.relu(y), y


def alias_sees_the_activation(m, x):
    y = m.conv(x)
    view = y[:, :2]
    return y.relu_(), view * 2


def activation_on_a_view(m, x):
    y = m.conv(x)
    y[:, :2].relu_()
    return m.conv(m.conv(y))


def input_changes_before_the_sum(m, x):
    y = m.conv(F.pad(x, (1, 1, 1, 1)))[..., 1:-1, 1:-1].clone()
    z = m.conv(F.pad(x, (0, 0, 0, 0)))
    x[:, 0] = 1
    return (z + x) * y


def sum_into_the_input(m, x):
    x += m.conv(F.pad(x, (1, 0, 1, 0)))[..., :-1, :-1]
    return x * 2


def gradient_mode_changes(m, x):
    with torch.no_grad():
        y = m.conv(x)
    return F.relu(y + x) + m.conv(x) * 2


def activation_without_gradient(m, x):
    y = m.conv(x)
    with torch.no_grad():
        y.relu_()
    return y * x


def other_sums(m, x):
    y = m.conv(x)
    return torch.add(m.conv(y + y), x, alpha=2), m.conv(x) + x[:, :, :1], m.conv(x) + 1


def written_later(m, x):
    y = m.conv(m.conv(m.conv(x)))
    copied = y.transpose(2, 3).contiguous()
    copied[:, 1] = 0
    y.view(2, -1)[:, :7] = 3
    return y, copied


@pytest.mark.parametrize(
    "how",
    [
        second_use,
        alias_sees_the_activation,
        activation_on_a_view,
        input_changes_before_the_sum,
        sum_into_the_input,
        gradient_mode_changes,
        activation_without_gradient,
        other_sums,
        written_later,
    ],
)
def test_what_could_be_seen_is_not_fused(how):
    report = check(Net(how, conv=conv()))
    assert "nothing is fused" not in report
    assert "+ relu" not in report
    assert "+ residual" not in report


@pytest.mark.parametrize("changed", ["input", "result"])
@pytest.mark.parametrize(
    "step",
    [
        lambda m, x: m.conv(F.pad(x, (1, 1, 1, 1))),
        lambda m, x: m.conv(F.interpolate(x, scale_factor=2)),
        lambda m, x: F.leaky_relu(m.conv(x * 2) + x),
        lambda m, x: F.leaky_relu(m.norm(x * 2) + x),
        lambda m, x: F.silu(m.norm(x * 2) + x),
        lambda m, x: m.conv(torch.cat([x[:, :2] * 2, x[:, 2:]], 1)),
    ],
    ids=["padding", "upsampling", "conv", "norm_leaky_relu", "norm_silu", "cat"],
)
def test_what_pytorch_does_not_save_may_change_before_the_backward_pass(step, changed):
    def how(m, x):
        x = m.conv(x)
        tensors = {"input": x, "result": step(m, x)}
        tensors[changed][:, 0] = 1
        return tensors

    assert "nothing is fused" not in check(Net(how, conv=conv(), norm=nn.GroupNorm(2, 4)))


# ---- Before a convolution ----


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_goes_into_the_call(mode):
    layer = conv(padding=int(mode == "constant"), stride=(2, 1))
    model = Net(lambda m, x: m.conv(F.pad(x, (2, 1, 0, 1), mode)), conv=layer)
    assert check(model) == "1 x padding + convolution"


def test_other_padding_stays():
    def how(m, x):
        pads = F.pad(x, (1, -1)), F.pad(x, (1, 1), value=2.0), F.pad(x[:, 1:], (0, 0, 0, 0, 1, 0))
        return [m.conv(each) for each in (*pads, F.pad(x, (1, 1, 1, 1), "reflect"))]

    report = check(Net(how, conv=conv()))
    assert "3 x convolution does not take padding: it crops" in report
    assert "1 x convolution does not take padding: the layer" in report


def test_a_causal_layer_computes_only_what_is_kept():
    def how(m, x):
        y = F.silu(m.conv(x)[..., : x.shape[-1]])
        return y, m.conv(x)[:, :, :-5] * 2, m.conv(x)[..., :-1]

    model = Net(how, conv=conv(1, 4, 3, groups=4))
    report = check(model, SOUND, (3, 4, 17), trains=False, dynamic=True)
    assert "1 x convolution + silu" in report
    assert "a cut: it is more than the padding" in report
    assert "a cut: the strides of the view can be seen" in report


def test_nearest_upsampling_goes_into_the_call():
    def how(m, x):
        y = m.conv(F.interpolate(x, scale_factor=(1.0, 2.0, 2.0), mode="nearest-exact"))
        return m.conv(F.pad(F.interpolate(y, size=(6, 8, 20)), (0, 0, 0, 0, 2, 0)))

    report = check(Net(how, conv=conv(3)), VOLUME)
    assert report == "1 x upsampling + convolution\n1 x upsampling + padding + convolution"


def test_a_cast_that_rounds_stays():
    def how(m, x):
        return m.conv(F.interpolate(x.float(), scale_factor=2).type_as(x))

    assert "upsampling + convolution" in check(Net(how, conv=conv()), trains=False)


def test_other_upsampling_stays():
    def how(m, x):
        options = [{"scale_factor": 3}, {"size": 9}, {"scale_factor": 2, "mode": "bilinear"}]
        return [m.conv(F.interpolate(x, **each)) for each in options]

    assert "upsampling +" not in check(Net(how, conv=conv()))


@pytest.mark.parametrize("trains", [True, False])
def test_linear_upsampling_runs_as_a_convolution(trains):
    def how(m, x):
        options = [{"scale_factor": 2}, {"size": (3, 8, 10)}, {"size": 6, "align_corners": True}]
        y = m.conv(x)
        resized = [F.interpolate(y, mode="trilinear", **each) for each in options]
        return *resized, F.interpolate(y[:, :, 0, 0, :1], scale_factor=2, mode="linear")

    assert "3 x linear upsampling" in check(Net(how, conv=conv(3)), VOLUME, trains=trains)


def u_shaped(m, x):
    skip = F.leaky_relu(m.norm(m.first(x)))
    low = m.up(m.down(skip))
    return m.last(torch.cat((low, x, skip), 1))


def unet():
    return Net(
        u_shaped,
        first=conv(),
        norm=nn.InstanceNorm2d(4, affine=True),
        down=conv(stride=2),
        up=nn.ConvTranspose2d(4, 4, 2, 2),
        last=conv(channels=(12, 1)),
    )


@pytest.mark.parametrize("trains", [False, True])
def test_the_pieces_of_a_concatenation_are_written_into_one_buffer(trains):
    shapes = [(3, 4, 6, 8)] + [(5, 4, 14, 10)] * (not trains)
    report = check(unet(), *shapes, trains=trains, dynamic=not trains)
    assert ("leaky_relu + cat" in report) == ("convolution + cat" in report) != trains


def test_a_buffer_may_be_filled_after_a_trained_layer_has_saved_a_piece():
    def how(m, x):
        with torch.no_grad():
            first = m.conv(x)
        early = m.conv(first)
        with torch.no_grad():
            second = m.conv(x * 2)
        return early, m.last(torch.cat([first, second], 1))

    assert "2 x convolution + cat" in check(Net(how, conv=conv(), last=conv(channels=(8, 2))))


def test_cached_frames_share_a_buffer_with_the_new_ones():
    def how(m, x):
        cache, outputs = "empty", []
        for frames in x[:, :, :1], x[:, :, 1:]:
            y = F.silu(m.norm(frames))
            whole = (
                F.pad(y, (0, 0, 0, 0, 1, 0)) if isinstance(cache, str) else torch.cat([cache, y], 2)
            )
            cache = y[:, :, -1:].clone()
            outputs.append(m.conv(F.pad(whole, (1, 1, 1, 1))))
        return torch.cat(outputs, 2), cache

    model = Net(how, norm=nn.GroupNorm(2, 4), conv=conv(3, (2, 3, 3), 0))
    assert "group norm + silu + cat" in check(model, VOLUME, trains=False)


# ---- The layout, and what surrounds the rewrites ----


def test_views_and_strides_are_as_in_the_original_layout():
    def how(m, x):
        y = m.conv(m.conv(x))
        z = m.conv(y.view(2, 4, -1).softmax(-1).view_as(y))
        pooled, where = F.max_pool2d(z, 2, return_indices=True)
        raw = (z * 2).as_strided((2, 7), (30, 1))
        return y.view(2, -1), *z.chunk(2, 1), pooled, where * pooled, raw, m.conv(z.contiguous())

    assert check(Net(how, conv=conv())) == "4 x convolution, channels last"


def test_a_channels_last_model_keeps_its_strides():
    assert "channels last" in check(resnet().to(memory_format=torch.channels_last))


def test_a_checkpoint_is_rewritten_on_its_own():
    def how(m, x):
        return m.conv(checkpoint(m.block, m.conv(m.conv(x)).relu(), use_reentrant=False))

    block = chain(conv(), nn.GroupNorm(2, 4), nn.GELU())
    report = check(Net(how, conv=conv(), block=block))
    assert "convolution + relu" in report
    assert "group norm by given moments + gelu" in report


def test_dynamic_shapes_need_one_graph():
    with torch._dynamo.config.patch(error_on_recompile=True):
        report = check(resnet(), (3, 4, 7, 9), (5, 4, 8, 6), dynamic=True)
    assert "batch norm by given moments + residual + relu" in report


def test_a_small_channels_last_graph_with_dynamic_shapes():
    model = chain(conv(), nn.ReLU()).to(memory_format=torch.channels_last)
    assert check(model, IMAGE, (3, 4, 7, 9), dynamic=True).endswith("relu, channels last")


def test_nothing_is_fused_under_torch_func():
    model = Net(lambda m, x: torch.vmap(lambda each: m.conv(each).relu())(x[None]), conv=conv())
    assert "nothing is fused" in check(model, trains=False)


def test_a_float32_norm_is_narrowed_only_for_convolutions():
    def how(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            narrow, wide = m.norm(x).relu(), m.norm(2 * x + 1).relu()
            return m.conv(narrow), m.conv(wide), wide

    types = []

    def backend(module, inputs):
        rewrite(module.graph)
        types.extend(node.kwargs["dtype"] for node in module.graph.nodes if "kind" in node.kwargs)
        module.recompile()
        return aot_eager(module, inputs)

    theirs, x = Net(how, conv=conv(), norm=nn.GroupNorm(2, 4)), torch.randn(IMAGE)
    ours = convert(copy.deepcopy(theirs))
    found = run(ours, torch.compile(ours, backend=backend, fullgraph=True), x, True)
    expected = run(theirs, theirs, x, True)
    assert types == [torch.bfloat16, torch.float32]
    assert_close(found[0][2], expected[0][2])
    for a, b in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert (a - b).norm() <= 0.02 * b.norm()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_weights_are_rounded_together_and_may_change_before_the_backward_pass(layout):
    def how(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            return m.odd(m.shared(m.other(m.shared(x))))

    rounded = []

    def backend(module, inputs):
        rewrite(module.graph)
        rounded.extend(len(n.args[0]) for n in module.graph.nodes if n.target is steps.round_all)
        module.recompile()
        return aot_eager(module, inputs)

    layers = {"shared": conv(), "other": conv(taps=(1, 3)), "odd": conv(channels=(4, 3))}
    eager, x = convert(Net(how, **layers).to(memory_format=layout)), torch.randn(IMAGE)
    ours, results = copy.deepcopy(eager), []
    for model, call in (ours, torch.compile(ours, backend=backend)), (eager, eager):
        y = call(x)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.zero_()
        results.append((y, torch.autograd.grad(y.float().square().sum(), [*model.parameters()])))
    assert rounded == [2]
    assert_close(*results, rtol=1.6e-2, atol=1e-5)


def test_compare_tells_what_is_fused_and_leaves_the_model_as_it_was(capsys):
    model = chain(conv(), nn.BatchNorm2d(4), nn.ReLU(), conv(), nn.GELU())
    before = copy.deepcopy(model.state_dict())
    comparison = compare(torch.compile(model), torch.randn(IMAGE))
    assert [layer.name for layer in comparison.layers] == ["layers.0", "layers.3"]
    assert "1 x batch norm by given moments + relu" in comparison.fusions
    assert "does not take gelu: its gradient needs" in capsys.readouterr().out
    assert_close(model.state_dict(), before, rtol=0, atol=0)


# ---- Through Inductor ----


@pytest.fixture
def inductor(tmp_path, monkeypatch, capfd):
    """Gives FALTUNG_LOG's lines so far."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FALTUNG_LOG", "1")
    _record._log_once.cache_clear()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield lambda: capfd.readouterr().err


def plain_chain(device):
    """Nothing is left between the calls, for which Inductor would need a C++ compiler."""
    layers = conv(), nn.GroupNorm(2, 4), nn.ReLU(), conv(), nn.SiLU()
    model = chain(*layers).to(device, memory_format=torch.channels_last)
    return model, torch.randn(IMAGE, device=device).contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def test_the_users_pass_runs_first_and_other_graphs_are_untouched(device, inductor):
    def theirs(graph):
        for node in graph.nodes:
            node.target = F.relu if node.target is F.silu else node.target

    model, x = plain_chain(device)
    expected = model.layers[:-1](x).relu()
    with config.patch(pre_grad_custom_pass=theirs):
        assert_close(torch.compile(convert(model))(x), expected)
    assert "faltung: torch: compile: 1 x convolution + relu" in inductor()

    seen = []
    options = {"pre_grad_custom_pass": lambda _: seen.append(config.pre_grad_custom_pass)}
    torch.compile(lambda x: x.view(-1, 4), options=options)(torch.ones(8, device=device))
    assert seen == [options["pre_grad_custom_pass"]]


@torch.no_grad()
def test_inductors_cache_is_used_until_our_code_changes(inductor, monkeypatch):
    model, x = plain_chain("cpu")
    expected, hits = model(x), []
    for digest in "aab":
        torch._dynamo.reset()
        counters.clear()
        monkeypatch.setattr(rewriting, "_digest", lambda digest=digest: digest)
        assert_close(torch.compile(convert(model))(x), expected)
        hits.append(counters["aot_autograd"]["autograd_cache_hit"])
    assert hits == [0, 1, 0]


def test_comparing_a_tensor_with_text_breaks_no_graph(inductor):
    def how(m, x):
        y = m.layers(x)
        return x if y == "empty" or not y != "empty" else y  # noqa: SIM202

    model, x = plain_chain("cpu")
    model.how = how
    with torch.no_grad():
        assert_close(model(x), torch.compile(convert(model), fullgraph=True)(x))


def whole(m, x):
    y = m.block(x)
    nearest = m.conv(F.interpolate(F.silu(m.norm(y)), scale_factor=2))
    return m.last(torch.cat([nearest, F.interpolate(y, scale_factor=2, mode="bilinear")], 1))


def network():
    last = conv(channels=(8, 4))
    return Net(whole, block=resnet(), norm=nn.GroupNorm(2, 4), conv=conv(), last=last)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("where", "mode"),
    [
        pytest.param("cpu", None, marks=pytest.mark.separate),
        pytest.param("cuda", None, marks=pytest.mark.gpu),
        pytest.param("cuda", "reduce-overhead", marks=pytest.mark.gpu),
    ],
)
def test_a_whole_network(where, mode, trains, inductor):
    """CUDA graphs warm up in the first step, record in the second, and replay in the third."""
    theirs = network().to(where, torch.float64).train(trains)
    ours = convert(copy.deepcopy(theirs))
    compiled = torch.compile(ours, mode=mode, fullgraph=True)
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.randn(IMAGE, device=where, dtype=torch.float64)
        found, expected = run(ours, compiled, x, trains), run(theirs, theirs, x, trains)
        assert_close(found, expected)
        assert found[0][0].stride() == expected[0][0].stride()
    assert "upsampling + convolution" in inductor()


@pytest.mark.parametrize(
    "where",
    [pytest.param("cpu", marks=pytest.mark.separate), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_a_checkpoint_updates_running_statistics_once(where, inductor):
    def how(m, x):
        return checkpoint(m.block, m.conv(x), use_reentrant=False).sin()

    theirs = Net(how, conv=conv(), block=resnet()).to(where, torch.float64)
    ours = convert(copy.deepcopy(theirs))
    compiled = torch.compile(ours, fullgraph=True)
    theirs.how = lambda m, x: m.block(m.conv(x)).sin()
    for _ in range(2):
        x = torch.randn(IMAGE, device=where, dtype=torch.float64)
        assert_close(run(ours, compiled, x, True), run(theirs, theirs, x, True))
    assert "residual + relu" in inductor()


@pytest.mark.gpu
def test_a_whole_network_under_autocast(inductor):
    """The images are large enough for the convolutions to give moments."""
    theirs, x = network().cuda(), torch.randn(2, 4, 576, 576, device="cuda")
    exact, ours = copy.deepcopy(theirs).double(), convert(copy.deepcopy(theirs))
    expected = run(exact, exact, x.double(), True)
    errors = []
    for model, call in (ours, torch.compile(ours)), (theirs, theirs):
        found = run(model, torch.autocast("cuda", torch.bfloat16)(call), x, True)
        pairs = [(flat(a), flat(b)) for a, b in zip(found[:3], expected, strict=False)]
        errors.append(torch.stack([(a - b).norm() for a, b in pairs]))
    assert "given moments" in inductor()
    assert (errors[0] <= 1.5 * errors[1]).all(), errors


@pytest.mark.gpu
def test_norms_join_their_convolutions_under_autocast(inductor):
    wide = {"channels": (16, 16)}
    layers = conv(**wide), nn.GroupNorm(4, 16), nn.SiLU(), conv(**wide), nn.InstanceNorm2d(16)
    theirs = chain(*layers, nn.LeakyReLU(), conv(taps=1, padding=0, **wide)).cuda()
    x = torch.randn(2, 16, 512, 512, device="cuda")
    with torch.no_grad():
        expected = copy.deepcopy(theirs).double()(x.double())
        with torch.autocast("cuda", torch.bfloat16):
            errors = [
                (each(x) - expected).norm()
                for each in (torch.compile(convert(copy.deepcopy(theirs))), theirs)
            ]
    assert "instance norm + leaky_relu + convolution" in inductor()
    assert errors[0] <= 1.5 * errors[1], errors


def flat(tensors):
    return torch.cat([each.flatten().double() for each in tensors])
