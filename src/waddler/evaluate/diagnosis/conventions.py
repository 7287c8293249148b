"""Families of conventions that differ from the board's, each with the remapping that compensates for it."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from waddler.board.joints import HEAD, HOME, JOINT_NAMES, JOINTS, LEFT_LEG, LEGS, MIRROR_ORDER, RIGHT_LEG
from waddler.board.observation import (
    COMMAND,
    GRAVITY,
    GYRO,
    LAST_ACTION,
    OBSERVATIONS,
    POSITIONS,
    VELOCITIES,
)
from waddler.evaluate.wiring import IoRemapping

TWIST_INPUTS = slice(COMMAND.start, COMMAND.start + 3)
STANDARD_GRAVITY = 9.81
DEGREES_PER_RADIAN = math.degrees(1)

JointScope = Literal["all", "actions", "actions and last action", "sensors"]
"""Where a joint convention applies. `sensors` are the joint positions and velocities."""
JOINT_SCOPES: tuple[JointScope, ...] = get_args(JointScope)
_SCOPE_BLOCKS = {
    "all": (POSITIONS, VELOCITIES, LAST_ACTION),
    "actions": (),
    "actions and last action": (LAST_ACTION,),
    "sensors": (POSITIONS, VELOCITIES),
}
_SCOPE_SUFFIXES = {
    "all": "",
    "actions": " in its actions",
    "actions and last action": " in its actions and last-action inputs",
    "sensors": " in its joint positions and velocities",
}


@dataclass(frozen=True, eq=False)
class ConventionError:
    """A hypothesis about how a policy's conventions differ from the board's."""

    name: str
    message: str
    remedy: str
    remapping: IoRemapping
    penalty: float = 0.0
    """Subtracted from the plausibility score: larger for a rare convention or one with many parameters."""

    def combine(self, outer: "ConventionError") -> "ConventionError":
        """Return the hypothesis that both errors are present. It keeps this one's `name`."""
        return ConventionError(
            self.name,
            f"{self.message}; and {outer.message}",
            f"{self.remedy}\n{outer.remedy}",
            self.remapping.compose(outer.remapping),
            self.penalty + outer.penalty + 0.2,
        )


@functools.cache
def list_convention_errors() -> tuple[ConventionError, ...]:
    """Return every enumerable hypothesis. Arbitrary joint orders are inferred separately."""
    return (
        *_generate_joint_orders(),
        *_generate_joint_signs(),
        *_generate_imu_frames(),
        *_generate_command_frames(),
        *_generate_observation_orders(),
        *_generate_observation_scales(),
        *_generate_action_scales(),
        *_generate_offsets(),
    )


def make_joint_remapping(
    scope: JointScope, order: np.ndarray, scales: np.ndarray | float = 1.0
) -> IoRemapping:
    """Within `scope`, the policy's joint `k` is the board's joint `order[k]` times `scales[k]`."""
    remapping = IoRemapping()
    for block in _SCOPE_BLOCKS[scope]:
        remapping.order[block] = block.start + order
        remapping.scales[block] = scales
    if scope != "sensors":
        remapping.action_order[order] = np.arange(JOINTS)
        remapping.action_scales[order] = 1 / scales
    return remapping


def make_joint_order_error(scope: JointScope, order: np.ndarray, penalty: float) -> ConventionError:
    """Describe a policy whose joint `k` is the board's joint `order[k]`."""
    name, message = "joint_order", "it has another joint order"
    if tuple(order) == MIRROR_ORDER:
        name, message = "legs_swapped", "left and right legs are swapped"
    message += _SCOPE_SUFFIXES[scope]
    if name == "joint_order":
        message += ": " + ", ".join(JOINT_NAMES[index] for index in order)
    remedy = "The board's order is left leg, head, right leg. Reorder the joints in the graph, or retrain."
    return ConventionError(name, message, remedy, make_joint_remapping(scope, order), penalty)


def _generate_joint_orders() -> Iterator[ConventionError]:
    """Depth-first orders (MuJoCo, Isaac Gym), breadth-first ones (Isaac Lab, Genesis) and sorted names."""
    joints = range(JOINTS)
    orders = [tuple(reversed(joints)), tuple(sorted(joints, key=JOINT_NAMES.__getitem__))]
    for limbs in itertools.permutations((joints[LEFT_LEG], joints[HEAD], joints[RIGHT_LEG])):
        orders.append(tuple(itertools.chain(*limbs)))
        orders.append(tuple(j for level in itertools.zip_longest(*limbs) for j in level if j is not None))
    for legs in itertools.permutations((joints[LEFT_LEG], joints[RIGHT_LEG])):
        interleaved = tuple(itertools.chain(*zip(*legs, strict=True)))
        orders += [(*interleaved, *joints[HEAD]), (*joints[HEAD], *interleaved)]
    for order, scope in itertools.product(dict.fromkeys(orders), JOINT_SCOPES):
        if order != tuple(joints):
            yield make_joint_order_error(scope, np.array(order), 0.0 if scope == "all" else 0.1)


