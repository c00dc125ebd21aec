"""Runs the benchmark of blocks: compiles for all sides, then checks and times cell after cell."""

import contextlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import faltung
from faltung._files import replacing
from faltung.bench import conditions, floor, timing, verify
from faltung.bench.blocks import calls, peers, report
from faltung.bench.blocks.cells import Cell, Outcome
from faltung.bench.blocks.tensors import Tensors, random_tensors
from faltung.bench.cells import Settings
from faltung.bench.report import first_line, heading
from faltung.bench.results import FORMAT

FAILURES = (RuntimeError, MemoryError, ValueError)

# This close to an activation's kink, rounding may pick either side's derivative.
KINK = 1e-4


def run(cells: Sequence[Cell], settings: Settings, sides: Sequence[str], output: Path) -> bool:
    """Prints the table and writes the output file. Returns whether every cell was right."""
    conditions.configure(settings)
    device = settings.device
    described = conditions.describe(device)
    table = report.Table(cells)
    outcomes: dict[Cell, Outcome] = {}
    table.progress("compiling")
    if "compile" in sides:
        peers.compile_ahead(cells, settings)
    with contextlib.suppress(*FAILURES):  # a cell that fails here says so when its turn comes
        faltung.prepare([calls.sketch(cell, device) for cell in cells])
    bandwidth = floor.copy_rate(device)
    try:
        table.clear_progress()
        print(heading(described, {}, bandwidth), end="\n\n")
        table.header()
        for _, passes in itertools.groupby(cells, lambda c: (c.block, c.type, c.layout)):
            for cell, outcome in _measure_passes(list(passes), device, sides, bandwidth):
                outcomes[cell] = outcome
                table.row(cell, outcome)
                table.progress(cell.block.name)
            if device != "cpu":
                torch.cuda.synchronize()  # raises after a fault, which no later cell would survive
    finally:
        table.clear_progress()
        if outcomes:
            print(f"\n{report.summary(outcomes, device)}", flush=True)
            _save(output, described, faltung.info(device), bandwidth, outcomes)
    return all(outcome.status == "ok" for outcome in outcomes.values())


def _measure_passes(
    cells: list[Cell], device: str, sides: Sequence[str], bandwidth: float
) -> Iterator[tuple[Cell, Outcome]]:
    """The passes of one block share their tensors and what is compiled for them."""
    bench = None
    for cell in cells:
        outcome = Outcome(floor_seconds=cell.moves * cell.tensor_bytes / bandwidth)
        try:
            bench = bench or _Bench(cell, device, sides)
            bench.measure(cell, outcome)
        except FAILURES as error:
            outcome.status, outcome.note = "failed", first_line(error)
        yield cell, outcome


class _Bench:
    def __init__(self, cell: Cell, device: str, sides: Sequence[str]) -> None:
        self._device = device
        self._tensors = tensors = random_tensors(cell, device)
        if cell.block.trains:
            near_kink = peers.before_activation(cell.block, _doubled(tensors)).abs() < KINK
            tensors["output_grad"].masked_fill_(near_kink, 0)
        self._peers = {s: peers.Peer(cell, tensors, compiled=s == "compile") for s in sides}

    def measure(self, cell: Cell, outcome: Outcome) -> None:
        expected = peers.Peer(cell, _doubled(self._tensors)).call(cell.compute)()
        ours, outcome.config = calls.call(cell, self._tensors)
        error = _error(ours(), expected)
        outcome.error = error if math.isfinite(error) else None
        if error > verify.BOUNDS[cell.type]:
            outcome.status, outcome.note = "wrong", f"error {error:.1e} against float64"
            return

        timed = {}
        for side, peer in self._peers.items():
            try:
                call = peer.call(cell.compute)
                error = _error(call(), expected, outliers=True)
            except FAILURES as failure:
                outcome.note = f"{side} failed: {first_line(failure)}"
                continue
            if error < verify.USELESS:
                timed[side], outcome.peer_errors[side] = call, error
            else:
                outcome.note = f"{side} is wrong: error {error:.1e} against float64"
        outcome.seconds, *others = timing.seconds([ours, *timed.values()], self._device)
        outcome.peer_seconds = dict(zip(timed, others, strict=True))


def _doubled(tensors: Tensors) -> Tensors:
    return {role: tensor.to(torch.float64, copy=True) for role, tensor in tensors.items()}


@torch.no_grad()
def _error(results: Tensors, expected: Tensors, *, outliers: bool = False) -> float:
    """The worst result's relative L2 error or, unless outliers are allowed, that of its worst
    element beside its largest. It is infinite if an element is not finite."""
    errors = []
    for role, right in expected.items():
        got = results[role].reshape(right.shape)
        errors.append(float((got - right).norm() / right.norm()))
        if not outliers:
            errors.append(verify.difference(got, right))
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def _save(
    output: Path,
    described: dict[str, Any],
    info: str,
    bandwidth: float,
    outcomes: Mapping[Cell, Outcome],
) -> None:
    cells = [
        {"block": vars(c.block), "pass": c.compute, "layout": c.layout, "type": c.type, **vars(o)}
        for c, o in outcomes.items()
    ]
    document = {"format": FORMAT, "conditions": described, "info": info.splitlines()}
    document |= {"rates": {"bytes_per_second": bandwidth}, "cells": cells}
    with replacing(output) as file:
        file.write(json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")
