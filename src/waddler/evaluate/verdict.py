"""The results of an evaluation, the verdict that follows from them, and their JSON schema."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from waddler.board.joints import JOINT_NAMES
from waddler.board.observation import COMMANDS
from waddler.board.settings import TICK
from waddler.envs.trial import Measure, Recording, Trial
from waddler.evaluate.traces import Traces

SECTIONS = {"safe": "Safe", "caution": "Cautions", "good": "Good", "report": "Reported only"}
"""The heading of each category of rows, in display order."""


@dataclass(frozen=True)
class WorstTrial:
    """The trial that contributes most to a missed row."""

    group: str
    index: int
    """Among the trials of its group."""
    description: str
    robot: str
    joint: str | None = None
    """None for a row that is not about a joint."""
    time: float | None = None
    """Seconds until the fall, if it fell."""

    def __str__(self) -> str:
        joint = f", joint {self.joint}" if self.joint else ""
        fall = "" if self.time is None else f", fell at {self.time:.1f} s"
        return f"{self.group} trial {self.index} ({self.description}) on {self.robot}{joint}{fall}"

    def as_json(self) -> dict[str, Any]:
        return {
            "group": self.group,
            "index": self.index,
            "description": self.description,
            "robot": self.robot,
            "joint": self.joint,
            "time": self.time,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "WorstTrial":
        return cls(*(document[key] for key in ("group", "index", "description", "robot", "joint", "time")))


@dataclass(frozen=True)
class Row:
    """The result of one metric."""

    name: str
    label: str
    verdict: str
    """Its category: a key of `SECTIONS`."""
    value: float | None
    """None if every trial that it needs ended in a fall."""
    at_most: float | None
    at_least: float | None
    room: float = 0.0
    """The margin that ends training, on the scale of `excess`."""
    worst_trial: WorstTrial | None = None
    """None if the row passed."""

    @property
    def excess(self) -> float:
        """The violation of the limit, relative to the range that the limit allows. Negative if it passed."""
        if self.at_most is None and self.at_least is None:
            return -math.inf
        if self.value is None:
            return math.inf
        if self.at_least is not None:
            scale = min(self.at_least, 1 - self.at_least) if 0 < self.at_least < 1 else abs(self.at_least)
            return (self.at_least - self.value) / (scale or 1)
        if self.at_most:
            return (self.value - self.at_most) / abs(self.at_most)
        return self.value / 4 or -math.inf  # A count that must be 0: four events are a violation of 1.

    @property
    def passed(self) -> bool:
        return self.excess <= 1e-9

    @property
    def section(self) -> str:
        return SECTIONS[self.verdict]

    @property
    def shown(self) -> str:
        return "all fell" if self.value is None else f"{self.value:.3g}"

    @property
    def limit(self) -> str:
        if self.at_most is not None:
            return f"<= {self.at_most:g}"
        return "" if self.at_least is None else f">= {self.at_least:g}"

    def describe(self) -> str:
        """One line with the value, the limit and the worst trial."""
        trial = f", worst in {self.worst_trial}" if self.worst_trial else ""
        return f"{self.label}: {self.shown} (limit {self.limit}){trial}"

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "label": self.label,
            "verdict": self.verdict,
            "value": self.value,
            "at_most": self.at_most,
            "at_least": self.at_least,
            "room": self.room,
            "passed": self.passed,
            "worst_trial": self.worst_trial and self.worst_trial.as_json(),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Row":
        worst_trial = document.get("worst_trial")
        return cls(
            name=document["name"],
            label=document["label"],
            verdict=document["verdict"],
            value=document["value"],
            at_most=document["at_most"],
            at_least=document["at_least"],
            room=document.get("room", 0.0),
            worst_trial=WorstTrial.from_json(worst_trial) if worst_trial else None,
        )


@dataclass(frozen=True)
class Tracking:
    """One commanded twist and the mean achieved one, which is None after a fall."""

    commanded: list[float]
    achieved: list[float] | None


@dataclass(frozen=True)
class Evaluation:
    task: str
    """Empty if only the slot's safety trials ran."""
    trials: int
    rows: tuple[Row, ...]
    tracking: tuple[Tracking, ...]
    """On the nominal robot."""
    notes: tuple[str, ...] = ()
    """Where the trials differ from what the file or the settings ask for."""
    sha256: str = ""
    """Of the file."""
    traces: Traces | None = field(default=None, compare=False, repr=False)
    """The data of the report's charts."""
    slot: str = ""
    robot: str = ""
    """A description of the robot that the trials ran on."""
    worst_recordings: Mapping[str, Recording] = field(default_factory=dict, compare=False, repr=False)
    """By the name of each missed row, the recording of its `worst_trial`. Not part of the JSON."""

    @property
    def safe(self) -> bool:
        return all(row.passed for row in self.rows if row.verdict == "safe")

    @property
    def meets_spec(self) -> bool:
        return not self.missed

    @property
    def passes_with_margin(self) -> bool:
        """Every row passed with the margin that ends training."""
        return all(row.excess + row.room <= 1e-9 for row in self.rows)

    @property
    def missed(self) -> list[Row]:
        return [row for row in self.rows if not row.passed]

    @property
    def cautions(self) -> list[Row]:
        return [row for row in self.missed if row.verdict == "caution"]

    @property
    def shortfall(self) -> float:
        """The total violation: 0 when the spec is met. Safe rows and cautions have twice the weight."""
        return sum(
            math.log1p(min(row.excess, 100)) * (1 if row.verdict == "good" else 2) for row in self.missed
        )

    @property
    def verdict(self) -> str:
        """The predicate of a sentence about the file, such as "is safe and meets the walk spec"."""
        missed = ", ".join(row.name for row in self.missed)
        if not self.task:
            return f"is {'safe' if self.safe else 'NOT SAFE'} as {self.slot}" + (
                f" (missed: {missed})" if missed else "; no task's spec was run"
            )
        if self.meets_spec:
            return f"is safe and meets the {self.task} spec"
        safety = "is safe, but" if self.safe else "is NOT SAFE, and"
        return f"{safety} does not meet the {self.task} spec (missed: {missed})"

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    def as_json(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "slot": self.slot,
            "robot": self.robot,
            "sha256": self.sha256,
            "safe": self.safe,
            "meets_spec": self.meets_spec,
            "trials": self.trials,
            "rows": [row.as_json() for row in self.rows],
            "tracking": [{"commanded": each.commanded, "achieved": each.achieved} for each in self.tracking],
            "notes": list(self.notes),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Evaluation":
        """The inverse of `as_json`. It also reads what checkpoints of formats 1 and 2 hold."""
        return cls(
            task=document["task"],
            trials=document["trials"],
            rows=tuple(Row.from_json(row) for row in document["rows"]),
            tracking=tuple(Tracking(t["commanded"], t["achieved"]) for t in document.get("tracking", ())),
            notes=tuple(document.get("notes", ())),
            sha256=document.get("sha256", ""),
            slot=document.get("slot", ""),
            robot=document.get("robot", ""),
        )


def score(recording: Recording, metrics: Iterable[Measure]) -> tuple[Row, ...]:
    """Compute each metric from the trials of its groups."""
    rows = []
    subsets: dict[tuple, Recording] = {}
    for metric in metrics:
        key = (metric.groups, metric.skips_fallen)
        if key not in subsets:
            subsets[key] = recording.where(_select_trials(recording, metric))
        value = float(metric.compute(subsets[key])) if len(subsets[key].trials) else None
        rows.append(_make_row(metric, value))
    return tuple(rows)


def _select_trials(recording: Recording, metric: Measure) -> np.ndarray:
    in_groups = np.isin([trial.group for trial in recording.trials], metric.groups)
    return in_groups & ~recording.fell if metric.skips_fallen else in_groups


def _make_row(metric: Measure, value: float | None) -> Row:
    value = None if value is None or math.isnan(value) else value
    return Row(metric.name, metric.label, metric.verdict, value, metric.at_most, metric.at_least, metric.room)


def find_worst_trial(recording: Recording, metric: Measure) -> tuple[WorstTrial, Recording] | None:
    """The trial on which `metric`, computed for it alone, is worst, and that trial's recording."""

    def compute_violation(index: int) -> float:
        try:
            row = _make_row(metric, float(metric.compute(recording.where([index]))))
        except (ValueError, IndexError, ZeroDivisionError):  # A user's metric may need several trials.
            return -math.inf
        return -math.inf if row.value is None else row.excess

    groups = np.array([trial.group for trial in recording.trials])
    indices = np.flatnonzero(_select_trials(recording, metric)).tolist()
    fallen = np.flatnonzero(np.isin(groups, metric.groups) & recording.fell).tolist()
    if not indices and not fallen:
        return None
    index = max(indices, key=compute_violation) if indices else fallen[0]
    worst = recording.where([index])
    joint = (
        JOINT_NAMES[int(metric.compute_per_joint(worst)[0].argmax())] if metric.compute_per_joint else None
    )
    worst_trial = WorstTrial(
        group=str(groups[index]),
        index=int((groups[:index] == groups[index]).sum()),
        description=describe_trial(worst.trials[0]),
        robot=worst.robots[0],
        joint=joint if indices else None,
        time=round(float(worst.live.sum() * TICK), 2) if worst.fell[0] else None,
    )
    return worst_trial, worst


_COMMAND_NAMES = (
    *("vx", "vy", "turn", "neck pitch", "head pitch", "head yaw", "head roll"),
    *("body x", "body y", "body height", "body roll", "body pitch", "body yaw"),
)
assert len(_COMMAND_NAMES) == COMMANDS


def describe_trial(trial: Trial) -> str:
    """The first command and the other inputs that distinguish a trial within its group."""
    parts = []
    if commands := [command for _, command in trial.script if any(command)]:
        values = zip(_COMMAND_NAMES, commands[0], strict=False)
        parts.append(" ".join(f"{name} {value:+.2f}" for name, value in values if value))
    if len(commands) > 1:
        parts.append(f"then {len(commands) - 1} other commands")
    if trial.push:
        parts.append("push of {1:+.2f}, {2:+.2f} m/s at {0:.1f} s".format(*trial.push))
    if trial.variation.imu_pitch[0]:
        parts.append(f"IMU pitch {trial.variation.imu_pitch[0]:+g}°")
    if trial.lying:
        parts.append("starts lying")
    parts += [f"{name} at {time:g} s" for time, name in trial.requests]
    return ", ".join(parts) or "zero command"
