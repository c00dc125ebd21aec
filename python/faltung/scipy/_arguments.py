"""Reads SciPy's arguments other than arrays."""

import functools
import numbers
import operator
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_PLAIN = frozenset((int, float, str, type(None)))

# For functions of plain arguments. To read those anew takes longer than to filter a small array.
remember = functools.lru_cache(maxsize=256, typed=True)


class ArgumentError(ValueError):
    """An argument that SciPy's documentation does not allow. Nothing has been written."""


def integer(name: str, value: Any, low: int, high: int = 2**60) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}; it must be an integer") from None
    if not low <= number <= high:
        limit = f"at least {low}" if number < low else f"at most {high}"
        raise ArgumentError(f"{name} is {number}; it must be {limit}")
    return number


def choice(name: str, value: Any, meanings: Mapping[str, T]) -> T:
    if not isinstance(value, str) or value not in meanings:
        raise ArgumentError(f"{name} is {value!r}; it must be one of {', '.join(meanings)}")
    return meanings[value]


def plain(value: Any) -> Any:
    """A number or a string, or a tuple of them, as a key for caches. Anything else is refused."""
    if type(value) in _PLAIN or isinstance(value, np.generic | numbers.Number | str):
        return value
    if getattr(value, "ndim", None) == 0:
        return value.item()
    if hasattr(value, "__len__"):
        return tuple(map(plain, value))
    raise ArgumentError(f"an argument is {value!r}; it must be a number, a string or a sequence")


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """The plain argument `axes`, counted from the front."""
    if axes is None:
        return tuple(range(rank))
    given = axes if isinstance(axes, tuple) else [axes]
    found = tuple(integer("an axis", axis, -rank, rank - 1) % rank for axis in given)
    if len(set(found)) < len(found):
        raise ArgumentError(f"axes is {axes!r}; it must name each axis only once")
    return found
