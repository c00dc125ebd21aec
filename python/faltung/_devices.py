"""One context for each device, opened at its first use and kept until the process ends."""

import functools
import importlib.util
import itertools
import os
from pathlib import Path

from . import _C

# By every name that was asked for. There is no lock, which a fork could leave held: threads that
# race each open a context, and all keep the first.
_contexts: "dict[str, _C.Context]" = {}


def context_of(device: str) -> "_C.Context":
    try:
        return _contexts[device]
    except (KeyError, TypeError):
        pass
    if not isinstance(device, str):
        raise TypeError(f"device is {device!r}; it must be a name such as 'cpu' or 'cuda:0'")
    opened = _C.open(device, os.fsencode(library_path()))
    context = _contexts.setdefault(_C.device(opened), opened)
    if context is not opened:
        _C.close(opened)
    return _contexts.setdefault(device, context)


@functools.cache
def cpu_on_torch_threads() -> "_C.Context":
    """Before PyTorch 2.10, which does not lend its threads, this is the usual context."""
    return _C.open_on_torch_threads(os.fsencode(library_path())) or context_of("cpu")


def library_path() -> str:
    """The folders in which pip has put NVIDIA's libraries and OpenBLAS, anywhere on sys.path."""
    folders = [*_folders_in("nvidia", "*/lib"), *_folders_in("scipy_openblas32", "lib")]
    return ":".join(folder for folder in folders if ":" not in folder)


def _folders_in(package: str, pattern: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        spec = None
    roots = spec.submodule_search_locations or [] if spec else []
    return [str(folder) for root in roots for folder in sorted(Path(root).glob(pattern))]


def devices() -> list[str]:
    """The names of the devices that can be used, such as ["cpu", "cuda:0"]. This opens them."""
    names = ["cpu"]
    for index in itertools.count():
        try:
            names.append(_C.device(context_of(f"cuda:{index}")))
        except (RuntimeError, ValueError):
            break
    return names


def info(device: str = "cpu") -> str:
    """Lines of "key: value" about a device: its hardware, the libraries in use and the cache.

    Raises RuntimeError, with what is missing, if the device can't be used.
    """
    return _C.info(context_of(device))


def algorithms(device: str = "cpu") -> list[str]:
    """The names of a device's engines, which `algorithm` accepts."""
    return _C.algorithms(context_of(device))


def set_num_threads(n: int) -> None:
    """Sets how many threads compute on the CPU. 0 is one for each processor that may be used.

    PyTorch's tensors are computed on PyTorch's threads, which `torch.set_num_threads` sets.
    """
    try:
        _C.set_threads(context_of("cpu"), n)
    except TypeError:
        raise TypeError(f"the thread count is {n!r}; it must be an int") from None
    except OverflowError:
        raise ValueError(f"the thread count is {n}, which is out of range") from None


def get_num_threads() -> int:
    """How many threads compute on the CPU."""
    return _C.threads(context_of("cpu"))
