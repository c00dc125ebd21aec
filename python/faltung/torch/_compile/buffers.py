"""Replaces a torch.cat before convolutions by one buffer, into which our calls write their results.

That is for graphs without gradients. Autograd would save views of the buffer while it is still
being filled.
"""

from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from . import layout, steps
from .fuse import CONCATENATIONS, cast_of, takes_moments
from .graph import Graph, arguments, is_constant, is_plain_image, name_of, value


def join(graph: Graph) -> None:
    pinned = layout.pinned_storages(graph)
    for node in graph:
        given = name_of(node) in CONCATENATIONS and arguments(node, "tensors", dim=0)
        if given and any(user.target is steps.conv for user in node.users):
            reason = _join(graph, pinned, node, given["tensors"], given["dim"])
            if reason:
                graph.notes.append(f"cat is left to Inductor: {reason}")


def _join(graph: Graph, pinned: set[object], cat: Node, pieces: Any, axis: Any) -> str | None:
    if not all(layout.only_convolves(user, cat) for user in cat.users):
        return "not only convolutions read it"
    if value(cat).requires_grad:
        return "it has a gradient"
    if not is_constant(axis) or not isinstance(pieces, list | tuple):
        return "its axis is dynamic"
    if not all(
        is_plain_image(each) and is_concrete_int(value(each).shape[axis]) for each in pieces
    ):
        return "a piece is empty, or its size is dynamic"
    dtype, last = cast_of(graph, cat), next(iter(cat.users)).kwargs["channels_last"]
    placed = sorted(
        piece
        for piece in pieces
        if piece.target in (steps.conv, steps.norm)
        and piece.kwargs["dtype"] == dtype
        and piece.kwargs.get("channels_last") in (None, last)
        and "running" not in piece.kwargs
        and pieces.count(piece) == 1
        and not value(piece).requires_grad
        and pinned.isdisjoint(graph.storages[piece])
        and not any(map(takes_moments, piece.users))
    )
    if not placed:
        return "none of Faltung's calls can write a piece"

    sizes = [int(value(each).shape[axis]) for each in pieces]
    places = [(axis, sum(sizes[:index]), size, sum(sizes)) for index, size in enumerate(sizes)]
    buffer = None
    for piece in placed:
        place = places[pieces.index(piece)]
        users = [user for user in piece.users if user is not cat]
        piece.kwargs = piece.kwargs | {"into": buffer, "place": place, "channels_last": last}
        buffer = piece
        view = graph.add(piece.next, steps.part, piece, place, like=piece)
        for user in users:
            user.replace_input_with(piece, view)
    for piece, place in zip(pieces, places, strict=True):
        if piece not in placed:
            buffer = graph.add(cat, steps.copy_into, piece, buffer, place, last, like=cat)
    assert buffer
    graph.replace(cat, buffer)
    return None
