"""A case's tensors on a device, and one checked run of an algorithm on them."""

import contextlib
import functools

import numpy as np
import torch

import faltung

from ... import simulator
from .. import native
from ..memory import Placed, Scratch
from ..oracle import locate
from ..trial import wait
from . import reference
from .case import GRADS
from .data import draw
from .native import buffers, request

# Less than this may be flushed to zero.
UNDERFLOW = 1e-37


class NormTrial:
    def __init__(self, case, device):
        self.case, self.device = case.but(via="plan") if device == "sim" else case, device
        self.tensors = {}
        roles = dict.fromkeys([*case.inputs, *case.results])
        for role in sorted(roles, key=lambda role: case.layout(role).startswith("on_")):
            layout, dtype = case.layout(role), getattr(torch, case.type_of(role))
            self.tensors[role] = self.tensors.get(layout.removeprefix("on_")) or Placed(
                case.shape(role), dtype, layout, device, f"{case.seed} {role}"
            )
        written = [self.tensors[role] for role in case.results]
        self.read_only = [role for role in case.inputs if self.tensors[role] not in written]

    def fill(self):
        """Draws the data, and works out what they must give."""
        rng, self.values = np.random.default_rng(self.case.seed), {}
        for role in self.case.inputs:
            placed = self.tensors[role]
            placed.write(torch.from_numpy(draw(self.case, role, rng, self.values.get("x"))))
            self.values[role] = placed.read().cpu().numpy().copy()
        self.originals = {role: placed.block.clone() for role, placed in self.tensors.items()}
        self.expected = reference.results(self.case, self.values)

    def request(self, algorithm, **changes):
        return request(self.case.but(**changes), self.tensors, algorithm)

    def call(self, algorithm):
        """The case as a call of the Python interface, not yet made."""
        case, arrays = self.case, {role: placed.view for role, placed in self.tensors.items()}
        options = {"algorithm": algorithm, "workspace_limit": case.workspace_limit}
        if case.compute == "moments":
            return functools.partial(faltung.moments, arrays["x"], out=arrays["moments"], **options)
        names = "groups", "epsilon", "frozen", "activation", "negative_slope"
        options |= {name: getattr(case, name) for name in names}
        options["kind"] = None if case.kind == "none" else case.kind
        y = arrays.pop("y")
        if case.compute == "norm_forward":
            return functools.partial(
                faltung.norm, **arrays, **options, momentum=case.momentum, out=y
            )
        out = faltung.NormGrads(*(arrays.pop(f"{role}_grad", None) for role in GRADS))
        return functools.partial(faltung.norm_grad, **arrays, **options, dy=y, out=out)

    def algorithms(self):
        """Every config that explain lists, best first, and the best for a workspace limit of 0."""
        listed = native.explain(self.device, self.request("auto"))
        frugal, *_ = native.explain(self.device, self.request("auto", workspace_limit=0))
        return [":".join(pair) for pair in dict.fromkeys([*listed, frugal])]

    def complaint(self, algorithm):
        """Runs the case twice, and says what is wrong, if anything."""
        first = None
        for got in self.runs(algorithm):
            first = first or got
            for role, values in got.items():
                if complaint := got is first and self.inaccuracy(role, values):
                    return f"{role}: {complaint}"
                if not torch.equal(values.view(torch.int64), first[role].view(torch.int64)):
                    return f"a second run gives other bits of {role}"
                if not self.tensors[role].surroundings_intact():
                    return f"wrote outside {role}"
            if changed := self.changed(self.read_only):
                return f"changed the memory of {changed}"
        return None

    def inaccuracy(self, role, got):
        """A result must be the rounding of something within the slack of the right value."""
        right, slack = (torch.from_numpy(part) for part in self.expected[role])
        dtype = getattr(torch, self.case.type_of(role))
        low, high = ((right + d * (slack + UNDERFLOW)).to(dtype).double() for d in (-1, 1))
        close = ((low <= got) & (got <= high)) | ~slack.isfinite()
        wrong = torch.where(right.isfinite(), ~close, got.isfinite())
        if not wrong.any():
            return None
        return f"{locate(wrong, got, right)} within {float(slack[wrong][0]):.2g}"

    def changed(self, roles):
        return [r for r in roles if not self.tensors[r].holds(self.originals[r])]

    def runs(self, algorithm):
        """The results of two runs. The second finds the first one's workspace."""
        with self._prepared(algorithm) as run:
            for _ in range(2):
                for role, placed in self.tensors.items():
                    placed.block.copy_(self.originals[role])
                run()
                wait(self.device)
                yield {role: self.tensors[role].read().cpu().clone() for role in self.case.results}

    @contextlib.contextmanager
    def _prepared(self, algorithm):
        if self.case.via == "python":
            yield self.call(algorithm)
            return
        with native.Plan(self.device, self.request(algorithm)) as plan:
            limit = self.case.workspace_limit
            assert limit is None or plan.workspace <= limit, f"needs {plan.workspace} bytes"
            workspace = Scratch(plan.workspace, self.device)

            def run():
                with self._confined(workspace):
                    plan.run(buffers(self.case, self.tensors, workspace))
                wait(self.device)
                assert workspace.surroundings_intact(), "wrote outside the workspace"

            yield run

    def _confined(self, workspace):
        """On the simulator, any access outside the spans of the tensors is a fault."""
        if self.device != "sim":
            return contextlib.nullcontext()
        read, written = (
            [self.tensors[role].span for role in roles]
            for roles in (self.read_only, self.case.results)
        )
        return simulator.allowing(read, [*written, workspace.span])
