"""What a case must give, and how far from it a result may be."""

import torch

from . import reference
from .data import TAINTS, tainted_role

# The contract's relative L2 errors.
BOUNDS = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3, "bfloat16": 6e-3}
TF32_BOUND = 1e-3
UNROUNDED_BOUND = 2e-4  # an operand that is cut off gives 1e-3

# One element may be off by the bound times (its own size + this many typical sizes).
SPREAD = 4

# In a result with fewer values, chance cancellation can make their norm arbitrarily small.
FEW = 256

# Unless it is strict, an engine may miss an integer sum by this much before it rounds. All results
# on integer data are multiples of 1/8, so a wrong product still shows.
INTEGER_SLACK = 1 / 32


class Oracle:
    def __init__(self, case, values):
        self.case = case
        self.dtype = getattr(torch, case.type_of(case.result))
        self.bound = BOUNDS[case.type_of(case.result)]
        if case.precision == "tf32" and case.dtype == "float32":
            self.bound = UNROUNDED_BOUND if case.data == "unrounded" else TF32_BOUND
        self.reached = self.exposed = None
        if case.data in TAINTS:
            values = self._trace_non_finite(values)
        total = reference.before_activation(case, values, reference.sums(case, values))
        self.expected = reference.activate(case, total)
        self.norm = float(self.expected.norm())
        if int(self.expected.count_nonzero()) < FEW:
            self.norm = max(self.norm, _uncancelled_norm(case, values))
        if reference.suits_pytorch(case):
            difference = float((reference.pytorch(case, values) - self.expected).norm())
            assert difference <= 1e-12 * self.norm, "the reference and PyTorch disagree"

    def _trace_non_finite(self, values):
        """Notes which results the bad element must and may reach, and returns values without it."""
        case = self.case
        role = tainted_role(case)
        bad = ~values[role].isfinite()
        marks = {name: torch.ones_like(value) for name, value in values.items()}
        self.reached = reference.sums(case, marks | {role: bad.double()}) > 0
        if case.precision == "strict":
            self.exposed = self.reached
        elif case.compute in ("forward", "input_grad"):
            samples = bad.flatten(1).any(1).reshape(-1, *[1] * (bad.ndim - 1))
            self.exposed = samples.expand_as(self.reached)
        else:
            self.exposed = torch.ones_like(self.reached)
        return values | {role: values[role].masked_fill(bad, 0)}

    def complaint(self, got):
        """What is wrong with a result, or None."""
        if got.shape != self.expected.shape:
            return f"shape {tuple(got.shape)}, not {tuple(self.expected.shape)}"
        if got.numel() == 0:
            return None
        if self.reached is not None:
            kept = got == torch.inf if self.case.data == "positive_inf" else ~got.isfinite()
            missed = self.reached & ~kept
            if missed.any():
                return f"the {self.case.data} is lost: {self._locate(missed, got)}"
            got = torch.where(self.exposed & ~got.isfinite(), self.expected, got)
        wrong = ~self._acceptable(got)
        if wrong.any():
            return self._locate(wrong, got)
        error = float((got - self.expected).norm())
        if error > self.bound * self.norm:
            return f"relative L2 error {error / self.norm:.2e} is above {self.bound:.0e}"
        return None

    def _acceptable(self, got):
        if self.case.data in ("integers", "ones"):
            slack = 0 if self.case.precision == "strict" else INTEGER_SLACK
            low, high = ((self.expected + d).to(self.dtype).double() for d in (-slack, slack))
            return (low <= got) & (got <= high)
        typical = self.norm / max(int(self.expected.count_nonzero()), 1) ** 0.5
        return (got - self.expected).abs() <= self.bound * (self.expected.abs() + SPREAD * typical)

    def _locate(self, wrong, got):
        places = wrong.nonzero()
        first = tuple(places[0].tolist())
        box = zip(places.amin(0).tolist(), places.amax(0).tolist(), strict=True)
        return (
            f"{len(places)} wrong ({int((wrong & got.isnan()).sum())} NaN) "
            f"in [{', '.join(f'{low}:{high + 1}' for low, high in box)}] of {list(got.shape)}; "
            f"{list(first)} is {float(got[first]):.6g}, not {float(self.expected[first]):.6g}"
        )


def _uncancelled_norm(case, values):
    """The norm that a result has on average over the signs of its terms."""
    squares = {role: value.square() for role, value in values.items()}
    squared = case.but(alpha=case.alpha**2, beta=case.beta**2)
    total = reference.before_activation(squared, squares, reference.sums(case, squares))
    return float(total.sum().sqrt())
