# ruff: noqa: B023
import math
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from waddler.board.controller import Controller
from waddler.board.joints import HOME
from waddler.board.modes import switch_mode
from waddler.board.pickup import PAUSE_POSE
from waddler.board.robotd import BUILT_IN_SKILLS, PickupSettings, RobotdConfig, SafetySettings, Skill
from waddler.board.settings import TickSettings
from waddler.board.signals import Sensors
from waddler.errors import UsageError

LEVEL, TOPPLING, DOWN = (0, 0, 0, 0, 0, -1), (0, 3, 0, 0.5, 0, -0.866), (0, 0, 0, 1, 0, 0)
BOW = Skill("bow", 0.1, "bow.onnx", (1, 2, 3), (4, 5, 6), 0.06, action_scale=0.5, gain_ratio=0.333)
CONFIG = RobotdConfig(skills=(*BUILT_IN_SKILLS, BOW))
ROLLER = switch_mode(CONFIG, "roller")
NO_STAND = [slot for slot in CONFIG.slots if slot != "stand"]


class ScriptedRobot:
    """One robot whose sensors and action a test sets. Keeps the latest request and output."""

    def __init__(self, loaded=NO_STAND, config=CONFIG, driving=True, classifier=None, **safety):
        config = replace(config, safety=SafetySettings(**safety))
        self.controller = Controller(config, 1, loaded, driving, classifier)
        self.intents = self.controller.intents

    def tick(self, imu=LEVEL, offset=0.0, action=1.0, failed=False, elapsed=None, **sensors):
        readings = Sensors(np.array([imu]), np.array([HOME]) + offset, np.zeros((1, 14)), **sensors)
        self.request = self.controller.observe(readings, elapsed)
        self.output = self.controller.act(np.full((1, 14), action), np.array([failed]))
        self.obs, self.gain = self.request.observations[0], self.output.gains[0]
        self.target = self.output.targets[0, 0]  # This joint's HOME is 0.
        return self.output.labels[0]

    def run(self, ticks, **options):
        return [
            (label, len(list(same))) for label, same in groupby(self.tick(**options) for _ in range(ticks))
        ]


@pytest.mark.parametrize(
    ("loaded", "vx", "move", "expected"),
    [
        (NO_STAND, 0.0, None, ("walk", "walk", 0.9, 200)),
        (CONFIG.slots, 0.05, None, ("stand", "stand", 1.0, 160)),
        (CONFIG.slots, 0.051, None, ("walk", "walk", 0.9, 200)),
        (NO_STAND, 0.3, "kick_left", ("kick_left", "kick_left", 0.9, 200)),
        (CONFIG.slots, 0.3, "kick_left", ("kick_left", "kick_left", 1.0, 160)),
        (CONFIG.slots, 0.0, "bow", ("bow", "bow", 0.5, 67)),
        (CONFIG.slots, 0.0, "ground_pick", ("ground_pick", "ground_pick", 1.0, 200)),
        (CONFIG.slots, 0.0, "sit_toggle", ("sit", "sitstand", 1.0, 200)),
    ],
)
def test_each_network_has_its_priority_scale_and_gain(loaded, vx, move, expected):
    robot = ScriptedRobot(loaded, replace(CONFIG, tick=TickSettings(cmd_alpha=1.0)))
    robot.intents.move((vx, 0, 0))
    if move:
        robot.controller.do(move)
    assert (robot.tick(), CONFIG.slots[robot.request.slots[0]], robot.target, robot.gain) == expected


def test_body_pose_hides_the_twist_selects_stand_and_ends_without_smoothing():
    robot = ScriptedRobot(CONFIG.slots)
    robot.intents.move((1, 1, 1))
    robot.intents.head((1, 2, 3, 4))
    robot.intents.pose((-0.02, 0.1, 0.2))
    assert robot.tick() == "stand"
    np.testing.assert_allclose(robot.obs[48:], [0, 0, 0, 0.2, 0.4, 0.6, 0.8, 0, 0, -0.004, 0.02, 0.04, 0])
    robot.intents.pose((1, 1, 1), active=False)
    robot.tick()
    assert robot.obs[48] == pytest.approx(0.36) and not robot.obs[55:].any()


def test_a_skill_sees_only_its_own_command_then_unwinds():
    robot = ScriptedRobot()
    robot.intents.head((1, 1, 1, 1))
    robot.controller.do("bow")
    assert robot.run(5) == [("bow", 5)] and robot.obs[48:].tolist() == [1, 2, 3] + [0] * 10
    assert robot.run(3) == [("bow:unwind", 3)] and robot.obs[48:51].tolist() == [4, 5, 6]
    assert robot.tick() == "walk" and robot.obs[34] == 1


