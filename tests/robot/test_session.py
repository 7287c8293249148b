import contextlib
import json

from robot_fixtures import KinematicBody, make_bank

from waddler.board.modes import switch_mode
from waddler.board.robotd import RobotdConfig
from waddler.robot.links.local import LocalRobot
from waddler.robot.session import SessionWriter, read_session


def test_a_session_keeps_its_mode_and_may_end_in_blank_lines(tmp_path):
    path = tmp_path / "session.jsonl"
    config = switch_mode(RobotdConfig(), "roller")
    robot = LocalRobot(make_bank("rollers", config), KinematicBody(), True, lockstep=True)
    with contextlib.closing(SessionWriter(path)) as writer:
        writer.begin("hash", config)
        for _ in range(3):
            writer.add(robot.get_latest_state(), robot.health())
    path.write_text(path.read_text() + "\n \r\n\n")
    session = read_session(path)
    assert (session.mode, session.config.tick, len(session.states)) == ("roller", config.tick, 3)
    assert session.config.policy.on_skates


def test_a_header_without_a_mode_is_read(tmp_path):
    header = {
        "format": "waddler-session",
        "version": 1,
        "policy_sha256": None,
        "robotd_toml": "[policy]\ngain = 190",
    }
    (tmp_path / "old.jsonl").write_text(json.dumps(header) + "\n")
    session = read_session(tmp_path / "old.jsonl")
    assert (session.mode, session.config.policy.mode, session.config.tick.gain) == (None, "walk", 190)
