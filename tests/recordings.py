"""Hand-built recordings of a robot that tracks its commands exactly, for tests to corrupt."""

import numpy as np

from waddler.board.joints import HOME
from waddler.envs.trial import Recording
from waddler.sim.contact import ContactState


def at(start, end=None):
    return slice(None), slice(round(50 * start), end and round(50 * end))


def recording(trials):
    """It steps 2.5 times a second and 15 mm high while it has a twist. A lying one stays down and still."""
    count, ticks = len(trials), round(50 * max(trial.seconds for trial in trials))
    stick = np.zeros((count, ticks, 13))
    for row, trial in zip(stick, trials, strict=True):
        for time, command in trial.script:
            row[round(50 * time) :] = np.pad(command, (0, 13 - len(command)))
    phase = (np.arange(ticks)[:, None] + (0, 10)) % 20
    clearances = np.where(phase < 8, 0.015 * np.sin(np.pi * phase / 8), 0) * stick[..., :3].any(2)[..., None]
    angles = np.tile(HOME, (count, ticks, 1))
    angles[..., 5:9] += stick[..., 3:7]
    lying = np.array([[trial.lying is not None] * ticks for trial in trials])
    return Recording(
        trials=np.array(trials, object),
        robots=np.array(["a test robot"] * count, object),
        paused=np.zeros((count, ticks), bool),
        fell=np.zeros(count, bool),
        live=np.array([np.arange(ticks) < round(50 * trial.seconds) for trial in trials]),
        stick=stick,
        twist=stick[..., :3].copy(),
        height=np.where(lying, 0.04, 0.12),
        upright=np.where(lying, 0.0, 1.0),
        joint_angles=angles,
        joint_speeds=np.zeros((count, ticks, 14)),
        mouth_angle=np.zeros((count, ticks)),
        on_stop=np.zeros((count, ticks), bool),
        torques=np.full((count, ticks, 14), 0.1),
        actions=np.zeros((count, ticks, 14)),
        foot_forces=np.where(clearances > 0, 0.0, 4.0),
        foot_clearances=clearances,
        qpos=np.zeros((count, ticks, 21)),
        **{name: np.zeros((count, ticks)) for name in ContactState._fields if name != "ball"},
        ball=np.zeros((count, ticks, 6)),
    )