@pytest.mark.parametrize(
    ("skill", "request_tick", "ticks"), [("roulade", 42, 50), ("roulade", 43, 100), ("kick_left", 24, 25)]
)
def test_only_a_late_request_chains_and_it_clears_recurrent_state(skill, request_tick, ticks):
    robot, seen = ScriptedRobot(), []
    for tick in range(110):
        if tick in (0, request_tick):
            robot.controller.do(skill)
        seen.append((robot.tick(), robot.request.reset[0]))
    assert sum(label == skill for label, _ in seen) == ticks
    assert [tick for tick, (_, reset) in enumerate(seen) if reset] == [50] * (ticks == 100)


def test_ground_pick_turns_its_phase_for_140_ticks_and_excludes_other_moves():
    robot = ScriptedRobot()
    robot.controller.do("ground_pick")
    robot.run(51)
    np.testing.assert_allclose(robot.obs[48:51], [0, 1, 0], atol=1e-6)
    assert robot.controller.do("kick_left").all()
    assert robot.run(90) == [("ground_pick", 89), ("walk", 1)]


def test_the_seat_is_latched_and_cannot_be_left_for_two_seconds():
    robot = ScriptedRobot(CONFIG.slots)
    robot.intents.head((1, 0, 0, 0))
    robot.controller.do("sit_toggle")
    robot.run(99)
    robot.controller.do("sit_toggle")
    robot.controller.do("kick_left")
    assert robot.tick() == "sit"
    np.testing.assert_allclose(robot.obs[48:52], [1, 0, 0, 1], atol=1e-6)
    robot.controller.do("sit_toggle")
    assert robot.run(50) == [("rise", 50)] and robot.gain == 160 and robot.obs[48] == 0
    assert robot.tick() == "stand"


def test_a_move_needs_its_network_and_an_enabled_robot():
    with pytest.raises(UsageError, match="unknown skill 'roulade'"):
        ScriptedRobot(["walk"]).controller.do("roulade")
    assert not ScriptedRobot(driving=False).controller.do("roulade").any()


def test_the_deadman_zeroes_the_twist_but_not_the_head():
    robot = ScriptedRobot()
    robot.intents.move((1, 0, 0))
    robot.intents.head((1, 0, 0, 0))
    robot.run(26)
    assert robot.output.limited_by() == []
    robot.tick()
    assert robot.output.limited_by() == ["deadman"]
    np.testing.assert_allclose(robot.obs[[48, 51]], [0.8 * (1 - 0.8**26), 1 - 0.8**27], rtol=1e-6)
    robot.intents.move((1, 0, 0))
    robot.tick(elapsed=1.0)
    assert not robot.output.deadman[0]
    robot.tick(elapsed=1.0)
    assert robot.output.deadman[0]


def test_targets_are_clamped_and_a_non_finite_frame_becomes_the_hold_pose():
    robot = ScriptedRobot()
    robot.intents.stop()
    robot.tick(action=10.0)
    assert (robot.target, robot.output.limited_by()) == (math.pi, ["joint_range"])
    assert robot.output.mouth[0] == pytest.approx(math.radians(-5))
    robot.tick(action=np.nan)
    assert (robot.target, robot.output.limited_by()) == (0, ["not_finite"])
    robot.intents.mouth(np.nan)
    robot.tick()
    assert robot.output.mouth[0] == pytest.approx(math.radians(-5))


def test_a_failed_inference_holds_home_and_leaves_the_filter_alone():
    robot = ScriptedRobot(CONFIG.slots)
    robot.tick()
    assert (robot.tick(action=5.0, failed=True), robot.target, robot.gain) == ("held", 0, 200)
    assert robot.tick(action=0.0) == "stand"
    assert (robot.obs[34], robot.target) == (1, pytest.approx(0.3))


@pytest.mark.parametrize(("lost", "reset"), [(12, False), (13, True)])
def test_three_failed_reads_use_the_last_sample_and_a_long_gap_resets(lost, reset):
    robot = ScriptedRobot()
    robot.tick(offset=0.25)
    assert robot.run(lost, offset=9.0, fresh=False) == [("walk", 3), ("held", lost - 3)]
    assert (robot.target, robot.obs[6], robot.output.torque[0]) == (0.25, 0.25, True)
    assert (robot.tick(), robot.request.reset[0], robot.obs[34]) == ("walk", reset, 0 if reset else 1)


