"""A short run of the soak command."""

import pytest

from .soak import soak
from .trial import engines_of


@pytest.mark.real_device
def test_random_problems_and_configs(device):
    outcomes = list(soak(device, range(150 if device == "cpu" else 30), 0, engines_of(device)))
    assert len(outcomes) >= 25
    assert [complaint for _, complaint in outcomes if complaint] == []
