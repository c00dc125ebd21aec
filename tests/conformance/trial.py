"""A case's tensors on a device, and one checked run of an algorithm on them."""

import contextlib
import functools
import time

import torch

import faltung

from .. import simulator
from . import input_norm, native
from .case import OPERANDS, PER_CHANNEL
from .data import (
    FOR_LOCAL_ENGINES,
    NON_FINITE,
    OUTLIERS,
    disturb,
    draw,
    outside_windows,
    source_role,
)
from .memory import POISON, Placed, Scratch
from .moments import complaint_about_moments
from .oracle import Oracle, locate, terms_with

HANG_SECONDS = 30

# The engines that propose nothing unless they are named, and nothing for an absent GPU.
OPT_IN = {"cudnn"}

# The engines that need `fast_transforms` or their name, and keep a weaker contract.
NONLOCAL = {"fft", "winograd", "cudnn"}

# The engine of local transforms, whose cancelling products get a wider bound.
TRANSFORMING = "winograd2"

# The GPU's engines that call a vendor's library, whose kernels the simulator cannot run.
VENDORS = {"cudnn", "fft", "gemm"}

# The engines that serve only the forward pass of filters.
FOR_FILTERS = {"filter", "box", "fir"}

# The engine of norms and moments, which have their own cases in norms/.
NORM = "norm"


class DeviceLostError(Exception):
    """A kernel faulted or hangs, so this process can run no more."""


def engines_of(device):
    """Those that convolve."""
    if device == "sim":
        return [name for name in native.algorithms(device) if name not in {*VENDORS, NORM}]
    return [name for name in faltung.algorithms(device) if name != NORM]


def wait(device):
    if device in ("cpu", "sim"):
        return
    deadline = time.monotonic() + HANG_SECONDS
    try:
        while not torch.cuda.current_stream(device).query():
            if time.monotonic() > deadline:
                raise DeviceLostError(f"still running after {HANG_SECONDS} s")
    except RuntimeError as error:
        raise DeviceLostError(str(error).splitlines()[0]) from None