@pytest.mark.parametrize("sensors", [{"imu_ready": False}, {"picked_up": True}])
def test_no_policy_runs_without_a_ready_imu_or_while_held(sensors):
    robot = ScriptedRobot()
    assert (robot.tick(**sensors), robot.request.slots[0], robot.tick()) == ("held", -1, "walk")


def test_the_fall_verdict_takes_200_ms_clears_at_once_and_stops_nothing():
    robot = ScriptedRobot()
    robot.run(9, imu=DOWN)
    assert not robot.controller.fall_detector.fallen[0]
    assert robot.tick(imu=DOWN) == "walk" and robot.controller.fall_detector.fallen[0]
    assert robot.run(5, imu=(0, 3, 0, 1, 0, 0)) == [("walk", 5)]
    robot.tick()
    assert not robot.controller.fall_detector.fallen[0]


def test_limp_fall_yields_waits_for_stillness_poses_and_hands_back():
    robot = ScriptedRobot()
    robot.run(11)
    robot.intents.move((1, 0, 0))
    robot.run(2, imu=TOPPLING)
    robot.tick()
    assert robot.run(3, imu=TOPPLING, offset=0.6) == [("walk", 2), ("limp_fall", 1)]
    assert (robot.output.limp_fired[0], robot.target, robot.gain, robot.obs[48]) == (True, 0.6, 50, 0)
    assert robot.run(25, imu=DOWN, offset=0.6) == [("limp_fall", 9), ("limp_pose", 16)]
    assert (robot.output.limp_fired[0], robot.target, robot.gain) == (False, pytest.approx(0.3), 160)
    assert robot.run(15, imu=DOWN) == [("limp_pose", 14), ("walk", 1)]
    assert robot.request.reset[0] and robot.obs[34] == 0


def test_limp_fall_times_out_after_1500_ms():
    robot = ScriptedRobot()
    robot.run(11)
    assert robot.run(78, imu=TOPPLING) == [("walk", 2), ("limp_fall", 75), ("limp_pose", 1)]


def test_limp_fall_spares_a_skill_a_robot_without_it_and_one_not_yet_armed():
    skilled, off, unarmed = ScriptedRobot(), ScriptedRobot(limp_fall=False), ScriptedRobot()
    for robot, upright_ticks in ((skilled, 11), (off, 11), (unarmed, 10)):
        robot.run(upright_ticks)
    skilled.controller.do("roulade")
    assert [len(robot.run(9, imu=TOPPLING)) for robot in (skilled, off, unarmed)] == [1, 1, 1]
    unarmed.run(10)
    assert unarmed.run(3, imu=TOPPLING)[-1] == ("limp_fall", 1)


def test_start_up_holds_then_enable_ramps_disable_holds_home_and_relax_cuts_torque():
    robot = ScriptedRobot(driving=False)
    assert (robot.tick(offset=1.0), robot.target, robot.output.torque[0]) == ("held", 1, False)
    robot.controller.enable()
    assert robot.run(51, offset=0.8) == [("homing", 51)]
    assert (robot.target, robot.gain, robot.output.torque[0]) == (pytest.approx(0.4), 200, True)
    assert robot.run(50) == [("homing", 49), ("walk", 1)]
    robot.controller.disable()
    assert (robot.tick(), robot.target, robot.output.torque[0]) == ("held", 0, True)
    robot.controller.enable()
    assert (robot.tick(), robot.obs[34]) == ("walk", 0)
    robot.controller.relax()
    assert (robot.tick(), robot.output.torque[0]) == ("held", False)
    robot.controller.init()
    assert robot.run(102) == [("homing", 100), ("held", 2)]


def test_a_seated_start_ramps_to_the_seat_sits_and_rises():
    robot = ScriptedRobot(driving=False)
    robot.controller.enable()
    assert robot.run(101, height=0.4) == [("homing", 100), ("sit", 1)]
    np.testing.assert_allclose(robot.obs[[36, 37, 46]], [0.05, 1.3549, -1.3549], atol=1e-6)
    assert robot.run(150) == [("sit", 99), ("rise", 50), ("walk", 1)]


def test_disabling_a_seated_robot_holds_the_seat():
    robot = ScriptedRobot()
    robot.controller.do("sit_toggle")
    robot.tick()
    robot.controller.disable()
    assert (robot.tick(offset=0.4), robot.target) == ("held", 0.4)


