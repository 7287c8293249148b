import json
import math
import shutil

import numpy as np
import planted
import pytest
from onnx_fixtures import linear
from robot_fixtures import wait_until

from waddler.board.joints import HEAD, HOME
from waddler.board.robotd import RobotdConfig
from waddler.errors import UsageError
from waddler.policies import find_policy
from waddler.robot.viewer import Playground
from waddler.robot.viewer.controls import get_move_label
from waddler.robot.viewer.policy_set import PENDING
from waddler.robot.viewer.safety_monitor import SafetyMonitor
from waddler.robot.viewer.scene import Scene
from waddler.robot.viewer.simulated_robot import FALL_TICKS
from waddler.robot.viewer.status_window import describe_robot
from waddler.robot.viewer.widgets import ALERT_COLOR, wrap_text
from waddler.sim.rotations import compute_yaw


def run_for(playground, seconds, *command):
    statuses = []
    for _ in range(round(50 * seconds)):
        if command:
            playground.steer(*command)
        statuses.append(playground.tick())
    return statuses


def write_bundle(directory, **manifest):
    """The shipped walk with another manifest."""
    shutil.copy(find_policy("walk"), directory)
    (directory / "manifest.json").write_text(json.dumps(manifest))
    return directory


def get_status_text(playground, color=None):
    paragraphs = describe_robot(playground.robots[0], (0, 0, 0, 1), {})
    return "\n".join(text for text, text_color in paragraphs if color in (None, text_color))


def test_it_walks_and_looks_as_commanded_and_the_deadman_stops_it():
    playground = Playground()
    statuses = run_for(playground, 3, (0.25, 0, 0), (0, 0, 0.6, 0))
    latest = statuses[-1]
    distance = np.linalg.norm(latest.pose[:2] - statuses[-36].pose[:2])
    assert latest.commanded == pytest.approx((0.25, 0, 0), abs=1e-3)
    assert latest.achieved[0] == pytest.approx(distance / 0.7, abs=0.02) and distance > 0.1
    assert (latest.pose[7:] - HOME)[HEAD][2] > 0.3
    assert run_for(playground, 1.5)[-1].commanded == pytest.approx(0, abs=1e-3)


def test_a_push_is_relative_to_the_heading_and_a_restart_stands_the_robot_up():
    playground = Playground("walk")
    run_for(playground, 2, (0, 0, 1.0))
    before = run_for(playground, 0.5, (0, 0, 0))[-1].pose
    playground.push(1.5, math.pi / 2)
    after = run_for(playground, 0.1)[-1].pose
    heading = compute_yaw(before[3:7])
    direction = np.angle(complex(*(after - before)[:2]) * np.exp(-1j * heading))
    assert heading > 1 and direction == pytest.approx(math.pi / 2, abs=0.4)
    assert run_for(playground, 1.2)[-1].fallen and "It is down" in get_status_text(playground, ALERT_COLOR)
    playground.restart()
    assert all(status.upright and status.mode == "walk" for status in run_for(playground, 0.5))


def test_a_roll_is_not_reported_as_a_fall():
    playground = Playground()
    run_for(playground, 0.5)
    playground.do("roulade")
    statuses = run_for(playground, 3)
    assert sum(not status.upright for status in statuses) > FALL_TICKS and statuses[-1].upright
    assert not any(status.fallen for status in statuses)


def test_a_kick_gets_a_ball_and_moves_it():
    playground = Playground()
    run_for(playground, 1)
    playground.do("kick_left")
    first, *_, last = run_for(playground, 1)
    assert first.ball[:2] - first.pose[:2] == pytest.approx((0.09, 0.042), abs=0.02)
    assert last.ball[0] - first.ball[0] > 0.2


def test_the_moves_are_those_of_the_loaded_set(monkeypatch):
    walk = find_policy("walk")
    monkeypatch.setattr("waddler.robot.sets.SHIPPED_SET", {"walk": {"walk": "walk"}})
    assert Playground().moves == []
    playground = Playground(others={"kick_left": walk, "sitstand": walk})
    assert playground.moves == ["sit_toggle", "kick_left"]
    playground.do("kick_left")
    assert [status.mode for status in run_for(playground, 0.6)] == ["kick_left"] * 25 + ["walk"] * 5


@pytest.mark.parametrize(("policy", "label"), [("spin", "spin"), ("rollers", "roller_crouch")])
def test_the_ground_pick_slot_is_labeled_with_the_move_that_it_holds(policy, label):
    assert get_move_label("ground_pick", Playground(policy).robots[0].moves["ground_pick"]) == label


@pytest.mark.parametrize(
    ("manifest", "move", "tick_count"),
    [
        ({"slot": "kick_right"}, "kick_right", 25),
        ({"name": "bow", "kind": "episodic", "duration_s": 0.25}, "bow", 13),
    ],
)
def test_a_policy_goes_where_its_manifest_says(tmp_path, manifest, move, tick_count):
    playground = Playground(write_bundle(tmp_path, **manifest))
    assert playground.robots[0].active_policy.name == "velstand"
    playground.do(move)
    statuses = run_for(playground, 0.1)
    assert playground.robots[0].active_policy.model.path == tmp_path / "policy.onnx"
    assert [status.mode for status in statuses + run_for(playground, 0.5)].count(move) == tick_count


def test_a_skill_without_a_duration_is_refused(tmp_path):
    with pytest.raises(UsageError, match="duration_s"):
        Playground(write_bundle(tmp_path, name="bow", kind="episodic"))


