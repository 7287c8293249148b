"""How a deployment is resolved from a file and overrides, and which trials follow from it."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import gymnasium
import numpy as np
import onnx
import onnx_fixtures
import pytest
from outside import shared

from waddler.board.robotd import RobotdConfig, Skill
from waddler.configs import Config, RobotConfig
from waddler.configs.document import merge_document, to_toml
from waddler.envs import config_for, load_task
from waddler.envs.tasks import TASKS
from waddler.errors import UsageError
from waddler.evaluate import Bench, Deployment, run_trials
from waddler.policies import find_policy, shipped

USER_TASK = """
from waddler.envs import BasicTask, success_spec

class Nod(BasicTask):
    spec = success_spec(lambda recording: recording.live[:, -1], seconds=0.4, script=((0.2, (1.0,)),))

    def score(self, motion, action_change):
        return {"height": motion.height}, motion.height < 0
"""


@pytest.fixture(autouse=True)
def restore_task_registry():
    with mock.patch.dict(TASKS), mock.patch.dict(gymnasium.registry):
        yield


def write_trained_policy(path, config):
    """The shipped walk's network, with the metadata of a file trained under `config`."""
    model = onnx.load(find_policy("walk"))
    onnx.helper.set_model_props(model, {"waddler_version": "0.1.0", "config": to_toml(config)})
    onnx.save(model, path)
    return path


def write_manifest(directory, **fields):
    (directory / "manifest.json").write_text(json.dumps(fields))


def load_user_config(directory, **manifest):
    (directory / "nod.py").write_text(USER_TASK)
    return merge_document(config_for(load_task(directory / "nod.py")), {"manifest": manifest})


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_policy_resolves_to_the_slot_mode_and_task_in_its_manifest(name):
    manifest = json.loads(shipped()[name].with_name("manifest.json").read_text())
    deployment = Deployment.resolve(name)
    assert deployment.slot == manifest["slot"]
    assert deployment.task == manifest["training"]["task_id"]
    assert deployment.bench.board.policy.mode == manifest["mode"]


@pytest.mark.parametrize(
    ("options", "expected_slot", "expected_task"),
    [
        ({}, "walk", "walk"),
        ({"slot": "kick_right"}, "kick_right", "kick_right"),
        ({"slot": "stand"}, "stand", "standup"),
        ({"task": "ground_pick"}, "ground_pick", "ground_pick"),
        ({"mode": "roller"}, "walk", "rollers"),
        ({"slot": "walk", "task": "roulade"}, "walk", "walk"),
        ({"skill": Skill("wave", 1.0)}, "wave", ""),
    ],
)
def test_the_destination_picks_the_trials_of_a_file_without_metadata(
    tmp_path, options, expected_slot, expected_task
):
    deployment = Deployment.resolve(onnx_fixtures.linear(tmp_path / "p.onnx"), **options)
    assert (deployment.slot, deployment.task) == (expected_slot, expected_task)
    assert {trial.slot for trial in deployment.sample_trials()} == {expected_slot}


def test_an_unknown_slot_is_refused_with_the_valid_ones():
    with pytest.raises(UsageError, match="Did you mean 'kick_left'"):
        Deployment.resolve("kick_left", slot="kick_lfet")


def test_a_waddler_file_is_evaluated_on_the_robot_that_it_was_trained_for(tmp_path):
    trained = RobotConfig(head_payload=0.3)
    path = write_trained_policy(tmp_path / "p.onnx", Config(robot=trained))
    deployment = Deployment.resolve(path)
    assert (
        deployment.bench.robot == Deployment.from_bench(path, None, Bench(threads=1)).bench.robot == trained
    )
    assert Deployment.resolve(path, robot={"gears": "metal"}).bench.robot == replace(trained, gears="metal")
    assert Deployment.resolve(path, robot=RobotConfig()).bench.robot == RobotConfig()
    assert Deployment.from_bench(path, None, Bench(RobotConfig())).bench.robot == RobotConfig()

    evaluation = replace(deployment, task="").evaluate(repeats=1)
    assert not evaluation.safe
    assert evaluation.robot == "the robot that it was trained for (head_payload = 0.3)"


def test_a_training_scene_is_used_if_present_and_never_described_by_its_path(tmp_path):
    scene = tmp_path / "private" / "scene.xml"
    path = write_trained_policy(tmp_path / "p.onnx", Config(robot=RobotConfig(model=str(scene))))
    assert Deployment.resolve(path).bench.robot.model == ""
    assert "WITHOUT its robot.model scene.xml" in Deployment.resolve(path).robot_description
    scene.parent.mkdir()
    scene.touch()
    assert Deployment.resolve(path).bench.robot.model == str(scene)
    assert Deployment.resolve(path).robot_description.endswith("(model = scene.xml)")


