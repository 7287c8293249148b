"""The 15 servos in the order of the bus and of robotd's messages: 14 joints and the mouth."""

import math

import numpy as np

from waddler.board.arrays import Array, zero_non_finite
from waddler.board.joints import HEAD, JOINT_NAMES

MOUTH = HEAD.stop
WIRE_NAMES = (*JOINT_NAMES[:MOUTH], "mouth", *JOINT_NAMES[MOUTH:])
SERVO_IDS = (*range(20, 25), *range(30, 35), *range(10, 15))
SERVOS = len(WIRE_NAMES)
MOUTH_CLOSED, MOUTH_OPEN = math.radians(-5), math.radians(30)
"""The mouth's range in rad. Its HOME is 0."""

_JOINT_INDICES = np.delete(np.arange(SERVOS), MOUTH)


def from_wire(values: Array) -> Array:
    """The 14 joints among 15 wire values, on the last axis."""
    return np.asarray(values).take(_JOINT_INDICES, axis=-1)


def to_wire(joints: Array, mouth: Array | float) -> Array:
    """15 wire values from 14 joints, on the last axis, and the mouth."""
    joints = np.asarray(joints)
    wire = np.empty((*joints.shape[:-1], SERVOS))
    wire[..., :MOUTH] = joints[..., :MOUTH]
    wire[..., MOUTH] = mouth
    wire[..., MOUTH + 1 :] = joints[..., MOUTH:]
    return wire


def mouth_angle(opening: Array | float) -> Array:
    """The mouth's target in rad, for an `opening` from 0 to 1. A non-finite `opening` closes it."""
    fraction = np.clip(zero_non_finite(np.asarray(opening, float)), 0.0, 1.0)
    return MOUTH_CLOSED + (MOUTH_OPEN - MOUTH_CLOSED) * fraction
