"""A program written against a release keeps working: no line of promised.txt may ever go."""

import re
from pathlib import Path

import pytest

from ..conformance import native
from . import listing

PROMISED = Path(__file__).with_name("promised.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def present():
    pytest.importorskip("faltung.jax")
    return listing.everything()


def test_nothing_that_was_promised_has_changed(present):
    assert [line for line in PROMISED if line not in present] == []


def test_nothing_is_exported_by_accident(present):
    """A new name is for ever. If that is meant, add its lines."""
    assert [line for line in present if line not in PROMISED] == []


def test_the_library_has_every_promised_function():
    declarations = [line for line in PROMISED if not line.startswith(("typedef", "struct"))]
    names = [name for line in declarations for name in re.findall(r"(fal_\w+)\(", line)]
    assert len(names) > 40
    assert [name for name in names if not hasattr(native.library, name)] == []
