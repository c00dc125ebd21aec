"""Starts to compile a graph's GPU kernels as soon as its calls are traced. So they are built on all
cores while Inductor is at work, and not one by one in the first step."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._rehearsal import rehearse


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def foreseeing(kernel: Callable[..., Any], fake: Callable[..., Any]) -> Callable[..., Any]:
    """An operator's fake kernel, which also rehearses its real one."""

    def traced(*args: Any) -> Any:
        if _compiles_kernels(args[0]):
            _rehearse_once(kernel, args[0].device, *map(_described, args))
        return fake(*args)

    return traced


def _compiles_kernels(first: Tensor) -> bool:
    return first.is_cuda and not torch.backends.cudnn.benchmark  # or the tuner chooses them


def _described(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return _Layout(_present(argument.shape), _present(argument.stride()), argument.dtype)
    return tuple(argument) if isinstance(argument, list) else argument


def _present(sizes: Sequence[Any]) -> tuple[int, ...]:
    """Dynamic sizes as they are in the call that is being compiled. It adds no guard."""
    return tuple(size if isinstance(size, int) else size.node.hint for size in sizes)


@functools.lru_cache(maxsize=4096)
def _rehearse_once(kernel: Callable[..., Any], device: torch.device, *described: Any) -> None:
    def real(each: Any) -> Any:
        if isinstance(each, _Layout):
            return torch.empty_strided(each.shape, each.strides, dtype=each.dtype, device=device)
        return each

    def work() -> None:
        torch.get_device_module(device).set_device(device)
        rehearse(lambda: kernel(*map(real, described)))

    with ThreadPoolExecutor(1) as thread:  # where none of the tracer's modes is on
        thread.submit(work).result()
