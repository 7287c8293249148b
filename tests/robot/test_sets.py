"""The published set, in both modes, behind the simulated robotd."""

import numpy as np
import pytest

from waddler.board.manifest import read_manifest
from waddler.board.modes import get_simulation_config, switch_mode
from waddler.board.robotd import RobotdConfig, parse_robotd_layers
from waddler.board.settings import POLICY_SLOTS
from waddler.cli import main
from waddler.deploy_check import check
from waddler.errors import UsageError
from waddler.evaluate import Deployment, Evaluation
from waddler.policies import find_policy
from waddler.robot.drive import Drive
from waddler.robot.duck import SimDuck
from waddler.robot.links.local import LocalRobot
from waddler.robot.sets import bank_for
from waddler.robot.stick import Steady
from waddler.sim.rotations import compute_yaw

ROLLER = parse_robotd_layers([{"policy": {"mode": "roller"}}])


@pytest.fixture(scope="module")
def set_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sets") / "all"
    with pytest.MonkeyPatch.context() as patch:  # test_shipped runs the real trials
        patch.setattr(Deployment, "evaluate", lambda deployment, **_: Evaluation(deployment.task, 0, (), ()))
        assert main(["publish", "--out", str(directory), "--no-video"]) == 0
    return directory


class SimulatedRobot:
    def __init__(self, set_directory, config, overrides=None):
        self.body = SimDuck(powered=True, skates=config.policy.on_skates)
        bank = bank_for(config, overrides or {}, set_directory)
        self.client = LocalRobot(bank, self.body, driving=True, lockstep=True)

    def run(self, seconds, twist=(0, 0, 0)):
        """Returns the set of labels, and the trunk's position at each tick."""
        labels, positions = set(), []
        for _ in range(round(50 * seconds)):
            self.client.move(twist)
            labels |= {state.label for state in self.client.states(0)}
            positions.append(self.body.telemetry.trunk)
        return labels, np.array(positions)


def test_the_set_has_each_file_that_the_daemon_loads_by_default(set_directory):
    daemon_defaults = {
        *("velstand", "alpha_sitstand", "alpha_ground_pick", "ball_kick_left", "ball_kick_right"),
        *("roller", "roller_crouch", "roller_stand_up"),
    }
    assert daemon_defaults <= {path.stem for path in set_directory.glob("*.onnx")}


@pytest.mark.parametrize(("mode", "stand"), [("walk", "standup.onnx"), ("roller", "roller_stand_up.onnx")])
def test_the_set_fills_every_slot(set_directory, mode, stand):
    overrides = {"stand": set_directory / stand} if mode == "walk" else {}
    reply = SimulatedRobot(set_directory, switch_mode(RobotdConfig(), mode), overrides).client.policies()
    assert reply["mode"] == mode
    assert [slot["slot"] for slot in reply["slots"] if slot["path"]] == list(POLICY_SLOTS)
    manifest = read_manifest(set_directory / "manifest.json")
    assert not manifest.list_refusals() and manifest.entry(stand).get("mode") == mode


def test_in_walk_mode_it_walks_rolls_and_walks_again(set_directory):
    robot = SimulatedRobot(set_directory, RobotdConfig())
    assert robot.run(3, (0.2, 0, 0))[1][-1, 0] > 0.4
    robot.run(1.5)
    robot.client.do("roulade")
    labels, positions = robot.run(3)
    assert labels == {"roulade", "walk"} and positions[:, 2].max() > 0.13 and positions[-1, 2] > 0.11
    assert robot.run(2, (0.2, 0, 0))[1][-1, 0] > positions[-1, 0] + 0.2


def test_in_roller_mode_it_skates_crouches_and_brakes(set_directory):
    robot = SimulatedRobot(set_directory, ROLLER)
    assert robot.run(6, (0.6, 0, 0))[1][-1, 0] > 1.2
    assert abs(compute_yaw(robot.body.telemetry.quat)) < 0.35
    robot.run(0.5)
    robot.client.do("ground_pick")
    labels, positions = robot.run(3.4)  # the set's period is 5 s
    assert labels == {"ground_pick"} and np.ptp(positions[:, 2]) > 0.03
    positions = robot.run(3, (-0.5, 0, 0))[1]
    assert np.ptp(positions[-25:, 0]) < 0.03 and robot.body.upright


def test_a_drive_on_skates_never_ends_seated(set_directory):
    robot = SimulatedRobot(set_directory, ROLLER)
    outcome = Drive(robot.client, Steady((0.3, 0, 0), 1), unattended=True).run()
    assert outcome.ending == "standing" and robot.body.upright


@pytest.mark.parametrize(("config", "gait"), [(RobotdConfig(), "rollers"), (ROLLER, "walk")])
def test_a_gait_for_the_other_mode_is_refused(config, gait):
    with pytest.raises(UsageError, match=f"the board is in {config.policy.mode} mode"):
        bank_for(config, {"walk": gait})


def test_a_directory_without_the_gait_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"has no roller\.onnx"):
        bank_for(ROLLER, {}, tmp_path)


def test_a_change_of_mode_keeps_the_explicit_settings():
    config = switch_mode(
        parse_robotd_layers([{"policy": {"gain": 180, "ground_pick_period": 4.5}}]), "roller"
    )
    assert (config.tick.gain, config.tick.action_scale, config.policy.ground_pick_period) == (180, 0.8, 4.5)


def test_only_a_period_that_differs_from_the_boards_is_reported():
    assert get_simulation_config(find_policy("spin")).policy.ground_pick_period == 4
    assert any("ground_pick_period = 4" in finding.cause for finding in check("spin", 0, ROLLER).findings)
    assert not check("roller_crouch", 0, ROLLER).findings
