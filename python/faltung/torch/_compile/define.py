"""Defines an operator that only compiled graphs hold."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._binding import NoMemoryError
from .._eager import never_compiled
from .._operators import library
from .._watchers import nobody_watches
from .foresight import foreseeing

Place = Sequence[int]  # in a buffer: the axis, the start, the size, and the buffer's own size

INTO = "Tensor(a!) buffer, int[] place"


def part(buffer: Tensor, place: Place) -> Tensor:
    return buffer.narrow(*place[:3])


def maker(like: Tensor) -> Callable[..., Tensor]:
    """For a traced call: what makes a result of (shape, strides, dtype)."""
    return lambda shape, strides, dtype: like.new_empty_strided(shape, strides, dtype=dtype)


def nothing(*_: Any) -> None:
    """An operator that only writes has no result to describe."""


def define(
    name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any] | None = None
) -> None:
    """Only a `kernel` that calls the library needs a `fake` of its own."""
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    torch.library.define(f"faltung::{name}", schema, lib=library, tags=tags)
    library.impl(name, never_compiled(kernel), "CompositeExplicitAutograd")
    traced = foreseeing(kernel, fake) if fake else kernel
    torch.library.register_fake(f"faltung::{name}", traced, lib=library)
    skip_dispatcher(name, kernel)


def skip_dispatcher(name: str, kernel: Callable[..., Any]) -> None:
    """Inductor's code calls each operator through the dispatcher, whose round trips from Python
    take longer than a small layer. Where it would only come to the kernel, go there at once."""
    operator = getattr(torch.ops.faltung, name).default
    dispatch, count = operator._op, len(operator._schema.arguments)

    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        direct = (
            len(args) == count
            and type(args[0]) is Tensor
            and not (kwargs or torch.is_grad_enabled() or forward_ad._current_level >= 0)
            and nobody_watches()
        )
        try:
            return kernel(*args) if direct else dispatch(*args, **kwargs)
        except NoMemoryError as error:
            raise torch.OutOfMemoryError(str(error)) from None

    operator._op = call
