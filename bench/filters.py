"""Times single-channel filters on a GPU: each engine's best configs, beside their estimates.

A line has the microseconds of a copy, and then of each config as measured/estimated. The planner's
choice comes first.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import torch

import faltung
from faltung.bench import timing

Shape = tuple[int, ...]

VOLUME, IMAGE, SIGNAL, PHOTO = (256, 256, 256), (4096, 4096), (10_000_000,), (2048, 2048, 3)
FILTERS: dict[Shape, list[Shape]] = {
    VOLUME: [(3, 3, 3), (7, 7, 7), (17, 1, 1), (1, 1, 17)],
    IMAGE: [(3, 3), (15, 15), (65, 1), (1, 65)],
    (4095, 4095): [(5, 5)],
    SIGNAL: [(5,), (129,)],
    PHOTO: [(1, 17, 1)],
}
BOXES: dict[Shape, list[Shape]] = {IMAGE: [(63, 1), (1001, 1), (1, 63), (1, 1001)]}
CONFIGS = {"filter": 3, "box": 2, "depthwise": 1}
HOPEFUL = 2  # times the best estimate, within which a config is timed


def calls() -> Iterator[functools.partial[torch.Tensor]]:
    for dtype, table in itertools.product((torch.float32, torch.float64), (FILTERS, BOXES)):
        for shape, filters in table.items():
            x = torch.rand(1, 1, *shape, dtype=dtype, device="cuda")
            out = torch.empty_like(x)
            for taps in filters:
                stored = taps if table is FILTERS else (1,)
                w = (torch.rand(stored).to(x) / math.prod(taps)).expand(1, 1, *taps)
                yield functools.partial(
                    faltung.conv,
                    x,
                    w,
                    padding="same",
                    padding_mode="symmetric",
                    skip_zero_taps=True,
                    out=out,
                )


def rivals(call: functools.partial[torch.Tensor]) -> dict[str, float]:
    listed = faltung.explain(call.func, *call.args, **call.keywords).candidates
    left, chosen = dict(CONFIGS), {}
    for each in listed:
        if left.get(each.algorithm) and each.estimate <= HOPEFUL * listed[0].estimate:
            left[each.algorithm] -= 1
            chosen[f"{each.algorithm}:{each.config}"] = each.estimate
    return chosen


def main() -> None:
    jobs = [(call, rivals(call)) for call in calls()]
    faltung.prepare(
        functools.partial(call, algorithm=name)
        for call, names in jobs
        for name in [*names, "direct"]
    )
    for call, names in jobs:
        (x, w), out = call.args, call.keywords["out"]
        expected = call(algorithm="direct").clone()
        copy = timing.gpu_seconds(functools.partial(out.copy_, x), runs=3)
        line = f"{str(x.dtype)[6:]} {tuple(x.shape[2:])} {tuple(w.shape[2:])} {copy * 1e6:.0f}"
        for name, estimate in names.items():
            out.fill_(torch.nan)
            if not (call(algorithm=name) - expected).abs().max() <= 100 * torch.finfo(x.dtype).eps:
                raise RuntimeError(f"{name} is wrong on {line}")
            seconds = timing.gpu_seconds(functools.partial(call, algorithm=name), runs=3)
            values = ",".join(field.partition("=")[2] for field in name.split(","))
            line += f" | {name[:3]} {values} {seconds * 1e6:.0f}/{estimate * 1e6:.0f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
