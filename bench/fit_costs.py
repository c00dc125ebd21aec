"""Fits the coefficients of the GPU's cost models to the timings of bench/sweep.py.

    make package BUILD=build/fitting CFLAGS=-DFALTUNG_FITTING
    PYTHONPATH=build/fitting/python python bench/fit_costs.py timings.jsonl --write

Run it on the card that was timed, after giving that a row in src/cuda/runtime/chip.c. It minimises
the time of the configs that the estimates would choose and, with less weight, their errors and the
change. A third of the layers is held out to judge the result. `--write` edits the sources.
"""

import argparse
import ctypes
import itertools
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import sweep
from elftools.elf.elffile import ELFFile
from scipy.optimize import minimize

import faltung._C
from faltung.bench import plans
from faltung.bench.cells import Settings

STEP = 0.1  # in a coefficient's logarithm, for derivatives
SOFTNESS = 0.04  # estimates whose logarithms are this close share a cell's choice
ERROR_WEIGHT = 0.15  # of a cell's mean error, against the time that its choice loses
OUTLIER = 0.1  # larger errors count less than their squares
PULL = 0.5  # of the square of a change
SOURCES = Path(__file__).parents[1] / "src"


class Coefficient(ctypes.Structure):
    """As in src/plan/cost.h."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("value", ctypes.POINTER(ctypes.c_double)),
    )

    @property
    def path(self) -> Path:
        return SOURCES / self.file.decode().rpartition("src/")[2]


@dataclass
class Fitted:
    """One coefficient. If a header defines it, each file that includes that has a copy."""

    path: Path
    name: str
    copies: list[Coefficient] = field(default_factory=list)

    @property
    def value(self) -> float:
        return float(self.copies[0].value[0])

    @value.setter
    def value(self, value: float) -> None:
        for copy in self.copies:
            copy.value[0] = value

    @property
    def engine(self) -> str | None:
        return self.path.parent.name if self.path.parent.parent.name == "engines" else None


def coefficients() -> list[Fitted]:
    with Path(faltung._C.__file__).open("rb") as file:
        library = ELFFile(file)
        section = library.get_section_by_name("fal_fitted")
        if not section:
            raise SystemExit("this Faltung was built without FALTUNG_FITTING")
        (anchor,) = library.get_section_by_name(".dynsym").get_symbol_by_name("fal_version")
    loaded = ctypes.cast(ctypes.CDLL(faltung._C.__file__).fal_version, ctypes.c_void_p).value or 0
    table = Coefficient * (section["sh_size"] // ctypes.sizeof(Coefficient))
    found = table.from_address(loaded - anchor["st_value"] + section["sh_addr"])
    fitted: dict[tuple[Path, str], Fitted] = {}
    for each in found:
        key = each.path, each.name.decode()
        if each.path.is_relative_to(SOURCES / "cuda"):
            fitted.setdefault(key, Fitted(*key)).copies.append(each)
    return list(fitted.values())


class Timings:
    def __init__(self, path: Path, device: str) -> None:
        rows = list(sweep.read(path))
        self.calls = [
            plans.sketch(cell, Settings(device, precision=sweep.KINDS[row["kind"]][1], tune=False))
            for cell, row in rows
        ]
        self.keys = [(i, name) for i, (_, row) in enumerate(rows) for name in row["seconds"]]
        self.cell = np.array([i for i, _ in self.keys])
        self.engine = np.array([name.partition(":")[0] for _, name in self.keys])
        self.measured = np.log([rows[i][1]["seconds"][name] for i, name in self.keys])
        layers = [rows[i][0].layer.name.encode() for i in self.cell]
        self.held_out = np.array([zlib.crc32(name) % 3 == 0 for name in layers])

    def estimates(self) -> np.ndarray:
        """Logarithms, and NaN for a config that the model no longer lists."""
        with ThreadPoolExecutor() as pool:
            listed = [
                {f"{each.algorithm}:{each.config}": each.estimate for each in plan.candidates}
                for plan in pool.map(plans.explain, self.calls)
            ]
        return np.log([listed[i].get(name, np.nan) for i, name in self.keys])

    def describe(self, estimates: np.ndarray) -> str:
        parts = []
        for label, rows in ("fitted", ~self.held_out), ("held out", self.held_out):
            losses = []
            for cell in np.unique(self.cell[rows]):
                own = self.cell == cell
                choice = np.nan_to_num(estimates[own], nan=np.inf).argmin()
                losses.append(self.measured[own][choice] - self.measured[own].min())
            error = np.nanmedian(np.abs(estimates - self.measured)[rows])
            parts.append(
                f"{label}: error {error:.1%}, choice loses {np.expm1(np.mean(losses)):.1%}"
            )
        return "; ".join(parts)


def derivatives(timings: Timings, table: list[Fitted], base: np.ndarray) -> np.ndarray:
    """One coefficient of each engine is varied at a time, and those that engines share alone."""
    engines: dict[str | None, list[int]] = {}
    for index, each in enumerate(table):
        engines.setdefault(each.engine, []).append(index)
    rounds = [[index] for index in engines.pop(None, [])]
    rounds += [
        [i for i in row if i is not None] for row in itertools.zip_longest(*engines.values())
    ]
    jacobian = np.zeros((len(base), len(table)))
    for varied in rounds:
        for index in varied:
            table[index].value *= np.exp(STEP)
        slopes = np.nan_to_num((timings.estimates() - base) / STEP)
        for index in varied:
            table[index].value /= np.exp(STEP)
            engine = table[index].engine
            jacobian[:, index] = slopes * (timings.engine == engine) if engine else slopes
    return jacobian


def best_change(timings: Timings, base: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """In the coefficients' logarithms, with the estimates taken to be linear in those."""
    rows = ~timings.held_out & ~np.isnan(base)
    cell, measured = timings.cell[rows], timings.measured[rows]
    base, jacobian = base[rows], jacobian[rows]
    weights = ERROR_WEIGHT / np.bincount(cell)[cell]

    def loss_and_gradient(change: np.ndarray) -> tuple[float, np.ndarray]:
        estimates = base + jacobian @ change
        least = np.full(cell.max() + 1, np.inf)
        np.minimum.at(least, cell, estimates)
        chances = np.exp((least[cell] - estimates) / SOFTNESS)
        chances /= np.bincount(cell, chances)[cell]
        expected = np.bincount(cell, chances * measured)
        errors = np.hypot(estimates - measured, OUTLIER)
        slopes = chances * (expected[cell] - measured) / SOFTNESS
        slopes += weights * (estimates - measured) / errors
        loss = expected.sum() + weights @ errors + PULL * change @ change
        return loss, jacobian.T @ slopes + 2 * PULL * change

    return minimize(loss_and_gradient, np.zeros(jacobian.shape[1]), jac=True, method="L-BFGS-B").x


def write(each: Fitted) -> None:
    pattern = rf"(FITTED\({each.name},\s*)[^)]*"
    each.path.write_text(re.sub(pattern, rf"\g<1>{each.value:.3g}", each.path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="cuda", help="or an architecture such as sm_80")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()

    table, timings = coefficients(), Timings(arguments.file, arguments.device)
    start = np.array([each.value for each in table])
    estimates = timings.estimates()
    print("before:", timings.describe(estimates), flush=True)
    change = best_change(timings, estimates, derivatives(timings, table, estimates))
    for each, value in zip(table, start * np.exp(change), strict=True):
        each.value = value
    print("after: ", timings.describe(timings.estimates()), flush=True)
    for each, old in zip(table, start, strict=True):
        print(each.path.relative_to(SOURCES), each.name, f"{old:.3g} -> {each.value:.3g}")
        if arguments.write:
            write(each)


if __name__ == "__main__":
    main()
