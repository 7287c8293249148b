import json

import numpy as np
import pytest
from onnx_fixtures import FakeClock, accumulator, linear, lstm, node, save, tensor
from outside import outside

from waddler.board.joints import HOME, JOINT_NAMES
from waddler.board.robotd import RobotdConfig, read_robotd_config
from waddler.board.settings import UNFILTERED, TickSettings
from waddler.board.wire import WIRE_NAMES
from waddler.deploy_check import Step, check, read_trace
from waddler.deploy_check.verdict import check_cost
from waddler.errors import UsageError

NAMES, POSE = ",".join(JOINT_NAMES), ",".join(f"{angle:.3f}" for angle in HOME)
TERMS = "base_ang_vel,projected_gravity,joint_pos,joint_vel,actions,command,head_command,body_command"
MJLAB_METADATA = {
    "observation_names": TERMS,
    "observation_terms_scale": "1.000,1.000;1.000;1.000" + ",1.000" * 6,
    "observation_terms_history_length": ",".join(["0.000"] * 8),
    "observation_terms_clip": "-100.000;100.000" + ",-inf;inf" * 7,
}


def list_findings(report):
    return [f"{finding.level} {finding.check} {finding.source}" for finding in report.findings]


def make_weights(column, weight):
    """The weights of a valid policy, except for `weight` on one observation."""
    weights = np.eye(61, 14)
    weights[column] = weight
    return weights


@pytest.mark.parametrize(
    "build",
    [
        linear,
        lstm,
        lambda p: linear(p, 1e-7 * np.random.default_rng(0).normal(size=(61, 14))),
        lambda p: linear(p, ir=11, opset=23),
        lambda p: accumulator(p, keep=0.99),
        lambda p: linear(
            p, metadata={"joint_names": NAMES, "default_joint_pos": POSE, "action_scale": "0.9"}
        ),
        lambda p: linear(p, metadata={"joint_names": f"passive_a,{NAMES}", "default_joint_pos": f"9,{POSE}"}),
        lambda p: linear(p, metadata={"joint_names": str(JOINT_NAMES), "default_joint_pos": str(HOME)}),
        lambda p: linear(p, metadata={"joint_names": json.dumps([f"robot/{name}" for name in JOINT_NAMES])}),
        lambda p: linear(p, metadata={"default_joint_pos": repr(np.float32(HOME))}),
        lambda p: linear(p, metadata={"default_joint_pos": str(np.array(HOME))}),
        lambda p: linear(p, metadata={"default_joint_pos": str(list(np.float32(HOME)))}),
        lambda p: linear(p, metadata={"action_scale": "1.0"}),
        lambda p: linear(p, metadata=MJLAB_METADATA),
        lambda p: linear(p, metadata={"observation_names": "gyro,gravity,q,qd,last_action,phase,padding"}),
        lambda p: linear(p, np.eye(65, 15), metadata={"joint_names": ",".join(WIRE_NAMES)}),
    ],
)
def test_a_valid_file_has_no_findings(tmp_path, build):
    report = check(build(tmp_path / "p.onnx"), 0.2, clock=FakeClock())
    assert (list_findings(report), report.ok, report.loop.ticks) == ([], True, 10)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda p: linear(p, external=True), "external_weights"),
        (lambda p: linear(p, np.zeros((61, 14)), bias=0.1), "ignores_input"),
        (lambda p: linear(p, then="Sqrt"), "non_finite"),
        (lambda p: linear(p, make_weights(5, 1.0), bias=0.0, then="Acos"), "non_finite"),
        (lambda p: linear(p, make_weights(5, 1000.0)), "absurd_actions"),
        (accumulator, "unbounded_state"),
        (lambda p: accumulator(p, add=1e-3), "unbounded_state"),
        (lambda p: accumulator(p, keep=1.1), "unbounded_state"),
        (lambda p: linear(p, metadata={"joint_names": ",".join(JOINT_NAMES[::-1])}), "metadata"),
        (lambda p: linear(p, metadata={"joint_names": "a,b"}), "metadata"),
        (lambda p: linear(p, metadata={"default_joint_pos": POSE.replace("0.453", "0.5")}), "metadata"),
        (lambda p: linear(p, metadata={"default_joint_pos": "nan"}), "metadata"),
        (lambda p: linear(p, metadata={"action_scale": "1,0.5"}), "metadata"),
        (lambda p: linear(p, metadata={"board_settings": "[1]"}), "metadata"),
    ],
)
def test_a_file_that_the_board_loads_can_still_fail_our_checks(tmp_path, build, name):
    report = check(build(tmp_path / "p.onnx"), 0)
    assert (list_findings(report), report.board_loads, report.ok) == ([f"fail {name} waddler"], True, False)


