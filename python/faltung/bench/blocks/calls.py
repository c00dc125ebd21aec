"""Faltung's call for a block."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

import faltung
from faltung._frameworks.sketch import Sketch
from faltung.bench import plans
from faltung.bench.blocks.cells import Cell
from faltung.bench.blocks.tensors import Tensors, describe, differentiable
from faltung.bench.cells import strides


def _bind(cell: Cell, compute: str, arrays: Mapping[str, Any]) -> plans.Call:
    block = cell.block
    options = dict(arrays)
    options.update(kind=block.norm, groups=block.groups, activation=block.activation)
    x, output_grad = options.pop("x"), options.pop("output_grad", None)
    if compute == "forward":
        return functools.partial(faltung.norm, x, **options)
    options = {name: value for name, value in options.items() if not name.startswith("running")}
    return functools.partial(faltung.norm_grad, x, output_grad, **options)


def _statistics(cell: Cell) -> tuple[str, tuple[int, ...]] | None:
    """Their type and shape, if a forward pass saves any."""
    dtype = "float64" if cell.type == "float64" else "float32"
    return (dtype, (2, *cell.block.sets)) if cell.block.trains and cell.block.sets else None


def sketch(cell: Cell, device: str) -> plans.Call:
    """The cell's call on arrays without memory."""
    arrays = {role: Sketch(device, *form) for role, form in describe(cell).items()}
    if form := _statistics(cell):
        arrays["statistics"] = Sketch(device, *form, strides(form[1], "first"))
    return _bind(cell, cell.compute, arrays)


def call(cell: Cell, tensors: Tensors) -> tuple[Callable[[], Tensors], str]:
    """The cell's call, which allocates its results like the peers', and the config that it runs."""
    arrays = dict(tensors)
    if form := _statistics(cell):
        arrays["statistics"] = tensors["x"].new_empty(form[1], dtype=getattr(torch, form[0]))
    bound = _bind(cell, cell.compute, arrays)
    config = plans.explain(bound).config
    if cell.compute == "forward":
        return lambda: {"output": bound()}, config
    _bind(cell, "forward", arrays)()
    roles = differentiable(tensors)

    def backward() -> Tensors:
        grads = bound()
        return {role: getattr(grads, role) for role in roles}

    return backward, config
