"""A case as the request and the buffers of faltung.h."""

import ctypes
from ctypes import pointer

from .. import native
from ..case import TYPES
from .case import GRADS, KINDS, PASSES
from .reference import ACTIVATIONS

FAL_NORM_FORWARD = 7


def _field(case, role):
    return "output" if role == case.compute == "moments" else native.FIELDS.get(role, role)


def _tensor(case, role, placed):
    shape, kind = case.shape(role), TYPES.index(case.type_of(role)) + 1
    return pointer(native.Tensor(placed.pointer, kind, len(shape), shape, tuple(placed.strides)))


def request(case, tensors, algorithm):
    described = {_field(case, role): _tensor(case, role, of) for role, of in tensors.items()}

    def fill(structure, names, **fields):
        given = {name: described.get(name) for name in names.split()}
        return structure(size=ctypes.sizeof(structure), **given, **fields)

    options = fill(
        native.Options,
        "addend activation_weight moments",
        alpha=1,
        negative_slope=case.negative_slope,
        activation=list(ACTIVATIONS).index(case.activation),
        algorithm=algorithm.encode(),
        workspace_limit=-1 if case.workspace_limit is None else case.workspace_limit,
    )
    norm = fill(
        native.Norm,
        "statistics running_mean running_variance",
        kind=KINDS.index(case.kind),
        **{name: getattr(case, name) for name in ("frozen", "groups", "epsilon", "momentum")},
    )
    grads = fill(native.NormGrads, "", **{role: described.get(f"{role}_grad") for role in GRADS})
    return fill(
        native.Request,
        "input weight bias output",
        compute=FAL_NORM_FORWARD + PASSES.index(case.compute),
        options=pointer(options),
        norm=None if case.compute == "moments" else pointer(norm),
        grads=pointer(grads) if case.compute == "norm_backward" else None,
        alignment=0,  # FAL_ALIGNMENT_AS_GIVEN
    )


def buffers(case, tensors, workspace):
    return native.buffers({_field(case, role): of for role, of in tensors.items()}, workspace)
