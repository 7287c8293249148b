from dataclasses import replace

import numpy as np
import onnx_fixtures
import planted
import pytest
from onnx import helper
from outside import shared

from waddler.board.layout import MOUTH_LAYOUT
from waddler.board.robotd import RobotdConfig
from waddler.board.settings import TickSettings
from waddler.configs import NOMINAL, RobotConfig
from waddler.envs.tasks.specs.walk import LYING, WALK_ROWS
from waddler.envs.trial import Trial
from waddler.evaluate import Bench, run_trials
from waddler.evaluate.runner import disable_action_filter
from waddler.evaluate.staging import needs_fallback_model
from waddler.evaluate.verdict import score

BENCH = Bench(threads=1)
TRIALS = [Trial("walk", NOMINAL, 0.6, ((0.0, (vx,)),)) for vx in (0.3, -0.2, 0.1)]


def test_a_file_with_a_fixed_batch_moves_each_robot_as_a_dynamic_one_does(tmp_path):
    fixed = run_trials(planted.affine(tmp_path / "p.onnx", batch=1), TRIALS, BENCH, 0)
    np.testing.assert_allclose(fixed.qpos, run_trials("walk", TRIALS, BENCH, 0).qpos, atol=2e-3)
    assert np.abs(fixed.qpos[0] - fixed.qpos[1]).max() > 0.05


def test_each_robot_has_its_own_recurrent_state(tmp_path):
    """This file keeps the walk's last action in h, where the walk itself gets it from the board."""
    recurrent = planted.with_own_filter(tmp_path / "p.onnx", scale=0.9, legs=1.0, head=1.0)
    scaled = replace(BENCH, board=RobotdConfig(TickSettings(legs_lowpass=1.0, head_lowpass=1.0)))
    actual = run_trials(recurrent, TRIALS, disable_action_filter(BENCH), 0)
    expected = run_trials("walk", TRIALS, scaled, 0)
    np.testing.assert_allclose(actual.qpos, expected.qpos, atol=2e-3)


def test_a_hard_push_is_a_fall_and_ends_the_trial():
    r = run_trials("walk", [Trial("push", NOMINAL, 1.5, push=(0.2, v, 0.0)) for v in (0.0, 3.0)], BENCH, 0)
    assert r.fell.tolist() == [False, True] and r.live[:, -1].tolist() == [True, False]


def test_a_failed_inference_is_a_fall_in_a_lying_trial(tmp_path):
    """The square root is NaN once the robot lies on its front. The trials keep their order across batches."""
    nodes = [
        helper.make_node("Gemm", ["obs", "weights", "bias"], ["x"]),
        helper.make_node("Sqrt", ["x"], ["actions"]),
    ]
    constants = {"weights": -1e-6 * np.outer(np.eye(61)[3], np.ones(14)), "bias": np.full(14, 0.5e-6)}
    tensors = [[onnx_fixtures.tensor(name, [1, width])] for name, width in (("obs", 61), ("actions", 14))]
    path = onnx_fixtures.save(tmp_path / "p.onnx", nodes, *tensors, constants)
    trials = [Trial("lying", NOMINAL, 0.3, lying=LYING[0]), Trial("stand", NOMINAL, 0.1)]
    r = run_trials(path, trials, BENCH, 0)
    assert r.trials.tolist() == trials and r.fell.tolist() == [True, False]
    assert score(r, [WALK_ROWS["falls"]])[0].value == 1


def test_a_request_that_the_board_refuses_fails_the_trial():
    trial = Trial("sit", NOMINAL, 0.2, slot="sitstand", requests=((0.1, "sit_toggle"),))
    r = run_trials("sitstand", [trial, replace(trial, skates=True, gait="rollers")], BENCH, 0)
    assert r.fell.tolist() == [False, True]


@pytest.mark.parametrize(("bias", "is_paused"), [(-10.0, False), (10.0, True)])
def test_the_pickup_classifier_pauses_the_policy(tmp_path, bias, is_paused):
    classifier = onnx_fixtures.pickup_classifier(tmp_path / "pickup.onnx", np.zeros((50, 63)), bias)
    r = run_trials(
        "walk", [Trial("walk", NOMINAL, 2.0, ((0.0, (0.2,)),))], replace(BENCH, pickup_model=classifier), 0
    )
    assert r.paused[r.live].any() == is_paused


def test_a_policy_that_owns_the_mouth_moves_the_simulated_mouth(tmp_path):
    metadata = MOUTH_LAYOUT.get_metadata(owns_mouth=True)
    path = onnx_fixtures.linear(
        tmp_path / "p.onnx", -0.4 * np.outer(np.eye(65)[5], np.eye(15)[9]), metadata=metadata
    )
    r = run_trials(
        path, [Trial("stand", NOMINAL, 0.4)], Bench(RobotConfig(generation="production"), threads=1), 0
    )
    assert r.mouth_angle[0, 0] < 0 and r.mouth_angle[0, -1] > 0.2


@pytest.mark.parametrize(
    ("name", "falls_back"), [("standin_walk.xml", True), ("standin_groundcontact.xml", False)]
)
def test_another_model_walks_and_lies_down(name, falls_back):
    bench = replace(BENCH, robot=RobotConfig(model=str(shared(f"robot/{name}"))))
    trials = [Trial("walk", NOMINAL, 2.0, ((0.5, (0.2,)),)), Trial("lying", NOMINAL, 2.0, lying=LYING[0])]
    r = run_trials("walk", trials, bench, 0)
    assert needs_fallback_model(bench.robot, trials[1]) == falls_back
    assert not r.fell.any() and r.qpos[0, -1, 0] > 0.1 and 0 < r.height[1, -1] < 0.09