def test_a_skill_is_tried_for_its_duration_and_unwind_and_then_hands_back(tmp_path):
    path = onnx_fixtures.linear(tmp_path / "policy.onnx")
    write_manifest(
        tmp_path, name="wave", kind="episodic", duration_s=4, unwind_s=1.5, command={"idle": [1, 0, 0]}
    )
    deployment = Deployment.resolve(path)
    assert deployment.bench.board.skills[-1].unwind == (1, 0, 0)
    trial = deployment.sample_trials()[0]
    assert (trial.requests, trial.tilt_exempt, trial.seconds) == (((2.5, "wave"),), (2.5, 8.0), 10.0)


def test_a_seated_skill_starts_seated(tmp_path):
    config = load_user_config(tmp_path, entry_pose="seated")
    deployment = Deployment.resolve(write_trained_policy(tmp_path / "p.onnx", config))
    assert replace(deployment, task="").sample_trials()[0].requests == ((0.0, "sit_toggle"), (2.5, "nod"))
    r = run_trials(deployment.model, deployment.sample_trials()[:1], deployment.bench, 0)
    assert r.live[0, 0] and r.height[0, 0] < 0.075


def test_a_user_task_runs_with_the_scale_and_commands_of_its_manifest(tmp_path):
    """The policy's first action is its first command value, and its head yaw action is constant."""
    weights = np.zeros((61, 14))
    weights[48, 0] = 0.01
    weights[5, 7] = -0.4  # Gravity's z is -1.
    path = onnx_fixtures.linear(tmp_path / "p.onnx", weights)

    def run_task_trial(**manifest):
        deployment = Deployment.from_config(
            Deployment.resolve(path).model, load_user_config(tmp_path, **manifest)
        )
        return run_trials(deployment.model, deployment.sample_trials()[:1], deployment.bench, 0)

    half, full = (run_task_trial(action_scale=scale).joint_angles[0, -1, 7] for scale in (0.5, 1.0))
    assert (half, full) == pytest.approx((0.2, 0.4), abs=0.04)
    unwinding = run_task_trial(duration_s=0.1, unwind_s=1.0, idle=(2, 0, 0))
    assert 100 * unwinding.actions[0, [0, 4, 5, 19], 0] == pytest.approx([0, 0, 2, 2])
    phased = run_task_trial(encoding="phase", period_s=0.8)
    assert 100 * phased.actions[0, [0, 10], 0] == pytest.approx([1, 0], abs=1e-4)  # cos(2π t / period)


def test_a_user_task_keeps_its_own_safety_rows_and_needs_no_file_for_the_generic_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("waddler.envs.tasks.specs.safety.TRIALS_PER_REPEAT", 1)
    path = write_trained_policy(tmp_path / "p.onnx", load_user_config(tmp_path, duration_s=0.2))
    rows = {row.name: row.verdict for row in Deployment.resolve(path).evaluate(repeats=1).rows}
    assert (
        rows.items()
        >= {"fall_rate": "safe", "falls": "safe", "task_stall": "safe", "success": "good"}.items()
    )
    del TASKS["nod"]
    deployment = Deployment.resolve(path)
    assert (deployment.slot, deployment.task) == ("nod", "") and "--task FILE.py" in deployment.notes[0]


def test_the_phase_driven_case_runs_in_the_pick_slot():
    config = config_for(load_task(shared("cases/dance.py")))
    deployment = Deployment.from_config(Deployment.resolve("walk").model, config)
    assert {(t.slot, t.requests) for t in deployment.sample_trials()} == {
        ("ground_pick", ((0.0, "ground_pick"),))
    }


def test_a_board_in_roller_mode_overrides_the_manifest():
    board = Deployment.resolve("rollers").bench.board
    assert all(trial.skates for trial in Deployment.resolve("walk", board=board).sample_trials())
    on_feet = Deployment.resolve("rollers", board=RobotdConfig(), mode="walk")
    assert not any(trial.skates for trial in on_feet.sample_trials())


@pytest.mark.parametrize(("robot", "expected_category"), [(None, "safe"), ({"gears": "metal"}, "caution")])
def test_a_recorded_unsafe_result_is_kept(tmp_path, robot, expected_category):
    shutil.copy(find_policy("kick_left"), tmp_path / "policy.onnx")
    write_manifest(tmp_path, slot="kick_left", eval={"task": "kick_left", "safe": False})
    (row,) = Deployment.resolve(tmp_path, robot=robot).list_manifest_rows()
    assert (row.name, row.verdict, row.passed) == ("recorded_safe", expected_category, False)