def _generate_joint_signs() -> Iterator[ConventionError]:
    joints = range(JOINTS)
    groups: dict[str, Sequence[int]] = {
        "every joint": joints,
        "the left leg": joints[LEFT_LEG],
        "the right leg": joints[RIGHT_LEG],
        "both legs": LEGS,
    }
    groups |= {JOINT_NAMES[joint]: [joint] for joint in joints}
    for left, right in zip(joints[LEFT_LEG], joints[RIGHT_LEG], strict=True):
        groups[f"{JOINT_NAMES[left]} and {JOINT_NAMES[right]}"] = [left, right]
    for (label, flipped), scope in itertools.product(groups.items(), JOINT_SCOPES):
        signs = np.where(np.isin(joints, flipped), -1.0, 1.0)
        yield ConventionError(
            "joint_signs",
            f"it has the opposite sign for {label}{_SCOPE_SUFFIXES[scope]}",
            "Its model's joint axes differ from the robot's. Negate those values in the graph, or retrain.",
            make_joint_remapping(scope, np.arange(JOINTS), signs),
            0.1 if scope == "all" else 0.2,
        )


def _generate_axis_maps() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the axis order and signs of all 47 signed permutations other than the identity."""
    every = itertools.product(itertools.permutations(range(3)), itertools.product((1.0, -1.0), repeat=3))
    for order, signs in itertools.islice(every, 1, None):
        yield np.array(order), np.array(signs)


def _remap_axes(block: slice, order: np.ndarray, scales: np.ndarray) -> IoRemapping:
    remapping = IoRemapping()
    remapping.order[block] = block.start + order
    remapping.scales[block] = scales
    return remapping


def _format_axes(order: np.ndarray, signs: np.ndarray, names: Sequence[str] = "xyz") -> str:
    axes = (("-" if sign < 0 else "") + names[axis] for axis, sign in zip(order, signs, strict=True))
    return f"({', '.join(axes)})"


def _generate_imu_frames() -> Iterator[ConventionError]:
    unchanged = np.arange(3)
    yield ConventionError(
        "gravity_sign",
        "it expects gravity with the opposite sign",
        "The board gives (0, 0, -1) when upright. Negate inputs 3 to 5 in the graph, or retrain.",
        _remap_axes(GRAVITY, unchanged, -np.ones(3)),
    )
    yield ConventionError(
        "gyro_sign",
        "it expects the gyro with the opposite sign",
        "On the board a left turn is positive z. Negate inputs 0 to 2 in the graph, or retrain.",
        _remap_axes(GYRO, unchanged, -np.ones(3)),
    )
    yield ConventionError(
        "accelerometer",
        "it expects an accelerometer reading in m/s² in place of projected gravity",
        "The board gives no acceleration. Multiplying inputs 3 to 5 by -9.81 supplies only its static part, "
        "so retrain with projected gravity if you can.",
        _remap_axes(GRAVITY, unchanged, np.full(3, -STANDARD_GRAVITY)),
    )
    remedy = "The board's IMU frame is x forward, y left, z up. Remap the axes in the graph, or retrain."
    for order, signs in _generate_axis_maps():
        gyro = _remap_axes(GYRO, order, signs)
        gravity = _remap_axes(GRAVITY, order, signs)
        is_rotation = np.linalg.det(np.eye(3)[order] * signs[:, None]) > 0
        variants = [("the IMU's axes", gyro.compose(gravity), 0.0 if is_rotation else 0.1)]
        if (order != unchanged).any() or (signs > 0).any():  # Full negations have their own names.
            variants += [("the gyro's axes", gyro, 0.15), ("gravity's axes", gravity, 0.15)]
        for subject, remapping, penalty in variants:
            message = f"it expects {subject} as the board's {_format_axes(order, signs)}"
            yield ConventionError("imu_axes", message, remedy, remapping, penalty)


def _generate_command_frames() -> Iterator[ConventionError]:
    for order, signs in _generate_axis_maps():
        yield ConventionError(
            "command_axes",
            f"it expects the twist as {_format_axes(order, signs, ('vx', 'vy', 'yaw rate'))}",
            "The board gives forward, left and counterclockwise as positive, in that order. "
            "Remap inputs 48 to 50 in the graph, or retrain.",
            _remap_axes(TWIST_INPUTS, order, signs),
            0.15,
        )


def _generate_observation_orders() -> Iterator[ConventionError]:
    """Every order of the terms, with the head and body commands after the twist or at the end."""
    terms = {
        "gyro": GYRO,
        "gravity": GRAVITY,
        "joint positions": POSITIONS,
        "joint velocities": VELOCITIES,
        "last action": LAST_ACTION,
        "twist": TWIST_INPUTS,
    }
    pose_commands = "head and body commands"
    indices = {name: np.arange(OBSERVATIONS)[block] for name, block in terms.items()}
    indices[pose_commands] = np.arange(TWIST_INPUTS.stop, OBSERVATIONS)
    remedy = f"The board's order is {', '.join(indices)}. Reorder the inputs in the graph, or retrain."
    for names in itertools.islice(itertools.permutations(terms), 1, None):
        for position in {names.index("twist") + 1, len(names)}:
            ordered = [*names[:position], pose_commands, *names[position:]]
            remapping = IoRemapping(np.concatenate([indices[name] for name in ordered]))
            message = f"it expects its observations in the order {', '.join(ordered)}"
            yield ConventionError("observation_order", message, remedy, remapping, 0.15)


def _generate_observation_scales() -> Iterator[ConventionError]:
    """The scales of legged_gym and its descendants, other units, and the reciprocals of both."""
    common = {"the gyro": 0.25, "joint velocities": 0.05}
    in_degrees = dict.fromkeys(("the gyro", "joint positions", "joint velocities"), DEGREES_PER_RADIAN)
    scale_sets: list[Mapping[str, float | tuple[float, ...]]] = [
        {**common},
        {**common, "the twist": (2.0, 2.0, 0.25)},
        {**in_degrees},
        {"joint positions": DEGREES_PER_RADIAN, "joint velocities": DEGREES_PER_RADIAN},
        {"gravity": STANDARD_GRAVITY},
        *({"the gyro": scale} for scale in (0.25, 0.1, DEGREES_PER_RADIAN)),
        *({"joint positions": scale} for scale in (4.0, DEGREES_PER_RADIAN)),
        *({"joint velocities": scale} for scale in (0.25, 0.1, 0.05, DEGREES_PER_RADIAN)),
    ]
    blocks = {
        "the gyro": GYRO,
        "gravity": GRAVITY,
        "joint positions": POSITIONS,
        "joint velocities": VELOCITIES,
        "the twist": TWIST_INPUTS,
    }
    for scales, exponent in itertools.product(scale_sets, (1.0, -1.0)):
        remapping = IoRemapping()
        descriptions = []
        for term, scale in scales.items():
            factors = np.atleast_1d(scale) ** exponent
            remapping.scales[blocks[term]] = factors
            descriptions.append(f"{term} multiplied by {'/'.join(f'{factor:.3g}' for factor in factors)}")
        penalty = 0.05 * len(scales) + (0.0 if exponent > 0 else 0.1)
        if "the twist" in scales:
            penalty += 0.3  # A larger command improves the tracking of any sluggish gait, so trials favor it.
        yield ConventionError(
            "observation_scales",
            f"it expects {' and '.join(descriptions)}",
            "The board gives unscaled values in radians and seconds. Scale them in the graph, or retrain.",
            remapping,
            penalty,
        )


def _generate_action_scales() -> Iterator[ConventionError]:
    for scale in (1 / DEGREES_PER_RADIAN, 0.05, 0.1, 0.25, 1 / 3, 0.5, 2.0, 3.0, 4.0, 10.0):
        penalty = 0.25 if scale in (1 / 3, 3.0) else 0.1  # Trainers prefer 0.25 and 0.5.
        error = ConventionError(
            "action_scale",
            f"its actions must be multiplied by about {scale:.3g}",
            "The board's `action_scale` assumes actions in radians. Scale them in the graph, or retrain.",
            make_joint_remapping("actions and last action", np.arange(JOINTS), 1 / scale),
            penalty,
        )
        yield error
        yield replace(
            error,
            message=f"{error.message}, but not its last-action inputs",
            remapping=make_joint_remapping("actions", np.arange(JOINTS), 1 / scale),
            penalty=penalty + 0.1,
        )


def _generate_offsets() -> Iterator[ConventionError]:
    def offset_inputs(block: slice, sign: float = 1.0) -> IoRemapping:
        remapping = IoRemapping()
        remapping.offsets[block] = sign * np.array(HOME)
        return remapping

    inputs = ConventionError(
        "home_not_subtracted",
        "it expects joint positions with HOME not subtracted",
        "The board gives positions minus HOME. Add HOME to inputs 6 to 19 in the graph, or retrain.",
        offset_inputs(POSITIONS),
    )
    yield inputs
    yield ConventionError(
        "position_offset",
        "it subtracts HOME from joint positions that are already relative to HOME",
        "Remove the subtraction from the graph.",
        offset_inputs(POSITIONS, -1.0),
        0.1,
    )
    subtract_home = IoRemapping(action_offsets=-np.array(HOME))
    for remapping in (offset_inputs(LAST_ACTION).compose(subtract_home), subtract_home):
        outputs = ConventionError(
            "action_offset",
            "its actions are absolute joint angles",
            "The board adds HOME to each action. Subtract HOME from the outputs in the graph, or retrain.",
            remapping,
        )
        yield outputs
        yield replace(inputs.combine(outputs), penalty=0.1)
