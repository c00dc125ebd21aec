"""Sends to SciPy the calls that Faltung declines, and so lets SciPy word its own errors."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import ParamSpec, TypeVar

from .._C import UnsupportedError
from ._arguments import ArgumentError
from ._arrays import NUMPY, library_of

P = ParamSpec("P")
T = TypeVar("T")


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
