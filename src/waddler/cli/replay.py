"""`waddler eval --log`: how a recorded robot differs from the simulated one."""

import json
from pathlib import Path

from waddler.board.robotd import RobotdConfig
from waddler.configs import VARIED, RobotConfig
from waddler.errors import escape_control_characters
from waddler.robot.replay import Comparison, compare

MAX_JOINT_ROWS = 6


def print_replay(
    policy: Path, log: Path, robot: RobotConfig, config: RobotdConfig | None, as_json: bool
) -> int:
    comparison = compare(policy, log, robot, config)
    if as_json:
        print(json.dumps({"ok": True, **comparison.as_json()}))
        return 0
    trunk_rows = [row for row in comparison.differences if not row.is_joint]
    joint_rows = [row for row in comparison.differences if row.is_joint]
    print(f"{f'{comparison.seconds:.1f} s replayed':32} {'real':>8} {'simulated':>10}")
    for row in trunk_rows + joint_rows[:MAX_JOINT_ROWS]:
        print(f"{row.what:32} {row.real:8.2f} {row.simulated:10.2f} {row.unit}")
    lag = (
        "unknown, as the legs moved too little"
        if comparison.lag_ms is None
        else f"{comparison.lag_ms:.0f} ms"
    )
    print(f"\nIMU tilt: {_describe_tilt(comparison)}. The trials cover up to {VARIED.imu_tilt[1]:g}°.")
    print(f"Lag: {lag}. The trials cover {1000 * VARIED.delay[0]:g} to {1000 * VARIED.delay[1]:g} ms.")
    for note in comparison.notes:
        print(f"Note: {escape_control_characters(note)}.")
    return 0


def _describe_tilt(comparison: Comparison) -> str:
    if comparison.imu_pitch_deg is None:
        return "unknown, as the robot never stood still"
    if comparison.imu_roll_deg is None:
        return f"{comparison.imu_pitch_deg:+.1f}° in pitch; the roll cannot be measured on skates"
    return f"{comparison.imu_pitch_deg:+.1f}° in pitch and {comparison.imu_roll_deg:+.1f}° in roll"
