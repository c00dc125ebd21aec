"""Lets each of our calls take on its neighbours.

    before a convolution:  nearest upsampling, then padding; or a norm, then padding
    after a convolution:   a cut at the end, a frozen batch norm, a residual, an activation
    after a norm:          a residual, an activation

A neighbour is taken only if nothing else reads the tensor between the two, and if the earlier of
them gives the same at the place of the later.
"""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true
from torch.utils._pytree import tree_leaves

from ... import _shapes
from .._activations import is_known_by_result
from . import layout, steps, together
from .graph import (
    Graph,
    arguments,
    bound,
    is_constant,
    is_tensor,
    name_of,
    same_sizes,
    value,
)
from .lift import HALVES, fits_beside, is_frozen, upsampling_factors
from .simplify import CASTS

Keywords = dict[str, Any]

CONCATENATIONS = "cat", "concat", "concatenate"

# Below this, a GPU's norm finds its input in L2, and the launch that merges moments costs more.
_LEAST_BYTES_FOR_MOMENTS = 4 << 20

_MODES = {
    "constant": "zeros",
    "reflect": "reflect",
    "replicate": "replicate",
    "circular": "circular",
}


class _RefusedError(Exception):
    """A neighbour is of the right kind, but cannot be taken. The arguments say what, and why."""


def fuse(graph: Graph) -> None:
    pinned = layout.pinned_storages(graph)
    for conv in graph.calls(steps.conv):
        for before in _cast, _padding, _cast, _upsampling, _cast:
            _take_producer(graph, conv, before)
    for node in reversed(graph.ours()):  # of two that meet in a sum, the later takes it
        if node.target is steps.conv:
            _take_consumer(graph, node, lambda *both: _cut(graph, pinned, *both))
            _take_consumer(graph, node, _frozen_norm)
        _take_consumer(graph, node, _residual)
        _take_consumer(graph, node, _activation)
    together.fold_frozen_norms(graph)
    for norm in graph.calls(steps.norm):
        _narrow(graph, norm)


def describe(node: Node) -> str:
    given: Keywords = node.kwargs
    parts = ["upsampling"] * ("upsample" in given) + list(node.meta.get("taken", ()))
    if node.target is steps.conv:
        parts += ["convolution"] + ["frozen batch norm"] * ("scale" in given)
    else:
        parts += [f"{given['kind']} norm" + " by given moments" * ("moments" in given)]
    parts += ["residual"] * ("addend" in given) + [given.get("activation")]
    parts += ["moments"] * ("moments_across_batch" in given) + ["cat"] * ("place" in given)
    order = "channels last" if given.get("channels_last") else ""
    return ", ".join(filter(None, [" + ".join(filter(None, parts)), order]))


def _label(node: Node) -> str:
    return "convolution" if node.target is steps.conv else f"{node.kwargs['kind']} norm"


def _check_adjacent(graph: Graph, earlier: Node, later: Node, what: str) -> None:
    if len(earlier.users) > 1:
        raise _RefusedError(what, "the tensor between them has another use")
    if not graph.can_delay(earlier, later):
        raise _RefusedError(what, "a mode or an operand changes between them")


def _note(graph: Graph, node: Node, error: _RefusedError) -> None:
    graph.notes.append(f"{_label(node)} does not take {error.args[0]}: {error.args[1]}")


# ---- Before a convolution: each of these gives a name and the new keywords, or None ----


def _take_producer(graph: Graph, conv: Node, match: Any) -> None:
    producer: Any = conv.kwargs["x"]
    try:
        found = match(conv, producer)
        if found and producer not in (conv.kwargs["w"], conv.kwargs["bias"]):
            _check_adjacent(graph, producer, conv, found[0])
            conv.kwargs = conv.kwargs | found[1]
            conv.meta["taken"] = (*conv.meta.get("taken", ()), *["padding"] * (match is _padding))
            graph.fx.erase_node(producer)
    except _RefusedError as error:
        if match is not _cast:
            _note(graph, conv, error)


def _cast(conv: Node, cast: Node) -> tuple[str, Keywords] | None:
    """The convolution casts its input itself, so one to its type, or a widening from it, can go."""
    if name_of(cast) not in CASTS or not cast.args or not is_tensor(cast.args[0]):
        return None
    x, y = value(cast.args[0]), value(cast)
    dtype: Any = conv.kwargs["dtype"]
    exact = y.dtype == dtype or (
        x.dtype == dtype and torch.promote_types(dtype, y.dtype) == y.dtype
    )
    same = x.device == y.device and x.requires_grad == y.requires_grad and x.is_floating_point()
    return ("a cast", {"x": cast.args[0]}) if exact and same else None


