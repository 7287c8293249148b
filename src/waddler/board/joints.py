"""The 14 joints of the legs and head, in action order. `layout` and `wire` add the mouth."""

_LEG = ("hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle")
HEAD_JOINTS = ("neck_pitch", "head_pitch", "head_yaw", "head_roll")
JOINT_NAMES = (*(f"left_{name}" for name in _LEG), *HEAD_JOINTS, *(f"right_{name}" for name in _LEG))
JOINTS = len(JOINT_NAMES)

LEFT_LEG, HEAD, RIGHT_LEG = slice(0, 5), slice(5, 9), slice(9, 14)
LEGS = (*range(JOINTS)[LEFT_LEG], *range(JOINTS)[RIGHT_LEG])
HIP_YAWS = [LEGS[0], LEGS[5]]

HOME = (0.0, -0.0873, -0.4579, -0.0049, 0.453, 0.3491, 0.3491, 0.0, 0.0, 0.0, 0.0873, 0.4579, 0.0049, -0.453)
"""The standing pose in rad. Observed positions and actions are offsets from it."""

MIRROR_ORDER = (*range(JOINTS)[RIGHT_LEG], *range(JOINTS)[HEAD], *range(JOINTS)[LEFT_LEG])
MIRROR_SIGNS = tuple(1 if name in ("neck_pitch", "head_pitch") else -1 for name in JOINT_NAMES)
"""In a left-right mirror, joint `k` shows `MIRROR_SIGNS[k] * q[MIRROR_ORDER[k]]`."""