class Trial:
    def __init__(self, case, device):
        self.case, self.device, self.memory = case, device, device
        if device == "sim":  # its memory is the host's, which only the C interface can be given
            self.case, self.memory = case.but(via="plan"), "cpu"
        self.inputs = list(OPERANDS[case.compute])
        if case.compute == "forward":
            self.inputs += [role for role in PER_CHANNEL if getattr(case, role)]
        if case.addend not in (None, "out"):
            self.inputs.append("addend")
        self.inputs += input_norm.roles_of(case)
        self.allocates = getattr(case, case.result) == "new"
        self.results = [case.result, "moments"] if case.moments else [case.result]
        self.tensors = {role: self._place(role) for role in [*self.inputs, *self.results]}
        self.out = self.tensors[case.result]

    def _place(self, role):
        case = self.case
        layout = case.input_affine if role in input_norm.ROLES else getattr(case, role)
        layout = "first" if layout in (None, "new", "shared") or "moments" in role else layout
        dtype = getattr(torch, case.type_of(role))
        return Placed(case.shape(role), dtype, layout, self.device, f"{case.seed} {role}")

    def fill(self):
        """Draws the data, and works out what they must give."""
        case = self.case
        generator = torch.Generator(self.memory).manual_seed(case.seed)
        self.values = {}
        for role in self.inputs:
            if role != "addend" or case.beta:  # else it stays poisoned
                drawing = input_norm.draw if role in input_norm.ROLES else draw
                self.tensors[role].write(drawing(case, role, generator))
                self.values[role] = self.tensors[role].read()
        if case.wide_weight and "w" in self.values:
            self.values["w"] = self.values["w"].to(getattr(torch, case.dtype)).double()
        if case.addend == "out" and case.beta:
            self.out.write(draw(case, "addend", generator))
            self.values["addend"] = self.out.read()
        self.calm = self._disturb() if case.data in {*NON_FINITE, *OUTLIERS} else None
        self.originals = {role: placed.block.clone() for role, placed in self.tensors.items()}
        self.oracle = Oracle(case, input_norm.normalised(case, self.values))

    def _disturb(self):
        """Disturbs the source. Gives its memory from before, or None if any result may change."""
        case, role = self.case, source_role(self.case)
        source, before = self.tensors[role], self.values[role]
        calm = source.block.clone()
        source.write(disturb(case, before))
        self.values[role] = source.read()
        disturbed = self.values[role] != before
        if case.result in "xy":
            self.untouched = terms_with(case, self.values, disturbed) == 0
            return calm
        if case.compute == "bias_grad" or case.data in NON_FINITE:
            return None
        (other,) = set(OPERANDS[case.compute]) - {role}
        masked = outside_windows(case, disturbed, self.values[other])
        self.tensors[other].write(masked)
        self.values[other] = self.tensors[other].read()
        if self.values[other][masked == 0].any():  # a broadcast cannot hold those zeros
            return None
        self.untouched = torch.tensor(True)
        return calm

    def suits(self, engine):
        return engine not in NONLOCAL or self.case.data not in FOR_LOCAL_ENGINES

    def _array(self, role):
        view = self.tensors[role].view
        return view[0] if self.case.lacks_batch(role) else view

    def _with_batch(self, result):
        return result[None] if self.case.lacks_batch(self.case.result) else result

    def call(self, algorithm, **changes):
        """The case as a call of the Python interface, not yet made."""
        case = self.case.but(**changes)
        options = {"alpha": case.alpha, "beta": case.beta, "precision": case.precision}
        options["fast_transforms"] = case.fast_transforms
        if case.workspace_limit is not None:
            options["workspace_limit"] = case.workspace_limit
        if not self.allocates:
            options["out"] = self._array(case.result)
        elif case.type_of(case.result) != case.dtype:
            options["dtype"] = torch.float32
        named = {*PER_CHANNEL, "addend", "moments"} & set(self.tensors) - {case.result}
        options |= {role: self._array(role) for role in named}
        arguments = [self._array(role) for role in OPERANDS[case.compute]]
        if case.compute == "bias_grad":
            function = faltung.bias_grad
        elif case.compute == "forward":
            function = faltung.conv_transpose if case.transposed else faltung.conv
            options |= {"activation": case.activation, "negative_slope": case.negative_slope}
        else:
            function = getattr(faltung, f"conv_{case.compute}")
            arguments.append(tuple(self._array(case.result).shape))
            options["transposed"] = case.transposed
        if case.compute != "bias_grad":
            names = ["stride", "dilation", "padding", "groups", "flip"]
            names.append("output_padding" if case.transposed else "padding_mode")
            options |= {name: getattr(case, name) for name in names}
        if case.upsamples and case.compute != "bias_grad":
            options["upsample"] = case.upsample
        if case.input_norm:
            options["input_norm"] = faltung.InputNorm(
                *map(self._array, input_norm.roles_of(case)),
                groups=input_norm.groups_of(case),
                epsilon=input_norm.epsilon_of(case),
                activation=case.input_activation,
                negative_slope=input_norm.SLOPE,
            )
        if case.padding_value:
            options["padding_value"] = float(case.padding_value)
        if case.skip_zero_taps:
            options["skip_zero_taps"] = True
        return functools.partial(function, *arguments, **options, algorithm=algorithm)

    def request(self, algorithm, **changes):
        return native.request(self.case.but(**changes), self.tensors, algorithm)

    def candidates(self, engines=None):
        """The (engine, config) pairs that serve the case, best first; of `engines` or of all."""
        if self.out.view.numel() == 0:
            return []
        found = self._explain("auto")
        for engine in OPT_IN & set(engines or engines_of(self.device)) - set(dict(found)):
            found += [pair for pair in self._explain(engine) if pair[0] == engine]
        found = [pair for pair in found if self.suits(pair[0])]
        return [pair for pair in found if not engines or pair[0] in engines]

    def algorithms(self):
        return [":".join(pair) for pair in self.candidates()]

    def _explain(self, algorithm):
        if self.case.via == "plan":
            return native.explain(self.device, self.request(algorithm, fast_transforms=True))
        call = self.call(algorithm, fast_transforms=True)
        try:
            explanation = faltung.explain(call.func, *call.args, **call.keywords)
        except faltung.UnsupportedError:
            if algorithm == "auto":
                raise
            return []
        return [(candidate.algorithm, candidate.config) for candidate in explanation.candidates]

    def summing_engine(self, algorithm):
        """The engine that forms the sums: the named one, the planner's, or that in `upsample`."""
        engine, _, config = algorithm.partition(":")
        if engine in ("auto", "upsample") and self.out.view.numel():
            engine, config = self._chosen(algorithm)
        if engine == "upsample" and config:
            fields = dict(field.split("=") for field in config.split(","))
            return native.algorithms(self.device)[int(fields["engine"])]
        return engine

    def _chosen(self, algorithm):
        if self.case.via == "plan":
            (pair,) = native.explain(self.device, self.request(algorithm), only_chosen=True)
            return pair
        call = self.call(algorithm)
        explanation = faltung.explain(call.func, *call.args, **call.keywords)
        return explanation.algorithm, explanation.config

    def runs(self, algorithm):
        """Gives a name and the result for each run."""
        return (self._plan_runs if self.case.via == "plan" else self._python_runs)(algorithm)

    def complaint(self, algorithm):
        """Runs the case at least twice, and says what is wrong, if anything."""
        engine = algorithm.partition(":")[0]
        local = not self.case.fast_transforms if engine == "auto" else engine not in NONLOCAL

        def judge(got):
            transforms = self.device == "cpu" and self.summing_engine(algorithm) == TRANSFORMING
            return self.oracle.complaint(got, local, transforms)

        first = None
        for name, got in self.runs(algorithm):
            if first is None:
                first, first_moments = got, self._moments()
                if complaint := judge(got) or self.moments_complaint(got):
                    return complaint
            elif not torch.equal(got.view(torch.int64), first.view(torch.int64)):
                complaint = judge(got) or "within bounds"
                return f"{name} gives other bits: {complaint}"
            elif not torch.equal(self._moments(), first_moments):
                return f"{name} gives other bits of the moments"
            if changed := self.changed(self.inputs):
                return f"changed the memory of {changed}"
            if not all(self.tensors[role].surroundings_intact() for role in self.results):
                return "wrote outside the result"
        return self._leak(self.runs(algorithm), first) if local and self.calm is not None else None

    def _moments(self):
        return self.tensors["moments"].block.clone() if self.case.moments else torch.empty(0)

    def moments_complaint(self, result):
        placed = self.tensors.get("moments")
        return placed and complaint_about_moments(result, placed.read(), placed.view.dtype)

    def _leak(self, runs, disturbed):
        """Without the disturbance, the results outside its windows must have the same bits."""
        role = source_role(self.case)
        original, self.originals[role] = self.originals[role], self.calm
        try:
            with contextlib.closing(runs):
                _, calm = next(runs)
        finally:
            self.originals[role] = original
            self.restore()
        leaked = self.untouched & (calm.view(torch.int64) != disturbed.view(torch.int64))
        return (
            f"felt beyond its windows: {locate(leaked, disturbed, calm)}" if leaked.any() else None
        )

    def changed(self, roles):
        return [r for r in roles if not self.tensors[r].holds(self.originals[r])]

    def restore(self):
        for role, placed in self.tensors.items():
            placed.block.copy_(self.originals[role])

    def _python_runs(self, algorithm):
        for name in ("the first run", "a second run"):
            self.restore()
            result = self.call(algorithm)()
            wait(self.device)
            assert result.dtype == self.out.view.dtype, f"the result is {result.dtype}"
            if self.allocates:
                yield name, self._with_batch(result).double().clone()
            else:
                yield name, self.out.read()

    def _confined(self, read, written):
        """On the simulator, any access outside the spans of these blocks is a fault."""
        if self.device != "sim":
            return contextlib.nullcontext()
        return simulator.allowing([block.span for block in read], [block.span for block in written])

    def _plan_runs(self, algorithm):
        self.restore()
        with native.Plan(self.device, self.request(algorithm)) as plan:
            limit = self.case.workspace_limit
            assert limit is None or plan.workspace <= limit, f"needs {plan.workspace} bytes"
            if algorithm != "auto" and self.out.view.numel():
                assert plan.algorithm == algorithm.split(":")[0], f"ran {plan.algorithm}"
            workspace = Scratch(plan.workspace, self.device)
            buffers = native.buffers(self.tensors, workspace)
            inputs = {role: self.tensors[role] for role in self.inputs}
            results = [self.tensors[role] for role in self.results]

            def run():
                self.restore()
                with self._confined(inputs.values(), [*results, workspace]):
                    plan.run(buffers)
                wait(self.device)
                assert workspace.surroundings_intact(), "wrote outside the workspace"
                return self.out.read()

            yield "the first run", run()
            yield "a run with a used workspace", run()
            if plan.packed_size:
                packed = Scratch(plan.packed_size, self.device)
                with self._confined([inputs["w"]], [packed]):
                    plan.pack_weights(buffers.weight, packed.pointer)
                inputs["w"] = packed
                buffers.weight, buffers.packed_weight = None, packed.pointer
                workspace.block.fill_(POISON)
                yield "a run with weights packed ahead", run()
                assert packed.surroundings_intact(), "wrote outside the packed weights"