def _padding(conv: Node, pad: Node) -> tuple[str, Keywords] | None:
    given = name_of(pad) == "pad" and arguments(pad, "input", "pad", mode="constant", value=None)
    if not given:
        return None
    layer: Keywords = conv.kwargs
    sides, axes, mode = given["pad"], value(conv).dim() - 2, _MODES[given["mode"]]
    if not is_constant(sides, given["value"]) or isinstance(layer["padding"], str):
        raise _RefusedError("padding", "its amount is dynamic")
    if min(sides, default=0) < 0 or any(sides[2 * axes :]) or given["value"]:
        raise _RefusedError("padding", "it crops, pads the channels, or has a value")
    own = any(side for pair in layer["padding"] for side in pair)
    if layer["transposed"] or (own and not mode == layer["padding_mode"] == "zeros"):
        raise _RefusedError("padding", "the layer is transposed, or pads in another mode")
    sides = [*sides, *[0] * 2 * axes]
    added = [sides[2 * axis : 2 * axis + 2] for axis in reversed(range(axes))]
    pairs = [[a + c, b + d] for (a, b), (c, d) in zip(layer["padding"], added, strict=True)]
    return "padding", {"x": given["input"], "padding": pairs, "padding_mode": mode}


def _upsampling(conv: Node, resize: Node) -> tuple[str, Keywords] | None:
    given = name_of(resize) == "interpolate" and bound(resize)
    if not given or given["mode"] not in ("nearest", "nearest-exact"):
        return None
    layer: Keywords = conv.kwargs
    factors = upsampling_factors(resize)
    if not factors:
        raise _RefusedError("upsampling", "its factor is not 2")
    spacings = tree_leaves([layer["stride"], layer["dilation"]])
    if layer["transposed"] or layer["padding_mode"] != "zeros" or max(spacings) > 1:
        raise _RefusedError("upsampling", "the layer has a stride, a dilation or a padding mode")
    return "upsampling", {"x": given["input"], "upsample": factors}


# ---- After a call: each of these gives a name and the new keywords, or None ----


def _take_consumer(graph: Graph, node: Node, match: Any) -> None:
    for user in list(node.users):
        try:
            found = is_tensor(user) and match(node, user)
            if found:
                _check_adjacent(graph, node, user, found[0])
                if value(user).dtype != value(node).dtype:
                    raise _RefusedError(found[0], "that changes the type")
                user.prepend(node)
                node.meta["example_value"], graph.storages[node] = value(user), graph.storages[user]
                graph.replace(user, node)
                node.kwargs = node.kwargs | found[1]
                return
        except _RefusedError as error:
            _note(graph, node, error)


def _cut(graph: Graph, pinned: set[object], conv: Node, cut: Node) -> tuple[str, Keywords] | None:
    """Dropping the last outputs of an axis is padding it less."""
    if name_of(cut) != "getitem" or cut.args[0] is not conv:
        return None
    index = cut.args[1] if isinstance(cut.args[1], tuple) else (cut.args[1],)
    whole, part = value(conv).shape, value(cut).shape
    starts = (
        each is ...
        or (isinstance(each, slice) and each.start in (None, 0) and each.step in (None, 1))
        for each in index
    )
    if not all(starts) or not same_sizes(whole[:2], part[:2]):
        return None
    layer: Keywords = conv.kwargs
    counts = [a - b for a, b in zip(whole[2:], part[2:], strict=True)]
    if not all(map(is_concrete_int, counts)) or isinstance(layer["padding"], str):
        raise _RefusedError("a cut", "its amount is dynamic")
    if not pinned.isdisjoint(graph.storages[cut]):
        raise _RefusedError("a cut", "the strides of the view can be seen")
    strides = _shapes.per_axis("stride", layer["stride"], len(counts))
    columns = zip(layer["padding"], counts, strides, strict=True)
    pairs = [[before, after - int(count) * stride] for (before, after), count, stride in columns]
    if layer["transposed"] or any(after < 0 for _, after in pairs):
        raise _RefusedError("a cut", "it is more than the padding")
    return "a cut", {"padding": pairs}


def _frozen_norm(conv: Node, norm: Node) -> tuple[str, Keywords] | None:
    given = is_frozen(norm) and bound(norm)
    if not given or given["input"] is not conv:
        return None
    if value(norm).requires_grad:
        raise _RefusedError("a frozen batch norm", "its gradients need the tensor between them")
    if not is_constant(given["eps"]):
        raise _RefusedError("a frozen batch norm", "its epsilon is dynamic")
    tensors = tuple(given[name] for name in ("running_mean", "running_var", "weight", "bias"))
    return "a frozen batch norm", {"frozen": (*tensors, given["eps"])}


def _residual(node: Node, add: Node) -> tuple[str, Keywords] | None:
    given = name_of(add) == "add" and arguments(add, "input", "other", alpha=1)
    if not given or given["alpha"] != 1:
        return None
    other = given["other" if given["input"] is node else "input"]
    if not is_tensor(other) or other is node:
        return None
    if not same_sizes(value(other).shape, value(node).shape):
        raise _RefusedError("a sum", "it broadcasts")
    if value(other).dtype != value(node).dtype:
        raise _RefusedError("a residual", "that has another type")
    return "a residual", {"addend": other}


