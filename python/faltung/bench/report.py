"""The benchmark for people: a progress bar, a table and a summary."""

import shutil
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from faltung.bench.cells import Cell, Outcome

BAR_WIDTH = 24


class Progress:
    """A bar below the rows of a table, if there is a terminal."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._start = time.monotonic()

    def progress(self, activity: str) -> None:
        bar = ("#" * (BAR_WIDTH * self._done // self._total)).ljust(BAR_WIDTH, ".")
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        _status(f"[{bar}] {self._done}/{self._total} {minutes}:{seconds:02} {activity}")

    def clear_progress(self) -> None:
        _status("")


class Table(Progress):
    """Prints a row for each cell as it ends."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        super().__init__(len(cells))
        self._name_width = max(len("layer"), *(len(cell.layer.name) for cell in cells))

    def header(self) -> None:
        figures = ("us", "peer us", "speed-up", "/floor", "MB", "peer MB", "error")
        self._print(("layer", "pass", "layout", "type", "engine"), self._align(figures))

    def row(self, cell: Cell, outcome: Outcome) -> None:
        self._done += 1
        labels = (cell.layer.name, cell.compute, cell.layout, cell.type, outcome.engine or "-")
        if outcome.status != "ok":
            self._print(labels, f"{outcome.status.upper()}: {outcome.note}")
            return
        figures = (
            number(outcome.seconds, ".1f", 1e6),
            number(outcome.peer_seconds, ".1f", 1e6),
            number(outcome.speedup, ".2f"),
            number(outcome.over_floor, ".2f"),
            number(outcome.extra_bytes, ".1f", 1e-6),
            number(outcome.peer_extra_bytes, ".1f", 1e-6),
            number(outcome.error, ".1e"),
        )
        self._print(labels, self._align(figures) + (f"  {outcome.note}" if outcome.note else ""))

    def _align(self, figures: Sequence[str]) -> str:
        return " ".join(map(str.rjust, figures, (10, 10, 8, 7, 7, 7, 8)))

    def _print(self, labels: Sequence[str], rest: str) -> None:
        self.clear_progress()
        print(*map(str.ljust, labels, (self._name_width, 11, 6, 8, 9)), rest, flush=True)


def _status(text: str) -> None:
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{text[:width]}\x1b[K", end="", file=sys.stderr, flush=True)


def number(value: float | None, form: str, scale: float = 1) -> str:
    return "-" if value is None else format(value * scale, form)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def heading(conditions: Mapping[str, Any], flops: Mapping[str, float], bandwidth: float) -> str:
    shown = [
        f"{name} {value}" for name, value in conditions.items() if name not in ("hardware", "peer")
    ]
    rates = [f"{rate / 1e12:.3g} TFLOP/s in {name}" for name, rate in flops.items()]
    rates.append(f"{bandwidth / 1e9:.0f} GB/s")
    return f"{conditions['hardware']}: {', '.join(rates)}\n{', '.join(shown)}"


def summary(outcomes: Mapping[Cell, Outcome]) -> str:
    """Geometric means for each type, family and layout, with the worst cell beside them."""
    groups: dict[tuple[str, str, str], dict[Cell, Outcome]] = {}
    timed = {cell: outcome for cell, outcome in outcomes.items() if outcome.status == "ok"}
    for cell, outcome in timed.items():
        groups.setdefault((cell.type, cell.layer.family, cell.layout), {})[cell] = outcome
    if len({cell.layer.family for cell in timed}) > 1:
        for cell, outcome in timed.items():
            groups.setdefault((cell.type, "(all)", cell.layout), {})[cell] = outcome

    width = max([len("family"), *(len(family) for _, family, _ in groups)])
    lines = (
        [f"type     {'family':{width}} layout cells speed-up  /floor  worst cell"] if groups else []
    )
    for (dtype, family, layout), group in groups.items():
        lines.append(f"{dtype:8} {family:{width}} {layout:6} {len(group):5} {_means(group)}")
    for status in ("declined", "wrong", "failed"):
        if count := sum(outcome.status == status for outcome in outcomes.values()):
            lines.append(f"{status}, and in no mean: {count} of {len(outcomes)} cells")
    return "\n".join(lines)


def _means(group: Mapping[Cell, Outcome]) -> str:
    speedups = {cell: o.speedup for cell, o in group.items() if o.speedup}
    ratios = {cell: o.over_floor for cell, o in group.items() if o.over_floor}
    if speedups:
        worst = min(speedups, key=speedups.__getitem__)
        speedup = statistics.geometric_mean(speedups.values())
        figure = f"speed-up {speedups[worst]:.2f}"
    else:
        worst = max(ratios, key=ratios.__getitem__)
        speedup, figure = None, f"{ratios[worst]:.2f} times the floor"
    return (
        f"{number(speedup, '.2f'):>8} {statistics.geometric_mean(ratios.values()):7.2f}  "
        f"{worst.layer.name} {worst.compute}: {figure}"
    )
