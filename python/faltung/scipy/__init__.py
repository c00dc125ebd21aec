"""SciPy's filters and convolutions, computed by Faltung: `from faltung.scipy import ndimage`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import ndimage, signal

__all__ = ["ndimage", "signal"]


def __getattr__(name: str) -> ModuleType:
    """Imports a module at its first use, since scipy.signal is slow to import."""
    if name in __all__:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
