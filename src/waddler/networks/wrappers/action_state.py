"""The codec for state that a feed-forward policy stores in its action.

The board returns the last action bit for bit in the next observation, so values far below the servo
resolution persist for one step. A runtime that rounds, scales or filters the last action erases them.

With `n` an integer:

| Field | Joints | Encoding |
|---|---|---|
| `twist_ramp` | neck pitch, head pitch, head yaw | `(n + count / 256) / 2048`, `abs(count) <= 127` |
| `recovery_flag` | head yaw, head roll | both are `(n + 1/2) / 2048`, which no valid count gives |
| `heading_error` | head roll | the action itself, proportional to the error |
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from waddler.board.joints import HEAD, HEAD_JOINTS

FIELD_JOINTS = {
    "twist_ramp": HEAD_JOINTS[:3],
    "recovery_flag": HEAD_JOINTS[2:],
    "heading_error": HEAD_JOINTS[3:],
}
GRID_STEPS = 2048
"""Grid points per unit of action. It is a power of two, so the encodings are exact in float32."""
COUNT_LEVELS = 256
"""Subdivisions of one grid step."""

_RAMP = slice(HEAD.start, HEAD.start + 3)
_FLAG = slice(HEAD.start + 2, HEAD.stop)
HEADING_JOINT = HEAD.stop - 1


def describe_fields(names: Iterable[str]) -> dict[str, list[str]]:
    """The joints that carry each field, for the metadata of an exported file."""
    return {name: list(FIELD_JOINTS[name]) for name in names}


def encode_ramp_counts(action: Tensor, counts: Tensor) -> Tensor:
    """`action` with three integer counts stored in it."""
    encoded = ((action[:, _RAMP] * GRID_STEPS).round() + counts / COUNT_LEVELS) / GRID_STEPS
    return _replace_columns(action, _RAMP, encoded)


def decode_ramp_counts(last_action: Tensor, min_counts: Tensor, max_counts: Tensor) -> Tensor:
    """The stored counts, or zeros unless all are integers in range, as after another policy's action."""
    scaled = last_action[:, _RAMP] * GRID_STEPS
    counts = COUNT_LEVELS * (scaled - scaled.round())
    nearest_valid = counts.round().clamp(min_counts, max_counts)
    return counts * _are_rows_equal(counts, nearest_valid)


def encode_recovery_flag(action: Tensor) -> Tensor:
    return _replace_columns(action, _FLAG, _round_to_half_step(action[:, _FLAG]))


def decode_recovery_flag(last_action: Tensor) -> Tensor:
    """A boolean column."""
    values = last_action[:, _FLAG]
    return _are_rows_equal(_round_to_half_step(values), values)


def encode_heading_error(heading_error: Tensor, scale: float) -> Tensor:
    """The head roll action for a column of heading errors in rad."""
    return scale * heading_error


def decode_heading_error(last_action: Tensor, scale: float) -> Tensor:
    return last_action[:, HEADING_JOINT : HEADING_JOINT + 1] / scale


def _round_to_half_step(values: Tensor) -> Tensor:
    return ((values * GRID_STEPS).floor() + 0.5) / GRID_STEPS


def _are_rows_equal(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).abs().sum(1, keepdim=True) == 0


def _replace_columns(action: Tensor, columns: slice, values: Tensor) -> Tensor:
    return torch.cat([action[:, : columns.start], values, action[:, columns.stop :]], 1)
