"""The tensors that a block reads."""

import math

import torch

from faltung.bench.blocks.cells import Cell
from faltung.bench.cells import strides

Tensors = dict[str, torch.Tensor]


def describe(cell: Cell) -> dict[str, tuple[str, tuple[int, ...], tuple[int, ...]]]:
    """The type, shape and strides of each. A batch norm has float32 beside 16 bits, as in cuDNN."""
    block = cell.block
    wide = "float32" if block.norm == "batch" and cell.type != "float64" else cell.type
    image = cell.type, block.shape, strides(block.shape, cell.layout)
    per_channel = wide, (block.channels,), (1,)
    roles = {
        "x": (image, True),
        "addend": (image, block.addend),
        "output_grad": (image, block.trains),
        "weight": (per_channel, block.norm is not None),
        "bias": (per_channel, block.norm not in (None, "rms")),
        "activation_weight": (per_channel, block.activation in ("prelu", "snake")),
        "running_mean": (per_channel, block.norm == "batch"),
        "running_variance": (per_channel, block.norm == "batch"),
    }
    return {role: form for role, (form, present) in roles.items() if present}


def differentiable(tensors: Tensors) -> list[str]:
    return [r for r in ("x", "addend", "weight", "bias", "activation_weight") if r in tensors]


def random_tensors(cell: Cell, device: str) -> Tensors:
    """Images are normal, with a mean and a deviation that the norm has to remove."""
    generator = torch.Generator(device).manual_seed(0)
    tensors = {}
    for role, (dtype, shape, steps) in describe(cell).items():
        flat = torch.empty(math.prod(shape), dtype=getattr(torch, dtype), device=device)
        if len(shape) == 1:
            flat.uniform_(0.25, 1.25, generator=generator)
        else:
            flat.normal_(*((0.5, 1.5) if role == "x" else (0, 1)), generator=generator)
        tensors[role] = flat.as_strided(shape, steps)
    return tensors