@pytest.mark.parametrize(
    ("loaded", "shutdown", "labels"),
    [
        (NO_STAND, True, [("sit", 150), ("rest", 100), ("held", 10)]),
        (["walk"], True, [("held", 260)]),
        (NO_STAND, False, [("walk", 260)]),
    ],
)
def test_an_empty_battery_sits_if_it_can_and_powers_off_for_good(loaded, shutdown, labels):
    robot = ScriptedRobot(loaded, battery_empty_shutdown=shutdown)
    robot.controller.sample_battery(6.6)
    assert robot.run(260) == labels
    robot.controller.enable()
    robot.tick()
    assert robot.output.torque[0] != shutdown


def test_a_missing_voltage_reading_changes_nothing():
    robot = ScriptedRobot()
    for volts, factor in ((0.0, 1.0), (8.0, 0.925), (np.nan, 0.925)):
        robot.controller.sample_battery(volts)
        assert robot.controller.tick.battery.factor[0] == pytest.approx(factor)
    assert (robot.tick(), robot.target) == ("walk", pytest.approx(0.9 * 0.925))


@pytest.mark.parametrize(
    ("move", "changed", "labels"),
    [
        ("bow", ["walk"], [("bow", 4), ("bow:unwind", 3), ("walk", 94)]),
        ("bow", ["bow"], [("homing", 100), ("walk", 1)]),
        ("bow", None, [("homing", 100), ("walk", 1)]),
        ("bow", ["roulade"], [("homing", 100), ("walk", 1)]),
        ("sit_toggle", None, [("sit", 101)]),
    ],
)
def test_a_swap_ramps_home_only_if_it_takes_the_driving_network_from_a_standing_robot(move, changed, labels):
    robot = ScriptedRobot()
    robot.controller.do(move)
    robot.tick()
    robot.controller.swap(CONFIG, ["walk", "sitstand", "bow"], changed)
    assert robot.controller.tick.last_action[0, 0] == (labels[0][0] != "homing")
    assert robot.run(101) == labels


def test_robots_in_a_batch_behave_as_they_do_alone():
    random, count = np.random.default_rng(0), 5
    safety = SafetySettings(limp_fall_arm_ms=20, limp_fall_standup_ms=200, limp_fall_standup_retries=1)
    config = replace(CONFIG, safety=safety)
    batch = Controller(config, count, CONFIG.slots, driving=True)
    alone = [Controller(config, 1, CONFIG.slots, driving=True) for _ in range(count)]
    imu, seen = np.tile(np.array(LEVEL, float), (count, 1)), set()
    events = [
        *[lambda c, env_mask, name=name: c.do(name, env_mask) for name in ("bow", "roulade", "sit_toggle")],
        *[lambda c, env_mask: c.intents.move((0.3, 0, 0), env_mask), Controller.enable] * 3,
        Controller.disable,
        Controller.relax,
    ]
    for _ in range(400):
        event, selected = events[random.integers(len(events))], random.random(count) < 0.05
        imu[random.random(count) < 0.03] = (LEVEL, TOPPLING, DOWN)[random.integers(3)]
        joints, fresh = random.normal(size=(count, 14)), random.random(count) < 0.7
        failed = random.random(count) < 0.1

        def tick(controller, rows):
            event(controller, selected[rows])
            request = controller.observe(Sensors(imu[rows], joints[rows], joints[rows], fresh=fresh[rows]))
            return (*request, *controller.act(joints[rows], failed[rows]))

        together = tick(batch, slice(None))
        apart = [tick(controller, slice(row, row + 1)) for row, controller in enumerate(alone)]
        for whole, *parts in zip(together, *apart, strict=True):
            np.testing.assert_array_equal(whole, np.concatenate(parts))
        seen |= set(together[9])
    assert seen >= {"walk", "stand", "held", "homing", "limp_fall", "limp_pose", "bow"}


def test_the_watchdog_poses_three_more_times_then_parks_until_the_robot_is_upright():
    robot = ScriptedRobot()
    labels = robot.run(800, imu=DOWN)
    assert [label for label, _ in labels] == ["walk", "limp_pose"] * 4 + ["held"]
    assert {count for _, count in labels[:-1]} == {150, 30} and robot.output.parked[0]
    assert robot.run(51) == [("held", 49), ("walk", 2)]


