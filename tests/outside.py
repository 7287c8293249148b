"""Real files from other projects. They cannot be shipped, so tests that need them skip without them."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


def shared(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is not at hand")
    return path


def outside(name):
    return shared(f"outside/{name}")
