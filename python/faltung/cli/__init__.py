"""The `faltung` command. docs/command.md is its manual."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import faltung
from faltung.cli import bench, cache, execute, info, run
from faltung.cli.options import one_line


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the locale cannot spell
    try:
        status: int = arguments.action(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would try to flush again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        print(f"faltung {arguments.command}: {one_line(error)}", file=sys.stderr)
        return 1
    return status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="faltung", description="Convolution on NVIDIA GPUs and CPUs.")
    parser.add_argument("--version", action="version", version=f"faltung {faltung.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, action, declare, summary in (
        ("info", info.show, info.declare, "show the devices, their engines and what is missing"),
        ("run", run.run, run.declare, "convolve a .npy, PNG or NIfTI file"),
        ("exec", execute.execute, execute.declare, "run a PyTorch program on Faltung"),
        ("bench", bench.bench, bench.declare_bench, "time layers against PyTorch and the floor"),
        ("tune", bench.tune, bench.declare_tune, "find and store the fastest plans for layers"),
        ("cache", cache.manage, cache.declare, "show, clear, export or import what is stored"),
    ):
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(action=action)
        declare(command)
    return parser