def test_roller_mode_limits_acceleration_never_sits_and_keeps_stand_for_getting_up():
    robot = ScriptedRobot(CONFIG.slots, ROLLER)
    robot.intents.move((0.5, 0.5, 0))
    assert robot.run(10) == [("walk", 10)]
    np.testing.assert_allclose(robot.obs[48:50], [0.2, 0.5 * (1 - 0.8**10)], rtol=1e-6)
    assert not robot.controller.do("sit_toggle").any()
    robot.intents.pose((-0.02, 0, 0))
    robot.intents.head((1, 1, 1, 1))
    assert robot.tick() == "walk"
    robot.run(3, imu=TOPPLING)
    assert robot.run(40, imu=DOWN)[-1] == ("stand", 1)
    assert (robot.target, robot.gain, robot.obs[48:].any()) == (pytest.approx(0.9), 200, False)
    assert robot.run(51) == [("stand", 49), ("walk", 2)]


def test_a_fallen_roller_with_no_get_up_network_is_parked():
    robot = ScriptedRobot(NO_STAND, ROLLER)
    robot.run(11)
    robot.run(3, imu=TOPPLING)
    assert robot.run(60, imu=DOWN)[-1] == ("held", 21) and robot.output.parked[0]


def test_a_seated_skill_starts_only_from_a_settled_seat_and_returns_to_it():
    config = CONFIG.with_skill(Skill("wave", 0.1, "wave.onnx", entry_pose="seated"))
    robot = ScriptedRobot(config.slots, config)
    controller = robot.controller
    assert "sit the robot down first" in controller.get_refusal("wave")
    controller.do("sit_toggle")
    robot.run(99)
    assert controller.get_refusal("wave") == "still sitting down" and not controller.do("wave").any()
    robot.tick()
    assert controller.do("wave").all() and "stand it up first" in controller.get_refusal("bow")
    assert (robot.tick(), robot.target, robot.gain) == ("wave", 1.0, 200)
    assert robot.run(10)[-1][0] == "sit"


def test_a_request_may_aim_a_skill_only_within_its_range():
    robot = ScriptedRobot(
        config=CONFIG.with_skill(replace(BOW, command_min=(0, -1, 0), command_max=(1, 1, 0)))
    )
    for name, command, message in (
        ("bow", (0, 1.5, 0), "command y is 1.5, outside the allowed -1 to 1"),
        ("bow", (0, 0, math.nan), "not three finite numbers"),
        ("kick_left", (0, 0, 0), "no command range"),
        ("ground_pick", (0, 0, 0), "takes no command"),
    ):
        with pytest.raises(UsageError, match=message):
            robot.controller.do(name, command=command)
    robot.controller.do("bow", command=(0.5, -1, 0))
    assert robot.tick() == "bow" and robot.obs[48:51].tolist() == [0.5, -1, 0]
    assert robot.run(6)[-1][0] == "bow:unwind" and robot.obs[48:51].tolist() == [4, 5, 6]


def score_latest_yaw_rate(windows):
    return windows[:, -1, 2]


HELD = (0, 0, 0.9, 0, 0, -1)


@pytest.mark.parametrize(("config", "pause_pose"), [(CONFIG, PAUSE_POSE), (ROLLER, HOME)])
def test_the_classifier_pauses_after_a_full_window_and_five_ticks_and_resumes_from_a_reset(
    config, pause_pose
):
    robot = ScriptedRobot(config=config, classifier=score_latest_yaw_rate)
    assert robot.run(54, imu=HELD) == [("walk", 53), ("held", 1)] and robot.output.picked_up[0]
    assert robot.run(5) == [("held", 5)] and robot.target == pytest.approx(config.tick.action_scale * 2 / 3)
    robot.run(10)
    np.testing.assert_allclose(robot.output.targets[0], pause_pose, atol=1e-12)
    assert robot.run(3) == [("held", 2), ("walk", 1)] and robot.request.reset[0]


@pytest.mark.parametrize(
    ("config", "move"),
    [
        (replace(CONFIG, pickup=PickupSettings(enabled=False)), None),
        (replace(ROLLER, pickup=PickupSettings(roller=False)), None),
        (CONFIG, "sit_toggle"),
        (CONFIG, "ground_pick"),
    ],
)
def test_no_pause_where_the_config_disables_it_or_during_a_move(config, move):
    robot = ScriptedRobot(config=config, classifier=score_latest_yaw_rate)
    if move:
        robot.controller.do(move)
    assert len(robot.run(100, imu=HELD)) == 1 and not robot.output.picked_up[0]