@pytest.mark.parametrize(("options", "message"), [({"ir": 12}, "IR version is 12"), ({"opset": 24}, "is 24")])
def test_a_format_past_runtime_1_23_fails_whichever_runtime_is_here(tmp_path, options, message):
    report = check(linear(tmp_path / "p.onnx", **options), 0)
    assert not report.ok and message in report.findings[0].message


def test_a_policy_that_ignores_its_sensors_is_a_warning(tmp_path):
    assert list_findings(check(linear(tmp_path / "p.onnx", np.eye(61, 14, -47)), 0)) == [
        "warn ignores_sensors waddler"
    ]


@pytest.mark.parametrize(
    ("build", "manifest", "findings"),
    [
        (lstm, {"model_api": 2, "obs_len": 61, "kind": "perpetual"}, []),
        (lstm, {"model_api": 1}, ["fail manifest waddler"]),
        (linear, {"obs_len": 51}, ["fail manifest board"]),
        (linear, {"chain": "false", "mode": ["roller"]}, ["fail manifest board"] * 2),
        (linear, {"obs_len": 65, "action_len": 15}, ["fail manifest waddler"] * 2),
        (linear, {"obs_len": 51, "mode": "roller", "sha256": "0" * 64}, ["warn manifest waddler"]),
        (lambda p: linear(p, np.eye(65, 15)), {"model_api": 3, "obs_len": 65, "action_len": 15}, []),
        (lambda p: linear(p, np.eye(65, 15)), {"model_api": 2}, ["fail manifest waddler"]),
        (lambda p: linear(p, np.eye(65, 15)), {"mouth": "policy"}, ["warn manifest waddler"]),
        (lambda p: linear(p, metadata={"action_scale": "1.0"}), {"mode": "roller", "action_scale": 0.8}, []),
        (linear, {"mode": "roller", "command": {"period_s": 5}}, []),
        (linear, {"mode": "roller", "command": {"period_s": 4}}, ["warn settings waddler"]),
        (linear, {"model_api": 2, "robot": {"control_hz": 100}}, ["warn manifest waddler"] * 2),
        (linear, {"duration_s": 1, "command": {"period_s": 4, "end_phase": 0.7}}, ["warn manifest waddler"]),
        (
            lambda p: linear(p, make_weights(53, 100.0)),
            {"kind": "perpetual"},
            ["warn absurd_actions waddler"],
        ),
        (lambda p: linear(p, make_weights(53, 100.0)), {"kind": "episodic"}, []),
    ],
)
def test_the_manifest_is_checked_against_the_graph(tmp_path, build, manifest, findings):
    build(tmp_path / "policy.onnx")
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert list_findings(check(tmp_path, 0)) == findings


def test_other_training_settings_give_the_lines_that_remove_the_warning(tmp_path):
    path = linear(tmp_path / "p.onnx", metadata={"board_settings": json.dumps(UNFILTERED)})
    (warning,) = check(path, 0).findings
    assert warning.level == "warn" and "[policy]\naction_scale = 1.0\n" in warning.cause
    assert list_findings(check(path, 0, RobotdConfig(TickSettings(**UNFILTERED)))) == []


def test_the_timing_verdict_is_on_the_policys_cost_and_a_busy_machine_only_warns(tmp_path):
    levels = [[finding.level for finding in check_cost(cost, 50)] for cost in (0.0019, 0.0021, 0.0101)]
    assert levels == [[], ["warn"], ["fail"]]
    report = check(linear(tmp_path / "p.onnx"), 1, clock=FakeClock(oversleep=0.05))
    assert (list_findings(report), report.ok) == (["warn loop waddler"], True) and report.loop.missed > 25


