"""Times what images and volumes of odd sizes lose on a GPU by sharing their configs.

The benchmark's 2D and 3D layers get random sizes. Each cell's default config is timed beside the
one with the lowest estimate, which it would run without sharing.
"""

import argparse
import dataclasses
import functools
import itertools
import random
import statistics
from concurrent.futures import ThreadPoolExecutor

from sweep import time_cell

import faltung
from faltung.bench import layers, plans
from faltung.bench.cells import LAYOUTS, PASSES, Cell, Settings

SETTINGS = Settings("cuda", tune=False)


def resized(layer: layers.Layer, rng: random.Random) -> layers.Layer:
    """Axes of up to 32 share nothing, and stay as they are."""
    size = [n if n <= 32 else rng.randint(max(33, n // 2), n * 3 // 2) for n in layer.size]
    return dataclasses.replace(layer, size=tuple(size))


def shared_and_own(cell: Cell) -> list[str]:
    plan = plans.explain(plans.sketch(cell, SETTINGS), deterministic=True)
    own = min(plan.candidates, key=lambda each: each.estimate)
    return [f"{each.algorithm}:{each.config}" for each in (plan, own)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1, help="of each layer's sizes")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    kinds = [layer for layer in layers.read() if len(layer.size) > 1 and max(layer.size) > 32]
    sized = [resized(layer, rng) for layer in kinds * options.count]
    cells = [Cell(a, "bfloat16", b, c) for a, b, c in itertools.product(sized, LAYOUTS, PASSES)]
    with ThreadPoolExecutor() as pool:
        configs = dict(zip(cells, pool.map(shared_and_own, cells), strict=True))
    differing = [cell for cell, (shared, own) in configs.items() if shared != own]
    faltung.prepare(
        functools.partial(plans.sketch(cell, SETTINGS), algorithm=name)
        for cell in differing
        for name in configs[cell]
    )

    ratios = dict.fromkeys(cells, 1.0)
    for cell in differing:
        shared, own = time_cell(cell, SETTINGS, configs[cell]).values()
        ratios[cell] = shared / own
        print(f"{cell!s:48}{cell.layer.size!s:18}{shared * 1e6:9.1f} us{shared / own - 1:+8.1%}")
    print(
        f"{len(differing)} of {len(cells)} cells run another config than their own. Their time is "
        f"{statistics.geometric_mean(ratios[cell] for cell in differing) - 1:+.1%}, and that of "
        f"all {statistics.geometric_mean(ratios.values()) - 1:+.1%}."
    )


if __name__ == "__main__":
    main()
