"""A sample of the norms' conformance suite."""

import pytest

from ..conformance.norms.families import cases
from ..conformance.norms.harness import check

pytestmark = pytest.mark.simulated


@pytest.mark.parametrize("compute", ["norm_forward", "norm_backward"])
def test_norms(gpu, compute):
    kinds = {"kind": ["group", "batch", "layer"], "x": ["last", "first", "last"]}
    sizes = {"n": [2], "channels": [24], "groups": [4], "size": [(12, 20)]}
    check(cases(3, compute, compute=[compute], **sizes, **kinds), "sim")
