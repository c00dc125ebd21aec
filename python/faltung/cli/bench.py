"""`faltung bench` and `faltung tune`, which both work through a table of layers."""

import argparse
import importlib.util
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import faltung
from faltung._files import check_writable
from faltung.bench import layers, plans
from faltung.bench.blocks import cells as blocks
from faltung.bench.cells import LAYOUTS, PASSES, TYPES, Cell, Settings
from faltung.cli.options import declare_engine_options, full_device


def declare_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--layers", type=Path, metavar="FILE", help="your own table of layers")
    _declare_encoding(parser)
    add("--list", action="store_true", help="show the chosen layers, and time nothing")
    add("--no-peer", action="store_true", help="time Faltung alone, without PyTorch and its search")
    add("--blocks", action="store_true", help="time norms with their activations, not layers")
    add("--peer", choices=blocks.PEERS, help="with --blocks, the only peer (default: both)")
    add("--no-tune", action="store_true", help="time the choice of the cost models")
    add("-o", "--output", type=Path, default=Path("faltung-bench.json"), metavar="FILE")
    add("--resume", action="store_true", help="keep the cells that the output file already has")
    _declare_filters(parser)
    declare_engine_options(parser, device="auto")


def declare_tune(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("layers", type=Path, metavar="FILE", help="a table of layers")
    _declare_encoding(parser)
    _declare_filters(parser)
    declare_engine_options(parser, device="auto")


def _declare_encoding(parser: argparse.ArgumentParser) -> None:
    summary = "the table's, such as utf-16 or cp1252 (default: UTF-8)"
    parser.add_argument("--encoding", type=_encoding, default="utf-8", help=summary)


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


def _declare_filters(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("filters", "each takes one or more values; default: all")
    for flag, dest, summary in (
        ("--family", "families", "such as volume"),
        ("--layer", "names", "names, or patterns such as 'nnunet.*'"),
        ("--pass", "passes", f"{', '.join(PASSES)}; of blocks, {', '.join(blocks.PASSES)}"),
        ("--layout", "layouts", "channels first or last"),
        ("--type", "types", f"{', '.join(TYPES)} (default: bfloat16 on a GPU, else float32)"),
    ):
        group.add_argument(flag, dest=dest, action="extend", nargs="+", metavar="X", help=summary)


def _cells(arguments: argparse.Namespace, device: str) -> list[Cell]:
    if arguments.algorithm != "auto":
        engine = arguments.algorithm.partition(":")[0]
        _choose("--algorithm", [engine], ["auto", *faltung.algorithms(device)])
    variants = _variants(arguments, device, PASSES)
    chosen = layers.select(
        layers.read(arguments.layers, cpu=device == "cpu", encoding=arguments.encoding),
        families=_split(arguments.families),
        names=_split(arguments.names),
    )
    return [Cell(layer, *variant) for layer in chosen for variant in variants]


def _variants(
    arguments: argparse.Namespace, device: str, passes: Sequence[str]
) -> list[tuple[str, str, str]]:
    """The chosen types, layouts and passes, in every combination."""
    usual = "float32" if device == "cpu" else "bfloat16"
    return list(
        itertools.product(
            _choose("--type", arguments.types, TYPES) or [usual],
            _choose("--layout", arguments.layouts, LAYOUTS) or LAYOUTS,
            _choose("--pass", arguments.passes, passes) or passes,
        )
    )


def tune(arguments: argparse.Namespace) -> int:
    absent = re.fullmatch(r"sm_\d+a?", arguments.device)
    device = arguments.device if absent else full_device(arguments.device)
    cells = _cells(arguments, device)
    if arguments.threads:
        faltung.set_num_threads(arguments.threads)
    settings = Settings(device, arguments.algorithm, arguments.precision, arguments.fast_transforms)
    for line in plans.tune(cells, settings):
        print(line)
    return 0


def bench(arguments: argparse.Namespace) -> int:
    # The peer must not compete on our side. Contexts read the variable when they open.
    os.environ.pop("FALTUNG_CUDNN", None)
    device = full_device(arguments.device)
    if arguments.blocks:
        return _bench_blocks(arguments, device)
    if arguments.peer:
        raise ValueError("--peer needs --blocks; layers have one peer")
    cells = _cells(arguments, device)
    if arguments.list:
        print(layers.tabulate(dict.fromkeys(cell.layer for cell in cells)))
        return 0
    table, output = arguments.layers, arguments.output
    if table and output.is_file() and output.samefile(table):
        raise ValueError(f"-o {output} would overwrite the table of layers")
    _check_ready(output)
    from faltung.bench import runner

    settings = Settings(
        device,
        arguments.algorithm,
        arguments.precision,
        arguments.fast_transforms,
        arguments.threads,
        peer=not arguments.no_peer,
        tune=not arguments.no_tune,
    )
    return 0 if runner.run(cells, settings, output, resume=arguments.resume) else 1


def _bench_blocks(arguments: argparse.Namespace, device: str) -> int:
    for flag, given in (
        ("--layers", arguments.layers),
        ("--family", arguments.families),
        ("--resume", arguments.resume),
        ("--algorithm", arguments.algorithm != "auto"),
        ("--precision", arguments.precision != "default"),
        ("--fast-transforms", arguments.fast_transforms),
    ):
        if given:
            raise ValueError(f"{flag} is for layers, and does not go with --blocks")
    chosen = blocks.read(_split(arguments.names), cpu=device == "cpu")
    cells = [
        blocks.Cell(block, dtype, layout, compute)
        for block in chosen
        for dtype, layout, compute in _variants(arguments, device, blocks.PASSES)
        if block.trains or compute == "forward"
    ]
    if not cells:
        raise ValueError("none of these blocks trains, so there is no backward pass to time")
    if arguments.list:
        print(blocks.tabulate(dict.fromkeys(cell.block for cell in cells)))
        return 0
    _check_ready(arguments.output)
    from faltung.bench.blocks import runner

    peers = [] if arguments.no_peer else [arguments.peer] if arguments.peer else blocks.PEERS
    settings = Settings(device, threads=arguments.threads)
    return 0 if runner.run(cells, settings, peers, arguments.output) else 1


def _check_ready(output: Path) -> None:
    check_writable(output)
    if not importlib.util.find_spec("torch"):
        raise RuntimeError("the benchmark needs PyTorch: pip install torch")


def _split(values: list[str] | None) -> list[str]:
    return list(dict.fromkeys(part for value in values or [] for part in value.split(",")))


def _choose(flag: str, values: list[str] | None, known: Sequence[str]) -> list[str]:
    for value in _split(values):
        if value not in known:
            raise ValueError(f"{flag} is {value!r}, but must be one of {', '.join(known)}")
    return _split(values)