def test_another_control_rate_is_refused():
    with pytest.raises(UsageError, match="runs only at 50"):
        Playground(config=RobotdConfig(hz=100))


def test_a_file_without_a_manifest_can_be_put_on_skates(tmp_path):
    policy = linear(tmp_path / "p.onnx", np.ones((61, 14)) / 10)
    assert not Playground(policy).skates
    playground = Playground(policy, mode="roller")
    assert playground.skates and playground.status.ball is None
    assert playground.robots[0].effective_commands[:3].tolist() == [True, False, True]


def test_a_file_with_a_mouth_plays(tmp_path):
    weights = np.zeros((65, 15))
    weights[51 + 5, 7] = 1.0  # From the head yaw command to the head yaw action.
    playground = Playground(linear(tmp_path / "p.onnx", weights))
    assert np.flatnonzero(playground.robots[0].effective_commands).tolist() == [5]
    assert run_for(playground, 0.5, (0, 0, 0), (0, 0, 0.6, 0))[-1].pose[7 + 7] > 0.3


def test_only_commands_that_change_the_actions_are_effective(tmp_path):
    weights = np.zeros((61, 14))
    weights[48 + np.array([0, 5, 10]), 0] = 0.5
    policy = linear(tmp_path / "p.onnx", weights)
    assert np.flatnonzero(Playground(policy).robots[0].effective_commands).tolist() == [0, 5, 10]
    effective = Playground("walk").robots[0].effective_commands
    assert effective[:7].all() and not effective[9:12].any()
    assert Playground("rollers").robots[0].effective_commands[:3].tolist() == [True, False, True]


def test_a_replaced_policy_is_not_shown_and_its_replacement_is_found_not_safe(tmp_path):
    faulty = planted.negated(tmp_path / "faulty.onnx", first=0)
    assert "meets its spec" in get_status_text(Playground("walk"))
    playground = Playground("walk", {"walk": faulty})
    text = get_status_text(playground)
    assert text.startswith(f"walk: {faulty}\n") and "spec" not in text and "pending" in text
    monitor = SafetyMonitor([playground.robots[0].policy_set])
    try:
        wait_until(monitor.poll, 300)
    finally:
        monitor.close()
    assert get_status_text(playground, ALERT_COLOR).startswith("NOT SAFE as walk: Fall rate")


def test_a_recorded_verdict_does_not_vouch_for_another_slot_or_robot():
    assert Playground("walk", robot={"head_payload": 0.2}).robots[0].policy_set.primary.verdict is PENDING
    assert Playground(others={"walk": "kick_left"}).robots[0].policy_set.primary.verdict is PENDING


def test_it_follows_a_run_and_survives_a_bad_file(tmp_path):
    policy = planted.negated(tmp_path / "policy.onnx", first=0)
    good_content = policy.read_bytes()
    playground = Playground(tmp_path)
    assert not playground.follow()
    assert not all(status.upright for status in run_for(playground, 1.5))

    linear(policy, np.zeros((51, 14)))
    assert not playground.follow() and "Kept the last policy" in get_status_text(playground)
    policy.unlink()
    assert not playground.follow() and run_for(playground, 0.1)
    policy.write_bytes(good_content)
    assert not playground.follow() and "Kept" not in get_status_text(playground)

    write_bundle(tmp_path, training={"checkpoint": "5 steps"}, eval={"safe": False, "meets_spec": False})
    assert playground.follow() and not playground.follow()
    assert "trained for 5 steps" in get_status_text(playground)
    assert "NOT SAFE" in get_status_text(playground, ALERT_COLOR)
    assert all(status.upright for status in run_for(playground, 1.5))


def test_compared_robots_get_the_same_commands_and_pushes_and_differ_only_by_policy(tmp_path):
    copy = shutil.copy(find_policy("walk"), tmp_path / "copy.onnx")
    playground = Playground("walk", compare=copy)
    run_for(playground, 1, (0.2, 0, 0.5))
    playground.push(0.3, 1.0)
    run_for(playground, 0.5, (0.2, 0, 0.5))
    first, second = (robot.status for robot in playground.robots)
    assert first.pose[0] > 0.05 and (first.pose == second.pose).all()

    planted.negated(copy, first=0)
    assert playground.follow()
    run_for(playground, 2, (0.2, 0, 0))
    assert [robot.fall_count for robot in playground.robots] == [0, 1]


@pytest.mark.parametrize("second_position", [(30.0, -7.0), (30.0, -7.26), (0.0, 0.0)])
def test_the_scene_keeps_both_robots_apart_and_in_view(second_position):
    playground = Playground()
    scene = Scene(playground.robots[0].policy_set.deployment.bench.robot, 2, skates=False)
    pose = playground.status.pose
    scene.update([playground.status._replace(pose=np.r_[xy, pose[2:]]) for xy in ((30, -7), second_position)])
    first, second = (scene.data.joint(f"{index}/trunk_base_freejoint").qpos[:2] for index in range(2))
    assert first + second == pytest.approx(0, abs=1e-6)
    assert second[1] - first[1] >= 0.13 and np.linalg.norm(first - second) <= 0.6


def test_text_wraps_between_words_and_a_long_path_keeps_its_end():
    assert wrap_text("does not meet its spec", 10, len) == ["does not", "meet its", "spec"]
    assert wrap_text("walk: runs/a/long/path/gait.onnx", 13, len) == ["walk:", ".../gait.onnx"]
