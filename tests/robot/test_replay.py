import contextlib
import json
from dataclasses import replace

import pytest
from outside import outside

from waddler.board.modes import get_simulation_config
from waddler.cli import main
from waddler.configs import NOMINAL, RobotConfig
from waddler.deploy_check import PolicyBank
from waddler.errors import UsageError
from waddler.policies import find_policy
from waddler.robot.duck import SimDuck
from waddler.robot.links.local import LocalRobot
from waddler.robot.replay import compare
from waddler.robot.session import SessionWriter, read_session


def record_session(path, policy, segments, ranges=NOMINAL, imu_roll=0.0):
    """`segments` are pairs of a duration in seconds and a forward command."""
    config = get_simulation_config(find_policy(policy))
    body = SimDuck(RobotConfig(), ranges, powered=True, imu_roll=imu_roll, skates=config.policy.on_skates)
    robot = LocalRobot(PolicyBank({"walk": find_policy(policy)}, config), body, driving=True, lockstep=True)
    with contextlib.closing(SessionWriter(path)) as writer:
        writer.begin(None, config)
        for seconds, command in segments:
            for _ in range(round(50 * seconds)):
                robot.move((command, 0, 0))
                writer.add(*robot.states(0), {"battery": {"volts": ranges.battery_voltage[0]}})
    return path


@pytest.mark.parametrize(("pitch", "roll", "delay"), [(3.0, 0.0, 0.030), (-2.0, 2.0, 0.010)])
def test_an_injected_tilt_and_delay_are_recovered_from_noisy_readings(tmp_path, pitch, roll, delay):
    ranges = replace(
        NOMINAL, imu_pitch=(pitch, pitch), delay=(delay, delay), noise=1.0, battery_voltage=(7.9, 7.9)
    )
    log = record_session(tmp_path / "log", "walk", [(5, 0.15), (2, 0)], ranges, roll)
    comparison = compare(find_policy("walk"), log, RobotConfig())
    assert (comparison.imu_pitch_deg, comparison.imu_roll_deg) == pytest.approx((pitch, roll), abs=1.0)
    assert comparison.lag_ms == pytest.approx(1000 * delay, abs=5)
    assert "not known to have run" in comparison.notes[0]


@pytest.mark.parametrize("header_has_mode", [True, False])
def test_a_skating_session_is_replayed_on_skates(tmp_path, header_has_mode):
    log = record_session(tmp_path / "log", "rollers", [(1, 0), (2, 0.6)])
    if not header_has_mode:
        header, frames = log.read_text().split("\n", 1)
        fields = {key: value for key, value in json.loads(header).items() if key != "mode"}
        log.write_text(f"{json.dumps(fields)}\n{frames}")
    comparison = compare(find_policy("rollers"), log, RobotConfig())
    for difference in comparison.differences:
        assert difference.simulated == pytest.approx(difference.real, abs=0.05), difference.what
    assert comparison.imu_pitch_deg == pytest.approx(0, abs=1.0) and comparison.imu_roll_deg is None


def test_a_robot_that_never_stood_still_gets_no_tilt(tmp_path, capsys):
    log = record_session(tmp_path / "log", "walk", [(2.4, 0.2)])
    assert main(["eval", "walk", "--log", str(log)]) == 0
    assert "IMU tilt: unknown, as the robot never stood still" in capsys.readouterr().out


def test_a_gait_that_stands_still_under_a_command_gets_a_tilt_and_no_lag(tmp_path, capsys):
    policy = outside("official/velstand.onnx")
    log = record_session(tmp_path / "log", policy, [(3, 0.1)])
    assert main(["eval", str(policy), "--log", str(log), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["imu_pitch_deg"] == pytest.approx(0, abs=1.0) and result["lag_ms"] is None


def test_a_recording_is_never_overwritten_and_its_version_is_checked(tmp_path):
    log = tmp_path / "log"
    log.write_text(json.dumps({"format": "waddler-session", "version": 2}) + "\n")
    with pytest.raises(UsageError, match="new file"):
        SessionWriter(log)
    with pytest.raises(UsageError, match="version 2"):
        read_session(log)
    log.write_text(json.dumps({"format": "waddler-session", "version": 1}) + '\n{"t": 0.0, "pol')
    assert read_session(log).states == []
    log.write_text(log.read_text() + "\n")
    with pytest.raises(UsageError, match="line 2"):
        read_session(log)
