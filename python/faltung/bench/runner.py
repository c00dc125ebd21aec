"""Runs the benchmark: prepares all cells, and then checks and times one after the other."""

import contextlib
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import torch

import faltung
from faltung._files import is_stream
from faltung.bench import calls, chart, conditions, floor, plans, report, timing, verify
from faltung.bench.cells import Cell, Outcome, Settings
from faltung.bench.results import Results

# The untuned choice is timed too where the tuned one takes less than this.
CHEAP_SECONDS = {"cpu": 20e-3, "cuda": 2e-3}


def run(cells: Sequence[Cell], settings: Settings, output: Path, *, resume: bool) -> bool:
    """Prints the table and writes the output file and its chart.

    Returns whether no cell was wrong or failed.
    """
    conditions.configure(settings)
    names = ("algorithm", "precision", "fast_transforms", "tune", "peer")
    described = conditions.describe(settings.device, **{n: getattr(settings, n) for n in names})
    results = Results(output, described, faltung.info(settings.device))
    if resume:
        results.resume()
    results.checkpoint()
    table = report.Table(cells)
    try:
        table.progress("measuring the hardware")
        rates = floor.measure(settings.device, dict.fromkeys(cell.type for cell in cells))
        results.rates = {"flops_per_second": rates.flops, "bytes_per_second": rates.bytes}
        table.progress("compiling and tuning" if settings.tune else "compiling")
        _prepare([cell for cell in cells if cell not in results.outcomes], settings)
        table.clear_progress()
        print(report.heading(described, rates.flops, rates.bytes), end="\n\n")
        table.header()
        for cell in cells:
            if cell not in results.outcomes:
                table.progress(str(cell))
                results.outcomes[cell] = measure(cell, settings)
                results.outcomes[cell].floor_seconds = rates.floor(cell)
            results.checkpoint()
            table.row(cell, results.outcomes[cell])
            if settings.device != "cpu":
                torch.cuda.synchronize()  # raises after a fault, which no later cell would survive
    finally:
        table.clear_progress()
        outcomes = {cell: results.outcomes[cell] for cell in cells if cell in results.outcomes}
        if outcomes:
            print(f"\n{report.summary(outcomes)}", flush=True)
    if is_stream(output):
        results.save()
    else:
        chart.save(
            output.with_name(f"{output.name.removesuffix('.json')}.svg"),
            outcomes,
            results.conditions,
        )
    return all(outcome.status in ("ok", "declined") for outcome in outcomes.values())


def measure(cell: Cell, settings: Settings) -> Outcome:
    """Checks a cell and, if it is right, times it."""
    outcome = Outcome()
    try:
        _measure(cell, settings, outcome)
    except faltung.UnsupportedError as error:
        outcome.status, outcome.note = "declined", report.first_line(error)
    except (RuntimeError, MemoryError, ValueError) as error:
        outcome.status, outcome.note = "failed", report.first_line(error)
    return outcome


def _measure(cell: Cell, settings: Settings, outcome: Outcome) -> None:
    tensors = calls.random_tensors(cell, settings.device)
    ours = plans.call(cell, tensors, settings)
    outcome.untuned = plans.untuned(ours)
    untuned = functools.partial(ours, algorithm=outcome.untuned, tune=False)
    ours = ours if settings.tune else untuned
    plan = plans.explain(ours)
    outcome.engine, outcome.config, outcome.extra_bytes = (
        plan.algorithm,
        plan.config,
        plan.workspace,
    )

    result = ours()
    sample, bound = verify.Sample(cell, tensors), verify.bound(cell, settings.precision)
    error = sample.error(result)
    outcome.error = error if math.isfinite(error) else None
    if error > bound:
        outcome.status, outcome.note = "wrong", f"error {error:.1e} against float64"
        return
    # Like the peer, the timed call allocates its result.
    sides: list[timing.Call] = [lambda: ours(out=torch.empty_like(result))]

    peer = calls.Peer(cell, tensors)
    if settings.peer and _compare(peer, result, sample, bound, outcome):
        outcome.peer_extra_bytes = peer.extra_bytes()
        sides.append(peer)
    if outcome.status != "ok":
        return
    if _times_through_torch(settings):
        with conditions.untuned_faltung(settings):
            error = sample.error(peer())
            seconds = timing.seconds([peer], settings.device)
        if error > bound:
            outcome.status, outcome.note = "wrong", f"error {error:.1e} through faltung.torch"
            return
        outcome.seconds, *others = seconds + timing.seconds(sides[1:], settings.device)
    else:
        outcome.seconds, *others = timing.seconds(sides, settings.device)
    outcome.peer_seconds = others[0] if others else None
    if outcome.untuned == f"{plan.algorithm}:{plan.config}":
        outcome.untuned_seconds = outcome.seconds
    elif outcome.seconds < CHEAP_SECONDS["cpu" if settings.device == "cpu" else "cuda"]:
        with contextlib.suppress(faltung.UnsupportedError):
            side = [lambda: untuned(out=torch.empty_like(result))]
            (outcome.untuned_seconds,) = timing.seconds(side, settings.device)


def _times_through_torch(settings: Settings) -> bool:
    """Then our side is the peer's own call, with every copy that the binding makes for it."""
    as_in_torch = settings.algorithm == "auto" and settings.precision != "strict"
    return settings.device != "cpu" and not settings.tune and as_in_torch


def _compare(
    peer: calls.Peer, result: torch.Tensor, sample: verify.Sample, bound: float, outcome: Outcome
) -> bool:
    """Runs the peer once, which also tunes it. Returns whether it works and agrees with us."""
    try:
        theirs = peer()
    except RuntimeError as failure:
        outcome.note = f"the peer failed: {report.first_line(failure)}"
        return False
    error = sample.error(theirs)
    if not error < verify.USELESS:
        outcome.note = f"the peer is wrong: error {error:.1e} against float64"
        return False
    outcome.peer_error = error
    difference = verify.difference(result, theirs)
    if difference > 2 * (bound + error):
        outcome.status = "wrong"
        outcome.note = f"differs from the peer by {difference:.1e} of the largest element"
    return outcome.status == "ok"


def _prepare(cells: Sequence[Cell], settings: Settings) -> None:
    """Compiles on all cores, and tunes. A cell that fails here says so when its turn comes."""
    if settings.device == "cpu" or not cells:
        return
    served = []
    with contextlib.suppress(RuntimeError, MemoryError, ValueError):
        for cell in cells:
            call = plans.sketch(cell, settings)
            with contextlib.suppress(faltung.UnsupportedError):
                untuned = functools.partial(call, algorithm=plans.untuned(call), tune=False)
                served += [untuned, call] if settings.tune else [untuned]
        faltung.prepare(served)
