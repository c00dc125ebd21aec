"""The table of blocks, and its summary."""

import statistics
from collections.abc import Mapping, Sequence

from faltung.bench.blocks.cells import PASSES, PEERS, Cell, Outcome
from faltung.bench.cells import LAYOUTS
from faltung.bench.report import Progress, number

LARGE_BYTES = 30e6  # a smaller tensor's time is mostly that of the launches

OVER_FLOOR = f"time / floor, over {LARGE_BYTES / 1e6:.0f} MB"

# The geometric mean and the worst cell that the project aims at, by device, type and figure.
GOALS = {
    ("cuda", "bfloat16", OVER_FLOOR): (1.15, 1.5),
    ("cuda", "bfloat16", "speed-up over compile"): (1.3, 1.0),
    ("cpu", "float32", "speed-up over eager"): (2.0, 1.0),
}


class Table(Progress):
    def __init__(self, cells: Sequence[Cell]) -> None:
        super().__init__(len(cells))
        self._name_width = max(len("block"), *(len(cell.block.name) for cell in cells))

    def header(self) -> None:
        peers = [title for peer in PEERS for title in (f"{peer} us", "speed-up")]
        figures = ("MB", "moves", "us", "/floor", *peers, "error")
        self._print(("block", "pass", "layout", "type"), _align(figures))

    def row(self, cell: Cell, outcome: Outcome) -> None:
        self._done += 1
        labels = (cell.block.name, cell.compute, cell.layout, cell.type)
        if outcome.status != "ok":
            self._print(labels, f"{outcome.status.upper()}: {outcome.note}")
            return
        figures = [f"{cell.tensor_bytes / 1e6:.1f}", str(cell.moves)]
        figures += [number(outcome.seconds, ".1f", 1e6), number(outcome.over_floor, ".2f")]
        for peer in PEERS:
            figures.append(number(outcome.peer_seconds.get(peer), ".1f", 1e6))
            figures.append(number(outcome.speedup(peer), ".2f"))
        figures.append(number(outcome.error, ".1e"))
        self._print(labels, _align(figures) + (f"  {outcome.note}" if outcome.note else ""))

    def _print(self, labels: Sequence[str], rest: str) -> None:
        self.clear_progress()
        print(*map(str.ljust, labels, (self._name_width, 8, 6, 8)), rest, flush=True)


def _align(figures: Sequence[str]) -> str:
    return " ".join(map(str.rjust, figures, (6, 5, 8, 6, 9, 8, 10, 8, 8)))


def summary(outcomes: Mapping[Cell, Outcome], device: str) -> str:
    """Geometric means for each type: of each layout and pass, and of all, beside the goals."""
    parts = [(compute, layout) for compute in PASSES for layout in LAYOUTS]
    titles = " ".join(f"{' '.join(part):>14}" for part in parts)
    lines = [f"type     {'':{len(OVER_FLOOR)}} {titles}    all  worst"]
    for dtype in dict.fromkeys(cell.type for cell in outcomes):
        own = {cell: outcome for cell, outcome in outcomes.items() if cell.type == dtype}
        figures = {
            OVER_FLOOR: {c: o.over_floor for c, o in own.items() if c.tensor_bytes > LARGE_BYTES}
        }
        for peer in PEERS:
            figures[f"speed-up over {peer}"] = {c: o.speedup(peer) for c, o in own.items()}
        for name, found in figures.items():
            if values := {cell: value for cell, value in found.items() if value}:
                means = " ".join(f"{_mean(values, part):>14}" for part in parts)
                goal = GOALS.get((device.partition(":")[0], dtype, name))
                verdict = _verdict(values, goal, 1 if name == OVER_FLOOR else -1)
                lines.append(f"{dtype:8} {name:{len(OVER_FLOOR)}} {means} {verdict}")
    lines = lines if len(lines) > 1 else []
    for status in ("wrong", "failed"):
        if count := sum(outcome.status == status for outcome in outcomes.values()):
            lines.append(f"{status}, and in no mean: {count} of {len(outcomes)} cells")
    return "\n".join(lines)


def _mean(values: Mapping[Cell, float], part: tuple[str, str]) -> str:
    chosen = [value for cell, value in values.items() if (cell.compute, cell.layout) == part]
    return f"{statistics.geometric_mean(chosen):.2f}" if chosen else "-"


def _verdict(values: Mapping[Cell, float], goal: tuple[float, float] | None, worse: int) -> str:
    """`worse` is the sign of a change for the worse."""
    mean = statistics.geometric_mean(values.values())
    worst = max(values, key=lambda cell: worse * values[cell])
    text = f"{mean:6.2f} {values[worst]:6.2f} ({worst})"
    if goal is None:
        return text
    met = worse * mean <= worse * goal[0] and worse * values[worst] <= worse * goal[1]
    return f"{text}; goal {goal[0]:g} and {goal[1]:g}: {'met' if met else 'missed'}"
