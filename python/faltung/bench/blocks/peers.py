"""A block in PyTorch: eager, compiled, and in float64 as the reference."""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from faltung.bench import conditions
from faltung.bench.blocks.cells import Block, Cell
from faltung.bench.blocks.tensors import Tensors, differentiable, random_tensors
from faltung.bench.cells import Settings, strides

Call = Callable[[], Tensors]


def before_activation(block: Block, tensors: Tensors) -> torch.Tensor:
    x, weight, bias = tensors["x"], tensors.get("weight"), tensors.get("bias")
    if block.norm == "batch":
        running = tensors["running_mean"], tensors["running_variance"]
        x = functional.batch_norm(x, *running, weight, bias, training=True)
    elif block.norm == "instance":
        x = functional.instance_norm(x, weight=weight, bias=bias)
    elif block.norm == "group":
        x = functional.group_norm(x, block.groups, weight, bias)
    elif block.norm == "layer":
        x = functional.layer_norm(x.movedim(1, -1), [block.channels], weight, bias).movedim(-1, 1)
    elif block.norm == "rms":
        x = functional.rms_norm(x.movedim(1, -1), [block.channels], weight, 1e-5).movedim(-1, 1)
    return x + tensors["addend"] if block.addend else x


def _forward(block: Block, order: torch.memory_format, tensors: Tensors) -> torch.Tensor:
    x = before_activation(block, tensors)
    if block.activation == "prelu":
        x = functional.prelu(x, tensors["activation_weight"])
    elif block.activation == "snake":
        frequency = tensors["activation_weight"].reshape(-1, *[1] * (x.ndim - 2))
        x = x + torch.sin(frequency * x) ** 2 / (frequency + 1e-9)
    elif block.activation:
        x = getattr(functional, block.activation)(x)
    return x.contiguous(memory_format=order)


def _lift(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch knows channels last only from two spatial axes on."""
    shape = (*tensor.shape[:2], 1, *tensor.shape[2:])
    return tensor.as_strided(shape, strides(shape, "last")) if tensor.ndim == 3 else tensor


class Peer:
    """Both passes of a block on one set of tensors. A result may have one more axis, of size 1."""

    def __init__(self, cell: Cell, tensors: Tensors, *, compiled: bool = False) -> None:
        block, last = cell.block, cell.layout == "last"
        self._tensors = {
            role: (_lift(tensor) if last else tensor).detach() for role, tensor in tensors.items()
        }
        for role in tensors.keys() & {"running_mean", "running_variance"}:
            self._tensors[role] = tensors[role].clone()  # autograd minds another side's updates
        self._output_grad = self._tensors.pop("output_grad", None)
        self._roles = differentiable(tensors) if block.trains else []
        for role in self._roles:
            self._tensors[role].requires_grad_()
        order = torch.channels_last_3d if len(block.size) == 3 else torch.channels_last
        function: Any = _forward
        if compiled:
            _configure_compiler()
            function = torch.compile(_forward, dynamic=False, fullgraph=True)
        self._function = functools.partial(
            function, block, order if last else torch.contiguous_format, self._tensors
        )

    def call(self, compute: str) -> Call:
        if compute == "forward":
            return lambda: {"output": self._function()}
        output, inputs = self._function(), [self._tensors[role] for role in self._roles]

        def backward() -> Tensors:
            grads = torch.autograd.grad(output, inputs, self._output_grad, retain_graph=True)
            return dict(zip(self._roles, grads, strict=True))

        return backward


def _configure_compiler() -> None:
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    torch.compiler.reset()  # every block is the same function, which may be compiled only so often
    autograd.donated_buffer = False  # or a backward pass could run only once
    inductor.compile_threads = 1
    inductor.autotune_local_cache = False  # what was timed beside other processes must not count


def compile_ahead(cells: Sequence[Cell], settings: Settings) -> None:
    """Fills Inductor's cache on all cores. What fails here says so when its turn comes."""
    passes: dict[Cell, list[str]] = {}
    for cell in cells:
        passes.setdefault(replace(cell, compute="forward"), []).append(cell.compute)
    workers = min(len(passes), len(os.sched_getaffinity(0)))
    if workers > 1:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            job = functools.partial(_compile, settings)
            with contextlib.suppress(RuntimeError):  # a worker was killed
                list(pool.map(job, passes, passes.values()))


def _compile(settings: Settings, cell: Cell, passes: list[str]) -> None:
    conditions.configure(settings)
    with contextlib.suppress(RuntimeError, MemoryError):
        peer = Peer(cell, random_tensors(cell, settings.device), compiled=True)
        for compute in passes:
            peer.call(compute)()
