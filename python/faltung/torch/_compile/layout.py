"""Chooses the layout inside the graph, and restores PyTorch's strides wherever they can be seen.

Only a few calls depend on strides. Each pins the storage of its operands, as do the graph's outputs
and all writes. A pinned storage gets a copy in its original order where it is made, and its views
are taken of that. Inductor drops such a copy if it changes nothing, or fuses it with its producer.
"""

from typing import Any

from torch.fx import Node
from torch.utils._pytree import tree_leaves

from .._layout import is_channels_last
from . import steps
from .graph import CONV, Graph, axis_order, is_foreign, is_tensor, name_of, value

# With fewer, transposing the input and the output costs more than channels last gains.
_LEAST_CONVOLUTIONS = 3

_SEE_STRIDES = {
    *("as_strided", "as_strided_copy", "as_strided_scatter", "data_ptr", "dim_order", "stride"),
    *("is_contiguous", "is_set_to", "storage_offset", "untyped_storage", "view_as_complex"),
    "scaled_dot_product_attention",  # it chooses its kernel by them
}
_RESHAPES = {"view": "reshape", "view_as": "reshape_as"}


def choose(graph: Graph) -> None:
    """A norm that no convolution reads keeps the layout that its input turns out to have."""
    convs = graph.calls(steps.conv)
    whole = len(convs) >= _LEAST_CONVOLUTIONS
    for conv in convs + graph.calls(steps.linear_upsampling):
        conv.update_kwarg("channels_last", whole or is_channels_last(value(conv)))
    for norm in graph.calls(steps.norm):
        readers = [user for user in norm.users if user.target is steps.conv]
        if readers:
            norm.update_kwarg("channels_last", readers[0].kwargs["channels_last"])


def only_convolves(user: Node, node: Node) -> bool:
    """Whether the user is a convolution that has the node as its input, and as nothing else."""
    others = [each for name, each in user.kwargs.items() if name != "x"]
    return user.target is steps.conv and not any(each is node for each in tree_leaves(others))


def lay_out_operands(graph: Graph) -> None:
    """Calls that need one tensor in the same type and layout share the copy."""
    made: dict[Any, Node] = {}
    for node in graph:
        if is_foreign(node):  # the gradient mode may differ from here on
            made.clear()
        if node.target not in (steps.conv, steps.norm):
            continue
        last = node.kwargs.get("channels_last")
        for name in "x", "addend":
            source: Any = node.kwargs.get(name)
            if source is None:
                continue
            dtype = node.kwargs["dtype"] if node.target is steps.conv else None
            key = source, dtype if dtype != value(source).dtype else None, last
            # The backward pass may need what the original program had copied or not kept.
            copy = graph.is_written(source)
            if copy or key not in made:
                made[key] = graph.add(node, steps.laid_out, source, dtype, last, copy)
            node.update_kwarg(name, made[key])


def _sees_strides(node: Node) -> bool:
    name = name_of(node)
    if name == "view":  # of another type
        return bool(node.kwargs) or value(node).dtype != value(node.args[0]).dtype
    return (
        node.op == "output"
        or name in _SEE_STRIDES
        or (is_foreign(node) and node.target is not CONV)
    )


def pinned_storages(graph: Graph) -> set[object]:
    seen = (each for node in graph if _sees_strides(node) for each in node.all_input_nodes)
    return graph.written | {key for node in seen for key in graph.storages[node]}


def make_views_reshapes(graph: Graph, node: Node) -> None:
    """For all aliases of a node whose strides change."""
    for user in node.users:
        if graph.is_alias(user, node):
            user.target = _RESHAPES.get(name_of(user), user.target)
            make_views_reshapes(graph, user)


def restore_strides(graph: Graph) -> None:
    pinned = pinned_storages(graph)
    loose: set[Node] = set()  # their strides may differ from those of their values
    for node in graph:
        if node not in graph.changed and loose.isdisjoint(node.all_input_nodes):
            continue
        is_pinned = not pinned.isdisjoint(graph.storages[node])
        if is_pinned and _is_view(graph, node):
            continue
        loose.add(node)
        if not is_pinned:
            node.target = _RESHAPES.get(name_of(node), node.target)
        elif is_tensor(node):
            written = graph.is_written(node)
            users = [
                u for u in node.users if written or _sees_strides(u) or graph.is_alias(u, node)
            ]
            restored = graph.add(
                node.next, steps.in_order, node, axis_order(value(node)), like=node
            )
            for user in users:
                user.replace_input_with(node, restored)


def _is_view(graph: Graph, node: Node) -> bool:
    """Of a tensor. An item of a tuple of new tensors is none."""
    sources = [each for each in node.all_input_nodes if graph.is_alias(each, node)]
    return any(is_tensor(each) or _is_view(graph, each) for each in sources)
