"""Estimates of a robot's IMU mounting error and servo delay from its state frames."""

import math

import mujoco
import numpy as np

from waddler.board.arrays import Array
from waddler.board.joints import LEGS
from waddler.board.settings import TICK
from waddler.board.wire import from_wire
from waddler.robot.state import GAIT_LABELS, STILL_SPEED, State, compute_leg_speed
from waddler.sim.model_indices import RobotModel

REST_WINDOW_FRAMES = 10
MAX_REST_FRAMES = 3000
MIN_MOVING_FRAMES = 75
_DELAY_CANDIDATES = np.arange(0.0, 6.0, 0.05)
"""In ticks."""
_HISTORY_FRAMES = 7
"""A frame is used only if this many before it arrived on time, which covers the largest candidate."""


def compute_pitch_and_roll(gravity: Array) -> Array:
    """In degrees, from gravity in the trunk's frame, whose components are on the first axis."""
    return np.degrees([np.arctan2(gravity[0], -gravity[2]), np.arctan2(-gravity[1], -gravity[2])])


def estimate_imu_tilt(states: list[State], model: RobotModel) -> tuple[float | None, float | None]:
    """The IMU's pitch and roll minus those that the joint angles imply, in degrees.

    It uses the frames in which the legs are at rest, under any command, since only then the soles lie flat.
    A skate can lean about its line of wheels, so on skates the roll is unknown.
    """
    ends = range(len(states), REST_WINDOW_FRAMES - 1, -REST_WINDOW_FRAMES)
    windows = [states[end - REST_WINDOW_FRAMES : end] for end in ends]
    resting = [state for window in windows if _is_at_rest(window) for state in window][:MAX_REST_FRAMES]
    if not resting:
        return None, None
    mj, data = model.mj, mujoco.MjData(model.mj)
    data.qpos = model.home
    mujoco.mj_kinematics(mj, data)
    gravity_in_feet = -data.xmat[model.feet].reshape(2, 3, 3)[:, 2].copy()
    implied_gravity = []
    for state in resting:
        data.qpos[mj.jnt_qposadr[model.servos]] = from_wire(state.joints)
        mujoco.mj_kinematics(mj, data)
        implied_gravity.append(
            np.einsum("fij,fj->i", data.xmat[model.feet].reshape(2, 3, 3), gravity_in_feet)
        )
    measured = compute_pitch_and_roll(np.mean([state.gravity for state in resting], axis=0))
    implied = compute_pitch_and_roll(np.mean(implied_gravity, axis=0))
    pitch, roll = (measured - implied).clip(-45, 45).round(1).tolist()
    return pitch, None if len(model.wheel_dofs) else roll


def _is_at_rest(window: list[State]) -> bool:
    is_balancing = all(state.label in GAIT_LABELS and not (state.down or state.picked_up) for state in window)
    return is_balancing and compute_leg_speed(window) < STILL_SPEED


def estimate_delay(states: list[State]) -> float:
    """The delay of the targets, in seconds, that best predicts the legs' motion. NaN if they barely move."""
    joints = from_wire([state.joints for state in states])[:, LEGS]
    targets = from_wire([state.targets for state in states])[:, LEGS]
    deltas = np.diff(joints, axis=0)
    on_time = np.abs(np.diff([state.time for state in states]) - TICK) < TICK / 2
    frames = np.array(
        [
            index
            for index in range(_HISTORY_FRAMES, len(deltas))
            if on_time[index - _HISTORY_FRAMES : index + 1].all() and states[index].applied.any()
        ],
        int,
    )
    if len(frames) < MIN_MOVING_FRAMES or np.abs(deltas[frames]).mean() < 0.1 * TICK:
        return math.nan

    def compute_residual(delay: float) -> float:
        """Of a linear regression of each joint's motion on its tracking error and its previous motion."""
        delayed = np.column_stack([np.interp(frames - delay, range(len(states)), x) for x in targets.T])
        terms = (deltas[frames], delayed - joints[frames], deltas[frames - 1])
        response, *predictors = ((term - term.mean(axis=0)).ravel() for term in terms)
        design = np.column_stack(predictors)
        return float(np.sum((response - design @ np.linalg.lstsq(design, response)[0]) ** 2))

    return float(min(_DELAY_CANDIDATES, key=compute_residual) * TICK)
