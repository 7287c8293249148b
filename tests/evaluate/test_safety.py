"""The Safe verdict, calibrated from both sides: the official policies pass, and injected faults fail."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import planted
import pytest
from onnx import helper
from outside import outside
from recordings import recording

from waddler.board.robotd import RobotdConfig
from waddler.configs import Config, WalkConfig
from waddler.configs.document import to_toml
from waddler.configs.walk import CommandLimits
from waddler.envs.tasks.specs.safety import build_safety_spec
from waddler.evaluate import Deployment, scoring
from waddler.policies import find_policy

OFFICIAL_POLICIES = [
    ("velstand", "walk", "walk"),
    ("alpha_walking", "walk", "walk"),
    ("alpha_stand", "stand", "walk"),
    ("alpha_sitstand", "sitstand", "walk"),
    ("alpha_ground_pick", "ground_pick", "walk"),
    ("ball_kick_left", "kick_left", "walk"),
    ("ball_kick_right", "kick_right", "walk"),
    ("roulade", "roulade", "walk"),
    ("roller", "walk", "roller"),
    ("roller_crouch", "ground_pick", "roller"),
]


def evaluate_safety(policy, **options):
    return replace(Deployment.resolve(policy, threads=1, **options), task="").evaluate(repeats=1)


def list_failed_rows(evaluation):
    return [row.name for row in evaluation.missed]


@pytest.mark.parametrize(("name", "slot", "mode"), OFFICIAL_POLICIES)
def test_each_official_policy_is_safe_in_its_own_slot(name, slot, mode):
    gait = outside("official/roller.onnx" if mode == "roller" else "official/velstand.onnx")
    evaluation = evaluate_safety(
        outside(f"official/{name}.onnx"), slot=slot, mode=mode, neighbors={"walk": gait}
    )
    assert list_failed_rows(evaluation) == []


def test_a_miswired_gait_is_unsafe(tmp_path):
    evaluation = evaluate_safety(planted.legs_swapped(tmp_path / "p.onnx"))
    assert not evaluation.safe and not evaluation["fall_rate"].passed


def test_a_skill_in_the_gait_slot_is_unsafe_without_its_metadata(tmp_path):
    evaluation = evaluate_safety(planted.affine(tmp_path / "p.onnx", gait="roulade"), slot="walk")
    assert evaluation["fall_rate"].value > 0.9


def test_a_roll_in_a_kick_slot_is_unsafe():
    assert list_failed_rows(evaluate_safety("roulade", slot="kick_left")) == ["fall_rate"]


def test_a_fall_in_the_roll_slot_is_unsafe_though_the_gait_gets_up(tmp_path):
    evaluation = evaluate_safety(planted.negated(tmp_path / "p.onnx", 3), slot="roulade")
    assert evaluation["fall_rate"].value > 0.5


@pytest.mark.parametrize(("scale", "is_safe"), [(0.9, True), (2.7, False)])
def test_a_skill_runs_at_the_scale_in_its_manifest(tmp_path, scale, is_safe):
    shutil.copy(find_policy("kick_left"), tmp_path / "policy.onnx")
    manifest = {"name": "punt", "kind": "episodic", "duration_s": 0.5, "action_scale": scale}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    evaluation = evaluate_safety(tmp_path)
    assert (evaluation.slot, evaluation.safe) == ("punt", is_safe)


def test_a_gait_that_falls_at_full_stick_is_unsafe_whatever_range_its_metadata_declares(tmp_path):
    """Above a turn command of 1.2 rad/s, which only the stick trials send, both ankles get an offset."""
    nodes = [
        helper.make_node("Gemm", ["obs", "turn", "threshold"], ["excess"]),
        helper.make_node("Relu", ["excess"], ["active"]),
        helper.make_node("Gemm", ["active", "ankles", "walk/actions"], ["actions"]),
    ]
    ankles = 5 * (np.eye(14)[[4]] - np.eye(14)[[13]])
    constants = {"turn": np.eye(61)[:, [50]], "threshold": [-1.2], "ankles": ankles}
    path = planted.wrap(
        tmp_path / "p.onnx", [helper.make_node("Identity", ["obs"], ["walk/obs"])], nodes, constants
    )
    default_trials = replace(Deployment.resolve(path), task="").sample_trials()

    model = onnx.load(path)
    narrow_config = Config(walk=WalkConfig(limits=CommandLimits(0.05, 0.05, 0.05, 0.1)))
    helper.set_model_props(model, {"waddler_version": "0.1.0", "config": to_toml(narrow_config)})
    onnx.save(model, path)
    manifest = {
        "name": "slow",
        "training": {"task_id": "kick_left"},
        "eval": {"safe": True},
        "action_scale": 0.1,
    }
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))

    assert replace(Deployment.resolve(path), task="").sample_trials() == default_trials
    evaluation = evaluate_safety(path)
    assert list_failed_rows(evaluation) == ["stick_fall_rate"]
    assert evaluation["stick_fall_rate"].worst_trial.group == "stick"


@pytest.mark.parametrize(("fall_probability", "is_safe"), [(0.0, True), (0.03, True), (0.22, False)])
def test_the_verdict_does_not_depend_on_the_seed(monkeypatch, fall_probability, is_safe):
    """The simulation is replaced by independent falls with a known probability."""

    def run_trials(model, trials, bench, seed):
        r = recording([replace(trial, seconds=0.02, script=()) for trial in trials])
        r.fell[:] = np.random.default_rng(seed).random(len(trials)) < fall_probability
        return r

    monkeypatch.setattr(scoring, "run_trials", run_trials)
    monkeypatch.setattr(scoring, "extract_traces", lambda recording: None)
    spec = build_safety_spec("kick_left", RobotdConfig())
    results = [scoring.run_safety_spec(None, spec, None, seed, repeats=3) for seed in range(40)]
    assert {result.rows[0].passed for result in results} == {is_safe}
    expected_counts = {48, 96, 144, 192} if fall_probability else {48}
    assert {len(result.trials) for result in results} <= expected_counts
