"""Sends to SciPy the calls that Faltung declines, and so lets SciPy word its own errors."""

import functools
import numbers
import operator
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._C import UnsupportedError
from ._arrays import NUMPY, library_of

P = ParamSpec("P")
T = TypeVar("T")

_PLAIN = frozenset((int, float, str, type(None)))


class ArgumentError(ValueError):
    """An argument that SciPy's documentation does not allow. Nothing has been written."""


def stands_in(module: ModuleType) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Makes a function fall back on its namesake in `module`, if its first argument is NumPy's.

    The function declines with ArgumentError or UnsupportedError, before it writes anything.
    """

    def decorate(ours: Callable[P, T]) -> Callable[P, T]:
        theirs: Callable[P, T] = getattr(module, ours.__name__)
        first = ours.__code__.co_varnames[0]

        @functools.wraps(ours)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            library = library_of(args[0] if args else kwargs.get(first))
            if library is not NUMPY:
                try:
                    with library.current():
                        return ours(*args, **kwargs)
                except UnsupportedError as error:
                    raise UnsupportedError(
                        f"{ours.__name__} cannot take these {library.name} arrays: {error}. "
                        "With NumPy arrays, such a call goes to SciPy"
                    ) from None
            try:
                return ours(*args, **kwargs)
            except (ArgumentError, UnsupportedError):
                pass  # SciPy's own error should not be chained to ours
            return _in_scipy(theirs, *args, **kwargs)

        return call

    return decorate


def _in_scipy(theirs: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """The one place where a whole call leaves Faltung, for profilers and tests to watch."""
    return theirs(*args, **kwargs)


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
