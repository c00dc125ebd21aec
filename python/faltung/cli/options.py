"""What several commands read and report alike."""

import argparse
import re

import faltung
from faltung._devices import context_of

PRECISIONS = ("default", "tf32", "strict")
FAST_TRANSFORMS_HELP = "allow FFT and large Winograd, which spread errors and NaNs beyond a window"


def declare_engine_options(parser: argparse.ArgumentParser, device: str) -> None:
    add = parser.add_argument_group("where and how").add_argument
    add("--device", default=device, help=f"cpu, cuda, cuda:N or auto (default: {device})")
    add("--algorithm", default="auto", help="force an ENGINE, or an ENGINE:CONFIG")
    add("--precision", default="default", choices=PRECISIONS)
    add("--fast-transforms", action="store_true", help=FAST_TRANSFORMS_HELP)
    add("--threads", type=positive, metavar="N", help="CPU threads (default: all)")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def full_device(name: str) -> str:
    """The device's full name. One that cannot be used raises the library's reason."""
    if name == "auto":
        return "cuda:0" if "cuda:0" in faltung.devices() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"--device is {name!r}, but must be cpu, cuda, cuda:N or auto")
    context_of(name)
    return "cuda:0" if name == "cuda" else name


def one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split()) or type(error).__name__
