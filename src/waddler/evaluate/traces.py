"""The subset of a recording that the report's charts need, so that no trial has to run again."""

from dataclasses import dataclass

import numpy as np

from waddler.board.observation import TWIST
from waddler.board.settings import CONTROL_HZ
from waddler.configs import NOMINAL
from waddler.envs import metrics
from waddler.envs.trial import Recording
from waddler.sim.model_indices import BASE_POSITION

MAX_EXAMPLES = 12
TRACKING_GROUP = "track"


@dataclass(frozen=True)
class Example:
    """One trial, with a row for each tick until it ended or the robot fell."""

    group: str
    twist: tuple[float, ...] | None
    """The command, if this is a tracking trial."""
    duration_s: float
    """The trial's scheduled length."""
    fell: bool
    commanded_twist: np.ndarray
    """For the whole scheduled length, even after a fall."""
    position: np.ndarray
    """The trunk's x, y and z."""
    foot_contacts: np.ndarray
    """Whether the left and the right foot touch the floor."""


@dataclass(frozen=True)
class Traces:
    commanded: np.ndarray
    """The twist of each tracking trial. A task may have none."""
    achieved: np.ndarray
    """The mean twist of each, or NaN after a fall."""
    nominal: np.ndarray
    """Which of them ran on the nominal robot."""
    examples: tuple[Example, ...]
    rms_torques: np.ndarray
    """For each joint, in its worst trial."""
    peak_torques: np.ndarray


def extract_traces(recording: Recording) -> Traces:
    torques = compute_joint_torques(recording)
    is_tracking = np.array(
        [trial.group == TRACKING_GROUP and trial.seconds >= metrics.END for trial in recording.trials]
    )
    if is_tracking.any():
        recording = recording.where(is_tracking)
    nominal = np.array([trial.variation == NOMINAL for trial in recording.trials])
    if not is_tracking.any():
        # The nominal robot sorts last, so it is the one that each group keeps.
        by_group = {recording.trials[index].group: index for index in np.argsort(nominal, kind="stable")}
        indices = list(by_group.values())[:MAX_EXAMPLES]
        examples = tuple(_extract_example(recording, index, None) for index in indices)
        return Traces(np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(0, bool), examples, *torques)

    commanded = metrics.get_commanded_twist(recording).astype(float)
    achieved = np.where(recording.fell[:, None], np.nan, metrics.compute_mean_twist(recording))
    examples = tuple(
        _extract_example(recording, index, tuple(commanded[index].round(3).tolist()))
        for index in _select_examples(commanded, np.flatnonzero(nominal | ~nominal.any()))
    )
    return Traces(commanded, achieved, nominal, examples, *torques)


def compute_joint_torques(recording: Recording) -> tuple[np.ndarray, np.ndarray]:
    """Return each joint's RMS torque and peak torque in its worst trial, in N·m."""
    torques = np.abs(recording.torques, where=recording.live[..., None], out=np.zeros_like(recording.torques))
    mean_squares = np.einsum("ntj,ntj->nj", torques, torques) / np.maximum(recording.live.sum(1), 1)[:, None]
    return np.sqrt(mean_squares.max(0)), torques.max((0, 1))


def _select_examples(commanded: np.ndarray, candidates: np.ndarray) -> list[int]:
    """The trials at both ends of each axis, the slowest forward one, then those that mix the axes."""
    twists = commanded[candidates]
    extremes = [index for axis in twists.T for index in (axis.argmax(), axis.argmin()) if axis[index]]
    slowest = np.where(twists[:, 0] > 0, np.abs(twists).sum(1), np.inf).argmin()
    mixed = np.flatnonzero(np.count_nonzero(twists, axis=1) > 1)
    return candidates[list(dict.fromkeys([*extremes, slowest, *mixed]))][:MAX_EXAMPLES].tolist()


def _extract_example(recording: Recording, index: int, twist: tuple[float, ...] | None) -> Example:
    trial = recording.trials[index]
    live = recording.live[index]
    return Example(
        group=trial.group,
        twist=twist,
        duration_s=trial.seconds,
        fell=bool(recording.fell[index]),
        commanded_twist=recording.stick[index, : round(trial.seconds * CONTROL_HZ), TWIST].copy(),
        position=recording.qpos[index, live, BASE_POSITION],
        foot_contacts=recording.foot_forces[index, live] > 0,
    )
