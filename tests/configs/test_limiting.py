import numpy as np
import pytest

from waddler.configs import CommandLimits
from waddler.configs.limiting import Limiter


@pytest.mark.parametrize(
    ("requested", "expected", "moving"),
    [
        ((0.2, 0.1, 0.3), (0.2, 0.1, 0.3), True),
        ((9, 0, 0), (0.4, 0, 0), True),
        ((-9, 0, 0), (-0.26, 0, 0), True),
        ((9, -9, 9), (0.4 / 4.2**0.5, -0.2 / 4.2**0.5, 1 / 4.2**0.5), True),
        ((0.4, 0, 0, 9, 9, -9, 9), (0.4 / 2**0.5, 0, 0, 0.3, 0.3, -0.9, 0.25), True),
        ((0.2, 0, 0, 9, 9, -9, 9), (0.2, 0, 0, 0.3, 0.3, -0.9, 0.25), True),
        ((0.01, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1), (0.01,), False),
    ],
)
def test_commands_are_brought_into_the_trained_range(requested, expected, moving):
    requested, expected = (
        np.pad(np.array(row, float), (0, 13 - len(row)))[None] for row in (requested, expected)
    )
    command, is_moving = Limiter(CommandLimits(forward=0.4), requested)(requested)
    assert (command, bool(is_moving[0, 0])) == (pytest.approx(expected), moving)
