"""A candidate beside the policy that it replaces, on the same robots and with the same neighbors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from waddler.board.robotd import RobotdConfig
from waddler.envs.tasks.specs.capabilities import Capability, list_capabilities
from waddler.envs.tasks.specs.safety import get_max_skill_fall_rate, starts_seated
from waddler.evaluate.deployment import Deployment, limit_skill_durations
from waddler.evaluate.runner import run_trials
from waddler.evaluate.verdict import Evaluation

GAIT_SLOTS = ("walk", "stand")


@dataclass(frozen=True)
class ComparisonRow:
    name: str
    """What a loss in this row loses."""
    label: str
    current: float | None
    """None if there is no current policy, or if it has no value."""
    candidate: float | None
    is_loss: bool
    is_caution: bool = False
    """An installed skill often ends in a fall with the candidate, whatever it did before."""

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "label": self.label,
            "current": self.current,
            "candidate": self.candidate,
            "is_loss": self.is_loss,
        }


def compare_deployments(
    candidate: Deployment, evaluation: Evaluation, current: Deployment | None
) -> list[ComparisonRow]:
    """`evaluation` is the candidate's. Without `current`, only the installed skills' hand-backs are run."""
    if candidate.slot in GAIT_SLOTS:
        return _compare_gaits(candidate, current)
    if current is None:
        return []
    baseline = {row.name: row for row in current.evaluate(repeats=1, thorough=False).rows}
    return [
        ComparisonRow(row.name, row.label, other.value, row.value, is_loss=other.passed and not row.passed)
        for row in evaluation.rows
        if row.limit and (other := baseline.get(row.name)) and other.label == row.label
    ]


def _list_installed_skills(deployment: Deployment, board: RobotdConfig) -> list[str]:
    """The neighbors that hand back to the gait. The board refuses to sit on skates."""
    excluded = (*GAIT_SLOTS, "sitstand") if board.policy.on_skates else GAIT_SLOTS
    return [
        slot
        for slot in board.slots
        if slot in deployment.bench.others and slot not in excluded and not starts_seated(board, slot)
    ]


def _compare_gaits(candidate: Deployment, current: Deployment | None) -> list[ComparisonRow]:
    board = limit_skill_durations(candidate.bench.board)
    capabilities = list_capabilities(candidate.slot, board, _list_installed_skills(candidate, board))
    if current is None:
        capabilities = [capability for capability in capabilities if capability.skill]
    if not capabilities:
        return []
    candidate_values = _measure_capabilities(candidate, board, capabilities)
    current_values: Sequence[float | None] = [None] * len(capabilities)
    if current is not None:
        is_same_file = current.model.sha256 == candidate.model.sha256
        current_values = (
            candidate_values if is_same_file else _measure_capabilities(current, board, capabilities)
        )
    return [
        ComparisonRow(
            capability.name,
            capability.label,
            before,
            after,
            is_loss=before is not None and before - after > capability.tolerance,
            is_caution=capability.skill is not None and 1 - after > get_max_skill_fall_rate(capability.skill),
        )
        for capability, before, after in zip(capabilities, current_values, candidate_values, strict=True)
    ]


def _measure_capabilities(
    deployment: Deployment, board: RobotdConfig, capabilities: Sequence[Capability]
) -> list[float]:
    trials = [trial for capability in capabilities for trial in capability.trials]
    recording = run_trials(deployment.model, trials, replace(deployment.bench, board=board), seed=0)
    owners = np.repeat(np.arange(len(capabilities)), [len(capability.trials) for capability in capabilities])
    return [each.compute(recording.where(owners == index)) for index, each in enumerate(capabilities)]
