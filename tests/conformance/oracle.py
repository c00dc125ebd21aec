"""What a case must give, and how far from it a result may be."""

import torch

from . import reference
from .data import EXACT, NON_FINITE, UNEVEN, source_role

# The contract's relative L2 errors.
BOUNDS = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3, "bfloat16": 6e-3}
TF32_BOUND = 1e-3
UNROUNDED_BOUND = 2e-4  # an operand that is cut off gives 1e-3

# One element may be off by the bound times (its own size + this many typical sizes).
SPREAD = 4

# In a result with fewer values, chance cancellation can make their norm arbitrarily small.
FEW = 256

# An engine that is not local may miss an integer sum by this much before it rounds. All results on
# integer data are multiples of 1/8, so a wrong product still shows.
INTEGER_SLACK = 1 / 32

# A local transform forms products of an input with the other taps' weights, which cancel up to so
# many roundings of the accumulators.
CANCELLED_ROUNDINGS = 4


class Oracle:
    def __init__(self, case, values):
        non_finite = case.data in NON_FINITE or isinstance(case.padding_value, str)
        if case.padding_value and case.compute != "input_grad":
            case, values = reference.with_padding_written(case, values)
        self.case = case
        self.dtype = getattr(torch, case.type_of(case.result))
        self.bound = BOUNDS[case.type_of(case.result)]
        if case.precision == "tf32" and case.dtype == "float32":
            self.bound = UNROUNDED_BOUND if case.data == "unrounded" else TF32_BOUND
        summed = case.upsamples and case.precision != "strict" and case.result in "xy"
        if summed and case.data in UNEVEN:  # two roundings, each of up to half a unit
            self.bound = max(self.bound, torch.finfo(self.dtype).eps)
        self.non_finite = None
        if non_finite:
            source = values[source_role(case)]
            self.non_finite = case.alpha * _non_finite_sums(case, values)
            self.may_stay_infinite = summed and terms_with(case, values, source.isnan()) == 0
            bad = ~source.isfinite()
            self.tainted_samples = bad.flatten(1).any(1).reshape(-1, *[1] * (bad.ndim - 1))
            values = values | {source_role(case): source.nan_to_num(0, 0, 0)}
        if case.data in UNEVEN:
            self.magnitudes = reference.sums(case, {role: v.abs() for role, v in values.items()})
            self.values = values
        total = reference.before_activation(case, values, reference.sums(case, values))
        self.expected = reference.activate(case, values, total)
        self.norm = float(self.expected.norm())
        if int(self.expected.count_nonzero()) < FEW:
            self.norm = max(self.norm, _uncancelled_norm(case, values))
        if reference.suits_pytorch(case):
            difference = float((reference.pytorch(case, values) - self.expected).norm())
            scale = float(self.magnitudes.norm()) if case.data in UNEVEN else self.norm
            assert difference <= 1e-12 * scale, "the reference and PyTorch disagree"

    def complaint(self, got, local=True, transforms=False):
        """What is wrong with a result, or None. The flags say what its engine is, and may use."""
        if got.shape != self.expected.shape:
            return f"shape {tuple(got.shape)}, not {tuple(self.expected.shape)}"
        if got.numel() == 0:
            return None
        if self.non_finite is not None:
            missed = ~self.non_finite.isfinite() & ~self._keeps_non_finite(got, local)
            if missed.any():
                return f"the {self.case.data} is lost: {locate(missed, got, self.non_finite)}"
            got = torch.where(self._exposed(local) & ~got.isfinite(), self.expected, got)
        wrong = ~self._acceptable(got, local, transforms)
        if wrong.any():
            return locate(wrong, got, self.expected)
        error = float((got - self.expected).norm())
        if error > self.bound * self.norm and self.case.data not in {*UNEVEN, "counts", "mask"}:
            return f"relative L2 error {error / self.norm:.2e} is above {self.bound:.0e}"
        return None

    def _keeps_non_finite(self, got, local):
        if (local and self.case.result in "xy") or self.case.data == "positive_inf":
            like_nan = got.isnan() | (got.isinf() & self.may_stay_infinite)
            return torch.where(self.non_finite.isnan(), like_nan, got == self.non_finite)
        return ~got.isfinite()

    def _exposed(self, local):
        """The results that a NaN or an infinity may reach."""
        reached = ~self.non_finite.isfinite()
        if self.case.precision == "strict" or (local and self.case.result in "xy"):
            return reached
        if self.case.result in "xy":
            return self.tainted_samples.expand_as(reached)
        return torch.ones_like(reached)

    def _acceptable(self, got, local, transforms):
        if self.case.data in EXACT:
            slack = 0 if local else INTEGER_SLACK
            low, high = ((self.expected + d).to(self.dtype).double() for d in (-slack, slack))
            return (low <= got) & (got <= high)
        error = (got - self.expected).abs()
        if self.case.data in UNEVEN:
            subnormal = torch.finfo(self.dtype).smallest_normal * torch.finfo(self.dtype).eps
            allowed = self.bound * self.magnitudes + (self._cancelled() if transforms else 0)
            return error <= allowed + subnormal * (allowed > 0)
        typical = self.norm / max(int(self.expected.count_nonzero()), 1) ** 0.5
        return error <= self.bound * (self.expected.abs() + SPREAD * typical)

    def _cancelled(self):
        def of_all_taps(weight):
            return weight.sum([*range(2, weight.ndim)], keepdim=True).expand_as(weight)

        case = self.case
        rounding = torch.finfo(torch.float64 if case.dtype == "float64" else torch.float32).eps
        if case.result == "w":
            return CANCELLED_ROUNDINGS * rounding * of_all_taps(self.magnitudes)
        sizes = {role: value.abs() for role, value in self.values.items()}
        products = reference.sums(case, sizes | {"w": of_all_taps(sizes["w"])})
        return CANCELLED_ROUNDINGS * rounding * products


def locate(wrong, got, right):
    places = wrong.nonzero()
    first = tuple(places[0].tolist())
    box = zip(places.amin(0).tolist(), places.amax(0).tolist(), strict=True)
    return (
        f"{len(places)} wrong ({int((wrong & got.isnan()).sum())} NaN) "
        f"in [{', '.join(f'{low}:{high + 1}' for low, high in box)}] of {list(got.shape)}; "
        f"{list(first)} is {float(got[first]):.9g}, not {float(right[first]):.9g}"
    )


def terms_with(case, values, marked):
    """For each result, how many of its terms have an element of the source that is `marked`."""
    ones = {role: torch.ones_like(value) for role, value in values.items()}
    if case.skip_zero_taps:
        ones["w"] = (values["w"] != 0).double()
    return reference.sums(case, ones | {source_role(case): marked.double()})


def _non_finite_sums(case, values):
    """The sums of the terms that are not finite, and 0 where there are none."""
    source = values[source_role(case)]
    terms = terms_with(case, values, ~source.isfinite())
    signs = {role: value.sign() for role, value in values.items()}
    signs[source_role(case)] = source.nan_to_num(0).sign() * source.isinf()
    balance = reference.sums(case, signs)
    sums = torch.where(balance.abs() == terms, balance * torch.inf, torch.nan)
    return torch.where(terms > 0, sums, 0)


def _uncancelled_norm(case, values):
    """The norm that a result has on average over the signs of its terms."""
    squares = {role: value.square() for role, value in values.items()}
    squared = case.but(alpha=case.alpha**2, beta=case.beta**2)
    total = reference.before_activation(squared, squares, reference.sums(case, squares))
    return float(total.sum().sqrt())
