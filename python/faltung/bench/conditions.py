"""Sets the process up for a benchmark, and says what its times depend on."""

import contextlib
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import faltung
import faltung.torch
from faltung.bench.cells import Settings


def configure(settings: Settings) -> None:
    if settings.device != "cpu":
        if not torch.cuda.is_available():
            raise RuntimeError(
                "this PyTorch cannot use a GPU; install another, or try --device cpu"
            )
        torch.cuda.set_device(settings.device)
    threads = settings.threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    faltung.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = settings.precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = settings.precision == "tf32"


@contextlib.contextmanager
def untuned_faltung(settings: Settings) -> Iterator[None]:
    """PyTorch's convolutions run in Faltung, as its cost models choose."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = False, True
    faltung.torch.enable(fast_transforms=settings.fast_transforms)
    try:
        yield
    finally:
        faltung.torch.disable()
        cudnn.benchmark, cudnn.deterministic = before


def describe(device: str, **options: Any) -> dict[str, Any]:
    conditions = {"faltung": faltung.__version__, "torch": str(torch.__version__), **options}
    if device == "cpu":
        return conditions | {"hardware": _processor(), "threads": torch.get_num_threads()}
    return conditions | {
        "hardware": torch.cuda.get_device_name(device),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version(),
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
