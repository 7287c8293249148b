"""The range of values that a config field accepts, written into its type."""

from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class Within:
    """Inclusive bounds on a number, or on each number of a tuple."""

    low: float
    high: float


ORDERED = "the lower end first"
Span = Annotated[tuple[float, float], ORDERED]
"""The lowest and the highest value of a uniform distribution."""

Fraction = Annotated[float, Within(0, 1)]
Weight = Annotated[float, Within(0, 1000)]
Steps = Annotated[int, Within(0, 10**12)]
