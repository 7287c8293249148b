"""Clocks and latency statistics."""

import math
import time
from typing import Protocol

import numpy as np

WINDOW = 2**16


class Clock(Protocol):
    """The `time` module is one. Tests pass their own."""

    def perf_counter(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


REAL_CLOCK: Clock = time


class Latencies:
    """Durations in constant memory. Percentiles cover the last `window` of them, and the maximum all."""

    def __init__(self, window: int = WINDOW) -> None:
        self._seconds = np.full(window, np.nan)
        self._max_seconds = 0.0
        self.count = 0

    def add(self, seconds: float) -> None:
        self._seconds[self.count % len(self._seconds)] = seconds
        self._max_seconds = max(self._max_seconds, seconds)
        self.count += 1

    def summarize(self) -> dict[str, float] | None:
        """Milliseconds, by the board's rule for a percentile. None if nothing was timed."""
        if not self.count:
            return None
        ordered = np.sort(self._seconds[: self.count])
        seconds = {f"p{p}": ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 95, 99)}
        return {
            name: round(1000 * float(value), 6)
            for name, value in (seconds | {"max": self._max_seconds}).items()
        }
