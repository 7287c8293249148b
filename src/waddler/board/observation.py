"""The 61-value observation. Trunk frame: x forward, y left, z up. `layout` has the 65-value one."""

from waddler.board.joints import MIRROR_ORDER, MIRROR_SIGNS

GYRO = slice(0, 3)  # rad/s
GRAVITY = slice(3, 6)  # unit vector; upright is (0, 0, -1)
POSITIONS = slice(6, 20)  # rad from HOME
VELOCITIES = slice(20, 34)  # rad/s
LAST_ACTION = slice(34, 48)  # the previous raw output, before scale and filter
COMMAND = slice(48, 61)
OBSERVATIONS = COMMAND.stop

# Slices of the command block.
TWIST = slice(0, 3)  # vx, vy in m/s; turn rate in rad/s, positive to the left
LOOK = slice(3, 7)  # the four head joints, rad from HOME
BODY = slice(7, 13)  # x, y, z in m; roll, pitch, yaw in rad. The board keeps x, y and yaw at 0
COMMANDS = BODY.stop

_JOINT_BLOCKS = (POSITIONS, VELOCITIES, LAST_ACTION)
OBSERVATION_MIRROR_ORDER = (
    *range(GRAVITY.stop),
    *(block.start + joint for block in _JOINT_BLOCKS for joint in MIRROR_ORDER),
    *range(COMMAND.start, COMMAND.stop),
)
OBSERVATION_MIRROR_SIGNS = (
    *(-1, 1, -1),
    *(1, -1, 1),
    *MIRROR_SIGNS * len(_JOINT_BLOCKS),
    *(1, -1, -1),
    *(1, 1, -1, -1),
    *(1, -1, 1, -1, 1, -1),
)
