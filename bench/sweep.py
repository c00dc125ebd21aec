"""Times rival configs of many layers on a GPU, and tells what each engine and each switch adds.

    python bench/sweep.py measure timings.jsonl --kind bfloat16 [--layers FILE] [--share 0.3]
    python bench/sweep.py report timings.jsonl

`measure` adds to its file, and skips the cells that are there. bench/fit_costs.py reads it too.
"""

import argparse
import dataclasses
import functools
import json
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faltung
from faltung.bench import calls, layers, plans, timing, verify
from faltung.bench.cells import LAYOUTS, PASSES, Cell, Settings

KINDS = {
    "bfloat16": ("bfloat16", "default"),
    "float16": ("float16", "default"),
    "tf32": ("float32", "tf32"),
    "float32": ("float32", "default"),
    "float64": ("float64", "default"),
}

ON, SEVERAL, ZERO = range(1, 1000), range(2, 1000), range(1)

# The config fields that switch a technique on, each with the values that do. The others are sizes.
SWITCHES = {
    "halo forward": {"depth_in_n": ON, "resident": ON},
    "halo weight_grad": {"planes": SEVERAL},
    "implicit forward": dict.fromkeys(["pingpong", "slide", "resident", "multicast"], ON)
    | {"split_k": SEVERAL},
    "implicit weight_grad": {"multicast": SEVERAL, "split_k": SEVERAL},
    "tiled forward": {
        "bundles": ON,
        "n_tiles": SEVERAL,
        "k_cells": ZERO,
        "phases_in_n": ON,
        "spread": ON,
    },
    "tiled weight_grad": {"swap": ON, "bundles": SEVERAL, "height_in_warp": ON, "warps_k": SEVERAL},
    "portable forward": {"phases_in_n": ON, "taps": SEVERAL},
    "portable weight_grad": {"taps": SEVERAL},
    "depthwise forward": {"looped": ON, "row": ON, "packed": ON},
    "depthwise weight_grad": {"looped": ON, "row": ON},
    "banded weight_grad": {"height_parts": SEVERAL},
}

LEADERS = 2  # the best estimates, each of whose features gets a rival that lacks it
HOPEFUL = 1.3  # times the best estimate, within which each feature gets a turn
OTHER_ENGINES = 2.5  # the same for an engine
BATCH = 40  # cells whose kernels compile together

Row = dict[str, Any]


def features(algorithm: str, compute: str) -> set[str]:
    engine, _, config = algorithm.partition(":")
    values = dict(field.split("=") for field in config.split(",") if field)
    where = f"{engine} {'weight_grad' if compute == 'weight_grad' else 'forward'}"
    switches = SWITCHES.get(where, {}).items()
    return {engine} | {f"{where} {name}" for name, on in switches if int(values[name]) in on}


def rivals(plan: faltung.Explanation, compute: str) -> list[str]:
    estimates = {f"{each.algorithm}:{each.config}": each.estimate for each in plan.candidates}
    has = {name: features(name, compute) for name in estimates}
    best = min(estimates.values())
    chosen = list(estimates)[:LEADERS]
    for feature in sorted(set().union(*(has[name] for name in chosen))):
        chosen += [name for name in estimates if feature not in has[name]][:1]
    for feature in sorted(set().union(*has.values())):
        first = next(name for name in estimates if feature in has[name])
        if estimates[first] <= best * (HOPEFUL if " " in feature else OTHER_ENGINES):
            chosen.append(first)
    return list(dict.fromkeys(chosen))


def time_cell(cell: Cell, settings: Settings, algorithms: list[str]) -> dict[str, float]:
    tensors = calls.random_tensors(cell, settings.device)
    sample, seconds = verify.Sample(cell, tensors), {}
    for algorithm in algorithms:
        call = functools.partial(plans.call(cell, tensors, settings), algorithm=algorithm)
        tensors[cell.result].fill_(float("nan"))
        if not sample.error(call()) <= verify.bound(cell, settings.precision):
            raise RuntimeError(f"{algorithm} is wrong on {cell}")
        seconds[algorithm] = timing.gpu_seconds(call, settings.device, runs=3)
    return seconds


def read(path: Path) -> Iterator[tuple[Cell, Row]]:
    for row in map(json.loads, path.read_text().splitlines()):
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in row["layer"].items()}
        yield Cell(layers.Layer(**fields), KINDS[row["kind"]][0], row["layout"], row["pass"]), row


def measure(arguments: argparse.Namespace) -> None:
    dtype, precision = KINDS[arguments.kind]
    settings = Settings("cuda", precision=precision, tune=False)
    arguments.file.touch()
    done = {cell for cell, row in read(arguments.file) if row["kind"] == arguments.kind}
    table = layers.read(arguments.layers)
    cells = [Cell(layer, dtype, a, b) for layer in table for a in LAYOUTS for b in PASSES]
    cells = random.Random(arguments.kind).sample(cells, round(arguments.share * len(cells)))
    cells = [cell for cell in cells if cell not in done]
    deadline = time.monotonic() + arguments.seconds
    while cells and time.monotonic() < deadline:
        sketches = {cell: plans.sketch(cell, settings) for cell in cells[:BATCH]}
        del cells[:BATCH]
        names = {
            cell: rivals(plans.explain(call, deterministic=True), cell.compute)
            for cell, call in sketches.items()
        }
        faltung.prepare(
            functools.partial(sketches[cell], algorithm=n) for cell in names for n in names[cell]
        )
        with arguments.file.open("a") as file:
            for cell in names:
                row = {"layer": dataclasses.asdict(cell.layer), "kind": arguments.kind}
                row |= {"layout": cell.layout, "pass": cell.compute}
                row |= {"seconds": time_cell(cell, settings, names[cell])}
                print(json.dumps(row), file=file)


def report(arguments: argparse.Namespace) -> None:
    """What a tuned call would lose without each feature, in the mean and at worst."""
    rows = list(read(arguments.file))
    for kind in dict.fromkeys(row["kind"] for _, row in rows):
        timed = {cell: row["seconds"] for cell, row in rows if row["kind"] == kind}
        has = {c: {name: features(name, c.compute) for name in timed[c]} for c in timed}
        print(f"\n{kind}, {len(timed)} cells")
        for feature in sorted({f for cell in has for own in has[cell].values() for f in own}):
            losses = {}
            for cell, seconds in timed.items():
                without = [s for name, s in seconds.items() if feature not in has[cell][name]]
                losses[str(cell)] = min(without or seconds.values()) / min(seconds.values())
            worst = max(losses, key=losses.__getitem__)
            mean = statistics.geometric_mean(losses.values())
            print(f"  {feature:36} {mean - 1:6.1%} {losses[worst] - 1:7.0%}  {worst}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=["measure", "report"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--kind", choices=KINDS, default="bfloat16")
    parser.add_argument("--layers", type=Path, help="a table; by default the benchmark's")
    parser.add_argument("--share", type=float, default=1, help="of the cells")
    parser.add_argument("--seconds", type=float, default=3600, help="after which to stop")
    arguments = parser.parse_args()
    {"measure": measure, "report": report}[arguments.action](arguments)


if __name__ == "__main__":
    main()
