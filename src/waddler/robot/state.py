"""robotd's state frames, validated and typed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from waddler.board.arrays import Array
from waddler.board.joints import LEGS
from waddler.board.reading import get_nested, is_number
from waddler.board.wire import SERVOS, from_wire
from waddler.robot.links.json_lines import Json, ProtocolError, parse_vector, sanitize_text

CROUCH = "crouch"
"""The only label that robotd lacks: the safety supervisor has lowered the robot to the floor."""
IDLE_LABELS = ("held", "homing", "rest", "limp_fall", "limp_pose", CROUCH)
"""Labels under which no policy is driving."""
GAIT_LABELS = ("walk", "stand")
STILL_SPEED = 0.15
"""The result of `compute_leg_speed`, rad/s, below which the robot is stationary."""
_UPRIGHT_LABELS = (*GAIT_LABELS, "sit", "rise", *IDLE_LABELS)
_FALLEN_GRAVITY_Z = -math.cos(math.radians(45))


@dataclass(frozen=True)
class State:
    """One tick. Joint arrays have 15 values in wire order."""

    time: float
    """Seconds on the robot's clock."""
    label: str
    """The network or the stage that set the targets."""
    requested: Array
    """The twist that the client sent."""
    applied: Array
    """The twist after smoothing and limits."""
    deadman: bool
    joints: Array
    targets: Array
    gravity: Array
    gyro: Array | None
    position: Array | None
    """x and y from odometry, m."""
    fallen: bool
    picked_up: bool
    frame: Json
    """The frame as received."""

    @property
    def driving(self) -> bool:
        return self.label not in IDLE_LABELS

    @property
    def standing(self) -> bool:
        """The gait is balancing the robot under a zero twist."""
        return self.label in GAIT_LABELS and abs(self.applied).max() <= 0.01

    @property
    def down(self) -> bool:
        """Fallen, in limp-fall, or tilted past 45°. A skill, such as a roll, may have any tilt."""
        tilted = self.fallen or self.gravity[2] > _FALLEN_GRAVITY_Z
        return self.label in ("limp_fall", "limp_pose") or (tilted and self.label in _UPRIGHT_LABELS)


def get_number(document: Json, dotted_key: str) -> float | None:
    """The finite number at `dotted_key`, or None."""
    return value if is_number(value := get_nested(document, dotted_key)) else None


def parse_state(frame: Any) -> State:
    def get_vector(dotted_key: str, length: int) -> Array:
        return parse_vector(get_nested(frame, dotted_key), length, f"in a state frame, {dotted_key}")

    if (time := get_number(frame, "t")) is None or not isinstance(frame.get("policy"), str):
        raise ProtocolError("a state frame lacks `t` or `policy`")
    limits = get_nested(frame, "move.limited_by")
    return State(
        time=time,
        label=sanitize_text(frame["policy"]),
        requested=get_vector("move.requested", 3),
        applied=get_vector("move.applied", 3),
        deadman=isinstance(limits, list) and "deadman" in limits,
        joints=get_vector("joints", SERVOS),
        targets=get_vector("targets", SERVOS),
        gravity=get_vector("safety.gravity", 3),
        gyro=get_vector("imu.gyro", 3) if frame.get("imu") else None,
        position=get_vector("odom.position", 3)[:2] if frame.get("odom") else None,
        fallen=bool(get_nested(frame, "safety.fallen")),
        picked_up=bool(get_nested(frame, "safety.picked_up")),
        frame=frame,
    )


def compute_leg_speed(states: Sequence[State]) -> float:
    """The legs' RMS joint speed, rad/s. Computed from positions, which every API version sends."""
    deltas = np.diff(from_wire([state.joints for state in states])[:, LEGS], axis=0)
    intervals = np.maximum(np.diff([state.time for state in states]), 0.01)
    return float(np.sqrt(np.mean((deltas / intervals[:, None]) ** 2))) if len(deltas) else 0.0