def test_a_trace_that_breaks_the_network_fails_the_check(tmp_path):
    report = check(linear(tmp_path / "p.onnx", bias=9, then="Sqrt"), 0, replay=[Step(np.full(61, -10.0))])
    assert list_findings(report) == ["fail rehearsal board"]


@pytest.mark.parametrize("weights", [make_weights(20, 100.0), make_weights(34, 1.2), make_weights(34, 9.0)])
def test_large_open_loop_actions_only_warn(tmp_path, weights):
    report = check(linear(tmp_path / "p.onnx", weights), 0)
    assert list_findings(report) == ["warn absurd_actions waddler"]
    assert "waddler eval" in report.findings[0].cause


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "level"),
    [
        ("RandomNormalLike", {}, {}, "fail"),
        ("RandomUniformLike", {}, {"seed": 1.0}, "fail"),
        ("Dropout", {"ratio": 0.5, "training": False}, {}, "warn"),
    ],
)
def test_a_random_node_is_named(tmp_path, operator, constants, attributes, level):
    nodes = [
        node("MatMul", ["obs", "weights"], ["mean"]),
        node(operator, ["mean", *constants], ["noise"], name="sampler", **attributes),
        node("Add", ["mean", "noise"], ["actions"]),
    ]
    tensors = [tensor("obs", [1, 61])], [tensor("actions", [1, 14])]
    report = check(save(tmp_path / "p.onnx", nodes, *tensors, {"weights": np.eye(61, 14), **constants}), 0)
    assert list_findings(report) == [f"{level} random_node waddler"]
    assert f"{operator} 'sampler'" in report.findings[0].message


@pytest.mark.parametrize(
    ("key", "value", "level", "message"),
    [
        (
            "names",
            "base_ang_vel,projected_gravity,command,joint_pos",
            "fail",
            "'command' at index 2, where the board has joint_pos",
        ),
        ("names", "['gravity', 'gyro']", "fail", "'gravity' at index 0"),
        ("names", "base_ang_vel,imu_lin_acc", "fail", "'imu_lin_acc', which the board does not observe"),
        (
            "names",
            TERMS.replace("command,head_command", "head_command,command"),
            "fail",
            "'command' at index 6",
        ),
        ("terms_scale", "0.25,1,1,0.05,1,1,1,1", "fail", "base_ang_vel by 0.25, joint_vel by 0.05"),
        ("terms_scale", "1,1,1,1,1,2;2;0.25,1,1", "fail", "command by 2;2;0.25"),
        ("terms_scale", "[1, 1, 1, 1, 1, [2, 2, 0.25], 1, 1]", "fail", "command by [2, 2, 0.25]"),
        ("terms_history_length", "0,0,3,0,0,0,0,0", "fail", "3 frames of joint_pos"),
        ("terms_clip", "-inf;inf," * 4 + "-1;1" + ",-inf;inf" * 3, "warn", "limits actions to -1;1"),
    ],
)
def test_a_declared_observation_term_that_differs_is_named(tmp_path, key, value, level, message):
    path = linear(tmp_path / "p.onnx", metadata=MJLAB_METADATA | {f"observation_{key}": value})
    (finding,) = check(path, 0).findings
    assert (finding.level, finding.check) == (level, "metadata") and message in finding.message


def test_the_official_policies_have_no_findings_under_the_stock_config():
    config = read_robotd_config(outside("official/robotd.toml"))
    paths = [path for path in outside("official").glob("*.onnx") if path.stem != "pickup_detector"]
    assert len(paths) == 10
    assert [finding.message for path in paths for finding in check(path, 0, config).findings] == []


def test_a_mouth_policys_trace_has_65_values_and_replays_only_in_that_layout(tmp_path):
    policy, trace = linear(tmp_path / "p.onnx", np.eye(65, 15)), tmp_path / "trace.json"
    check(policy, 0.1, record=trace, clock=FakeClock())
    assert np.shape(check(policy, 0, replay=read_trace(trace)).rehearsal["actions"]) == (5, 15)
    with pytest.raises(UsageError, match="has 65 values"):
        check(linear(tmp_path / "legacy.onnx"), 0, replay=read_trace(trace))
