"""The results of whole_models.py, as tables and as an SVG chart."""

import math
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

Fields = Mapping[str, Any]  # what is known of one side of one job
Sides = Mapping[str, Fields]
Results = Mapping[str, Any]

PEERS = "eager", "eager_last", "compiled", "compiled_last"
SAME_MODE = {"convert": ("eager",), "convert_compiled": ("compiled", "compiled_last")}
MOST_ERROR = 1.5  # times that of eager PyTorch
WRONG = 10  # likewise; such a result's time does not count

HEAD = (
    f"{'':30} {'step ms':>9} {'busy ms':>9} {'peak MB':>8} {'first s':>7} "
    f"{'error: output':>13} {'gradients':>9}"
)


def error_ratio(sides: Sides, side: str) -> float | None:
    """The side's error over eager PyTorch's, or another peer's: the output's or the gradients'."""
    own = sides.get(side, {}).get("errors")
    eager = next(filter(None, (sides.get(peer, {}).get("errors") for peer in PEERS)), None)
    if not own or not eager:
        return None
    ratios = [own[kind] / eager[kind] if eager[kind] else math.inf for kind in own if own[kind]]
    return max((math.inf if math.isnan(each) else each for each in ratios), default=0)


def seconds(sides: Sides, side: str) -> float | None:
    """None unless the result was checked."""
    ratio = error_ratio(sides, side)
    return None if ratio is None or ratio > WRONG else sides[side].get("seconds")


def best_peer(sides: Sides) -> str | None:
    times = {side: time for side in PEERS if (time := seconds(sides, side))}
    return min(times, key=times.__getitem__, default=None)


def lacks_compiled_peer(sides: Sides) -> bool:
    return not any(seconds(sides, side) for side in SAME_MODE["convert_compiled"])


def speedup(sides: Sides, side: str | None, over: str | None) -> float | None:
    ours, theirs = (name and seconds(sides, name) for name in (side, over))
    return theirs / ours if ours and theirs else None


def _number(value: float | None, form: str, width: int, unit: float = 1) -> str:
    return f"{'-' if value is None else format(value / unit, form):>{width}}"


def row(job: str, side: str, fields: Fields) -> str:
    errors = fields.get("errors", {})
    cells = (
        _number(fields.get("seconds"), ".2f", 9, 1e-3),
        _number(fields.get("busy"), ".2f", 9, 1e-3),
        _number(fields.get("peak"), ".0f", 8, 1e6),
        _number(fields.get("first_step"), ".1f", 7),
        _number(errors.get("output"), ".2e", 13),
        _number(errors.get("gradients"), ".2e", 9),
    )
    note = f"  {fields.get('stage')}: {fields['failure']}" if "failure" in fields else ""
    return f"{job:13} {side:16} {' '.join(cells)}{note[:90]}"


def _summary(job: str, sides: Sides) -> str:
    best = best_peer(sides)
    cells = [
        _number(speedup(sides, "convert", "eager"), ".2f", 13),
        _number(speedup(sides, "convert_compiled", best), ".2f", 14),
        f"{best or '-':>13} of {sum(bool(seconds(sides, side)) for side in PEERS)}",
    ]
    for side, peers in SAME_MODE.items():
        theirs = [sides[peer]["peak"] for peer in peers if "peak" in sides.get(peer, {})]
        ours = sides.get(side, {}).get("peak")
        cells.append(_number(ours / min(theirs) if ours and theirs else None, ".3f", 8))
    ratios = [error_ratio(sides, side) for side in SAME_MODE]
    cells += [_number(ratio, ".2f", 8) for ratio in ratios]
    note = "  less accurate" if any(ratio and ratio > MOST_ERROR for ratio in ratios) else ""
    note += "  no compiled peer" if best and lacks_compiled_peer(sides) else ""
    references = [name for name in ("float64", "float32") if sides.get(name, {}).get("is_ready")]
    return f"{job:13} {' '.join(cells)}  {references[0] if references else '-'}{note}"


def tables(results: Results, top_kernels: int) -> Iterator[str]:
    jobs = {name: job["sides"] for name, job in results["jobs"].items()}
    for job, sides in jobs.items() if top_kernels else ():
        for side in SAME_MODE:
            kernels = sides.get(side, {}).get("kernels", [])
            if kernels:
                yield f"\n{job} {side}: {sum(count for _, count, _ in kernels)} launches"
            for name, count, time in kernels[:top_kernels]:
                yield f"{time * 1e3:9.3f} ms {count:4} x {name[:140]}"
    yield f"\n{results['machine']}\n{HEAD}"
    for job, sides in jobs.items():
        for side in (*PEERS, *SAME_MODE):
            if side in sides:
                yield row(job, side, sides[side])
    yield f"\n{'':13} {'speed-up':^28} {'':18} {'peak, over theirs':>17} {'error, likewise':>17}"
    yield (
        f"{'':13} convert/eager  compiled/best {'best':>18} "
        f"{' '.join([' convert compiled'] * 2)}  against"
    )
    yield from (_summary(job, sides) for job, sides in jobs.items())


# In pixels.
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 200, 60, 84, 13, 14
BARS = {
    "convert(model), over eager PyTorch": "#0b6bcb",
    "torch.compile(convert(model)), over the fastest PyTorch, eager or compiled": "#c2510a",
}


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(text)}</text>'


def chart(results: Results) -> Iterator[str]:
    """Two bars for each job. They start at 1 on a logarithmic axis, so a loss points left."""
    marks = {
        job["title"]: "*" * lacks_compiled_peer(job["sides"]) for job in results["jobs"].values()
    }
    rows = {
        job["title"]: (
            speedup(job["sides"], "convert", "eager"),
            speedup(job["sides"], "convert_compiled", best_peer(job["sides"])),
        )
        for job in results["jobs"].values()
    }
    powers = [math.log2(value) for pair in rows.values() for value in pair if value]
    low, high = min(0, *powers, 0) - 0.1, max(1, *powers, 1)
    bottom = TOP + len(rows) * (2 * BAR + GAP)

    def place(value: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log2(value) - low) / (high - low)

    size = f'width="{WIDTH}" height="{bottom + 28 + 22 * any(marks.values())}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    yield f'<rect {size} fill="white"/>'
    yield _text(12, 22, f"Speed-up of a whole step: {results['machine']}")
    for index, (label, colour) in enumerate(BARS.items()):
        yield _text(12, 44 + 18 * index, label, colour=colour)
    for tick in (2.0**power for power in range(math.ceil(low), math.floor(high) + 1)):
        stroke = "#222" if tick == 1 else "#ddd"
        yield f'<path d="M{place(tick):.0f} {TOP - 6}V{bottom}" stroke="{stroke}"/>'
        yield _text(place(tick), bottom + 18, f"{tick:g}x", "middle")
    for index, (title, pair) in enumerate(rows.items()):
        top = TOP + index * (2 * BAR + GAP)
        yield _text(LEFT - 12, top + BAR + 4, title, "end")
        columns = (top, top + BAR), pair, BARS.values(), ("", marks[title])
        for y, value, colour, mark in zip(*columns, strict=True):
            start, end = sorted((place(1), place(value or 1)))
            shape = f'x="{start:.0f}" y="{y}" width="{end - start:.0f}" height="{BAR - 1}"'
            yield f'<rect {shape} fill="{colour}"/>'
            label = f"{value:.2f}x{mark}" if value else "not measured"
            yield _text(end + 5, y + BAR - 2, label, colour=colour)
    if any(marks.values()):
        yield _text(12, bottom + 40, "* Over eager PyTorch: its compiled step was not measured.")
    yield "</svg>"