def _activation(node: Node, user: Node) -> tuple[str, Keywords] | None:
    name = name_of(user)
    parameters: Keywords | None = {
        "relu": {"inplace": False},
        "silu": {"inplace": False},
        "leaky_relu": {"negative_slope": 0.01, "inplace": False},
        "gelu": {"approximate": "none"},
        "prelu": {"weight": None},
    }.get(name)  # type: ignore[assignment]
    given = parameters and arguments(user, "input", **parameters)
    if not given or given["input"] is not node:
        return None
    slope, weight = given.get("negative_slope", 0), given.get("weight")
    if given.get("inplace"):
        raise _RefusedError(name, "it is in place, and an alias can see that")
    if not is_constant(slope) or not fits_beside(weight, value(node).dtype):
        raise _RefusedError(name, "its slope is dynamic, or of another type")
    name += "_tanh" * (given.get("approximate") == "tanh")
    trains = node.target is steps.conv and value(user).requires_grad
    if trains and not is_known_by_result(name, slope):
        raise _RefusedError(name, "its gradient needs the tensor between them")
    keywords = {"activation": name, "negative_slope": float(slope), "activation_weight": weight}
    return name, keywords


# ---- Once the calls are complete ----


def _narrow(graph: Graph, norm: Node) -> None:
    """Under autocast a norm may give float32, which each of its users then rounds to 16 bits."""
    dtype = cast_of(graph, norm)
    given: Keywords = norm.kwargs
    wide = given["dtype"] is torch.float32 and "addend" not in given
    if wide and dtype in HALVES and value(given["x"]).dtype in (dtype, torch.float32):
        norm.kwargs = given | {"dtype": dtype}


def cast_of(graph: Graph, node: Node) -> Any:
    """The one type in which convolutions read the tensor, if nothing else reads it."""
    types = set()
    for user in node.users:
        if name_of(user) in CONCATENATIONS and "out" not in user.kwargs:
            types.add(cast_of(graph, user))
        else:
            types.add(user.kwargs["dtype"] if layout.only_convolves(user, node) else None)
    return types.pop() if len(types) == 1 else None


def takes_moments(node: Node) -> bool:
    return node.target is steps.norm and node.kwargs["kind"] in ("batch", "group", "instance")


def share_moments(graph: Graph) -> None:
    """A convolution gives the norms of its result their moments."""
    for conv in graph.calls(steps.conv):
        norms = [user for user in conv.users if takes_moments(user) and user.kwargs["x"] is conv]
        if not norms or graph.is_written(conv):
            continue
        y, norm = value(conv), norms[0].kwargs
        by_channel = norm["kind"] != "group" or norm["groups"] == y.shape[1]
        linear = not {"activation", "scale"} & conv.kwargs.keys()
        if len(conv.users) == 1 and by_channel and linear and norm.get("addend") is not conv:
            conv.update_kwarg("bias_cancels", True)
        small = statically_known_true(y.numel() * y.element_size() < _LEAST_BYTES_FOR_MOMENTS)
        if y.is_cuda and small:
            continue
        conv.update_kwarg("moments_across_batch", all(n.kwargs["kind"] == "batch" for n in norms))
        moments = graph.unpack(conv)
        for each in norms:
            each.update_kwarg("moments", moments)


def take_input_norms(graph: Graph) -> None:
    """In inference, a norm that has its moments joins the one convolution that reads it."""
    for norm in graph.calls(steps.norm):
        given: Keywords = norm.kwargs
        if len(norm.users) != 1 or "moments" not in given:
            continue
        (conv,) = norm.users
        if not layout.only_convolves(conv, norm) or not graph.can_delay(norm, conv):
            continue
        layer: Keywords = conv.kwargs
        x, producer = value(given["x"]), given["moments"].args[0]
        if (
            not _may_normalise_on_load(x)
            or not x.dtype == given["dtype"] == layer["dtype"]
            or any(y.requires_grad for y in tree_leaves(value(conv)))
            or any(given.get(name) for name in ("addend", "activation_weight", "running", "place"))
            or (given["kind"] == "batch") != producer.kwargs["moments_across_batch"]
            or layer["transposed"]
            or "upsample" in layer
        ):
            continue
        conv.kwargs = layer | {
            "x": given["x"],
            "input_norm": (given["moments"], given["weight"], given["bias"]),
            "input_groups": given["groups"] if given["kind"] == "group" else 0,
            "input_epsilon": given["epsilon"],
            "input_activation": given.get("activation"),
            "input_negative_slope": given.get("negative_slope", 0.0),
        }
        conv.meta["taken"] = (_label(norm), given.get("activation"), *conv.meta.get("taken", ()))
        graph.fx.erase_node(norm)


def _may_normalise_on_load(x: torch.Tensor) -> bool:
    """Elsewhere the call would make the same two steps, and keep `x` for longer."""
    return x.is_cuda and x.dtype in HALVES
