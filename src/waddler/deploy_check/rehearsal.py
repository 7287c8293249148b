"""The board's `policy-rehearsal`: its trace files, and its report on replaying one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from waddler.board.arrays import Array
from waddler.board.layout import LAYOUTS, LEGACY_LAYOUT, PolicyLayout
from waddler.board.reading import is_number, read_document
from waddler.board.settings import TICK
from waddler.deploy_check.contract import Model
from waddler.deploy_check.loop import Frame
from waddler.deploy_check.network import expand_observations, load
from waddler.deploy_check.timing import REAL_CLOCK, Clock, Latencies
from waddler.errors import UsageError
from waddler.files import write_atomically

WARM_UP_STEPS, DEFAULT_STEPS = 50, 1000
MAX_TRACE_MIB = 64
_WIDTHS = tuple(layout.num_observations for layout in LAYOUTS)


class Step(NamedTuple):
    obs: Array
    reset: bool = False
    """Zero the recurrent state before this step."""


Trace = Sequence[Step | None]
"""None stands for a level robot at rest that sees its previous action."""


def read_trace(path: str | Path) -> list[Step | None]:
    entries = read_document(Path(path), "a JSON trace", MAX_TRACE_MIB)
    form = '{"obs": [61 or 65 finite numbers], "reset": true or false}'
    if not isinstance(entries, list) or not entries:
        raise UsageError(f"{path} is not a trace, which is a non-empty array of {form}.")
    for index, entry in enumerate(entries):
        if entry is not None and (problem := _validate_entry(entry)):
            raise UsageError(f"{path}: entry {index} {problem}. Each entry is null or {form}.")
    return [
        entry and Step(np.array(entry["obs"], np.float32), entry.get("reset", False)) for entry in entries
    ]


def _validate_entry(entry: Any) -> str | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("obs"), list):
        return 'has no "obs" array'
    if len(entry["obs"]) not in _WIDTHS:
        return f"has {len(entry['obs'])} values"
    if not all(map(is_number, entry["obs"])):
        return "has a value that is not a finite number"
    return None if isinstance(entry.get("reset", False), bool) else 'has a "reset" that is not true or false'


def write_trace(path: str | Path, trace: Trace) -> None:
    entries = (step and {"obs": np.asarray(step.obs).tolist(), "reset": bool(step.reset)} for step in trace)
    write_atomically(Path(path), ("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n").encode())


class Recorder:
    """Pass it a loop's frames. Replaying `trace` then repeats a single network's actions exactly."""

    def __init__(self, layout: PolicyLayout = LEGACY_LAYOUT) -> None:
        self.trace: list[Step] = []
        self._layout = layout
        self._reset = True
        self._slot = 0

    def __call__(self, frame: Frame) -> None:
        request, slots = frame.request, frame.request.slots
        observations = expand_observations(request.observations, self._layout, request.mouth_observations)
        self._reset |= bool(request.reset[0])
        if slots[0] >= 0:
            if np.isfinite(observations).all():
                self.trace.append(Step(observations[0], self._reset or bool(slots[0] != self._slot)))
            self._reset, self._slot = frame.failed, slots[0]


def rehearse(
    policy: str | Path | Model, trace: Trace | None = None, clock: Clock = REAL_CLOCK
) -> dict[str, Any]:
    """Time one inference per step, and report as the board's tool does. Raises `InferenceFailed`."""
    network, trace = load(policy), trace or [None] * DEFAULT_STEPS
    layout = network.model.layout
    for index, step in enumerate(trace):
        if step and len(step.obs) != layout.num_observations:
            raise UsageError(
                f"entry {index} of the trace has {len(step.obs)} values, and {network.model.path} takes "
                f"{layout.num_observations}. Record a trace with this file, by --write-trace."
            )
    for _ in range(WARM_UP_STEPS):
        network.infer(np.zeros(layout.num_observations))
    network.reset()
    at_rest = np.zeros(layout.num_observations, np.float32)
    at_rest[layout.gravity] = 0, 0, -1
    latencies = Latencies(len(trace))
    actions = []
    late_count = 0
    for step in trace:
        if step and step.reset:
            network.reset()
        start = clock.perf_counter()
        action = network.infer(step.obs if step else at_rest)
        seconds = clock.perf_counter() - start
        latencies.add(seconds)
        late_count += seconds > TICK
        at_rest[layout.last_action] = action
        actions.append(action.tolist())
    return {
        "steps": len(trace),
        "latency_ms": latencies.summarize(),
        "over_20_ms": late_count,
        "actions": actions,
        "scope": "inference only, on the machine that ran it; no sensors, servos or physics",
    }
