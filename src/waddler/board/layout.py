"""The two policy layouts that the board runs: 61 observations to 14 actions, and 65 to 15 with the mouth."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

from waddler.board.joints import HOME, JOINT_NAMES, JOINTS, MIRROR_ORDER, MIRROR_SIGNS
from waddler.board.observation import (
    COMMANDS,
    GRAVITY,
    GYRO,
    OBSERVATION_MIRROR_ORDER,
    OBSERVATION_MIRROR_SIGNS,
)
from waddler.board.wire import MOUTH, WIRE_NAMES

MOUTH_COMMAND = COMMANDS
"""The index of the mouth's target, in rad, in the command block of `MOUTH_LAYOUT`."""


@dataclass(frozen=True, slots=True)
class PolicyLayout:
    """The order of a network's observations and actions."""

    name: str
    """The value of the ONNX metadata key `layout`."""
    joint_names: tuple[str, ...]
    home: tuple[float, ...]
    mouth_index: int | None
    """The mouth's index among the actions, if it is one."""
    joint_indices: tuple[int, ...]
    """The indices of the 14 other joints among the actions."""
    gyro: slice
    gravity: slice
    joint_pos: slice
    joint_vel: slice
    last_action: slice
    command: slice
    legacy_columns: tuple[int, ...]
    """The indices of the 61 values of `LEGACY_LAYOUT` among the observations."""
    mouth_columns: tuple[int, ...]
    """The indices of the mouth's position, velocity, last action and command, if it is observed."""
    action_mirror_order: tuple[int, ...]
    action_mirror_signs: tuple[int, ...]
    observation_mirror_order: tuple[int, ...]
    observation_mirror_signs: tuple[int, ...]
    """In a left-right mirror, element `k` is `signs[k] * values[order[k]]`."""

    @property
    def num_observations(self) -> int:
        return self.command.stop

    @property
    def num_actions(self) -> int:
        return len(self.joint_names)

    @property
    def num_commands(self) -> int:
        return self.command.stop - self.command.start

    def __hash__(self) -> int:  # Slices are not hashable before Python 3.12.
        return hash(self.name)

    def __str__(self) -> str:
        return f"obs[1,{self.num_observations}] -> actions[1,{self.num_actions}]"

    def get_model_api(self, recurrent: bool) -> int:
        """The manifest's `model_api` for a network of this layout."""
        if self.mouth_index is not None:
            return 3
        return 2 if recurrent else 1

    def get_metadata(self, owns_mouth: bool = True) -> dict[str, str]:
        """The ONNX metadata that the daemon reads. The 61-value layout needs none."""
        if self.mouth_index is None:
            return {}
        return {"layout": self.name, "mouth": "policy" if owns_mouth else "robot"}


def _embed(values: tuple[int, ...], indices: tuple[int, ...], default: list[int]) -> tuple[int, ...]:
    """`default`, with `values` written at `indices`."""
    by_index = dict(zip(indices, values, strict=True))
    return tuple(by_index.get(index, value) for index, value in enumerate(default))


def _build_layout(name: str, joint_names: tuple[str, ...]) -> PolicyLayout:
    """The mouth, where present, is its own mirror image."""
    num_actions, has_mouth = len(joint_names), len(joint_names) > JOINTS
    bounds = accumulate((GRAVITY.stop, num_actions, num_actions, num_actions, COMMANDS + has_mouth))
    joint_pos, joint_vel, last_action, command = (slice(*pair) for pair in pairwise(bounds))
    joint_indices = tuple(map(joint_names.index, JOINT_NAMES))
    mouth_columns: tuple[int, ...] = ()
    if has_mouth:
        joint_columns = (block.start + MOUTH for block in (joint_pos, joint_vel, last_action))
        mouth_columns = (*joint_columns, command.start + MOUTH_COMMAND)
    legacy_columns = tuple(column for column in range(command.stop) if column not in mouth_columns)
    home = dict(zip(JOINT_NAMES, HOME, strict=True))
    action_order = tuple(joint_indices[index] for index in MIRROR_ORDER)
    observation_order = tuple(legacy_columns[column] for column in OBSERVATION_MIRROR_ORDER)
    return PolicyLayout(
        name=name,
        joint_names=joint_names,
        home=tuple(home.get(joint, 0.0) for joint in joint_names),
        mouth_index=MOUTH if has_mouth else None,
        joint_indices=joint_indices,
        gyro=GYRO,
        gravity=GRAVITY,
        joint_pos=joint_pos,
        joint_vel=joint_vel,
        last_action=last_action,
        command=command,
        legacy_columns=legacy_columns,
        mouth_columns=mouth_columns,
        action_mirror_order=_embed(action_order, joint_indices, list(range(num_actions))),
        action_mirror_signs=_embed(MIRROR_SIGNS, joint_indices, [1] * num_actions),
        observation_mirror_order=_embed(observation_order, legacy_columns, list(range(command.stop))),
        observation_mirror_signs=_embed(OBSERVATION_MIRROR_SIGNS, legacy_columns, [1] * command.stop),
    )


LEGACY_LAYOUT = _build_layout("legacy", JOINT_NAMES)
"""61 observations to 14 actions. Every daemon loads it."""
MOUTH_LAYOUT = _build_layout("mouth-v1", WIRE_NAMES)
"""65 observations to 15 actions. The mouth is joint 9, and its target is the last observation."""
LAYOUTS = (LEGACY_LAYOUT, MOUTH_LAYOUT)
