import json

import numpy as np
import pytest
from onnx_fixtures import FakeClock, linear, lstm

from waddler.deploy_check import (
    BenchLink,
    Loop,
    PolicyBank,
    Recorder,
    Step,
    read_trace,
    rehearse,
    write_trace,
)
from waddler.errors import UsageError


def test_without_a_trace_it_runs_1000_level_steps_that_see_the_previous_action(tmp_path):
    weights = np.zeros((61, 14))
    weights[5], weights[34:48] = -1, 0.5 * np.eye(14)
    report = rehearse(linear(tmp_path / "p.onnx", weights), clock=FakeClock())
    assert list(report) == ["steps", "latency_ms", "over_20_ms", "actions", "scope"]
    assert (report["steps"], report["over_20_ms"]) == (1000, 0)
    assert [action[0] for action in report["actions"][:3]] == [1, 1.5, 1.75]


def test_reset_acts_before_its_step_and_null_entries_survive_a_round_trip(tmp_path):
    obs = np.full(61, 0.2)
    write_trace(tmp_path / "t.json", [Step(obs), Step(obs), Step(obs, True), None])
    assert json.loads((tmp_path / "t.json").read_text())[2:] == [{"obs": [0.2] * 61, "reset": True}, None]
    first, second, third, _ = rehearse(lstm(tmp_path / "p.onnx"), read_trace(tmp_path / "t.json"))["actions"]
    assert first == third != second


def test_a_recorded_loop_replays_to_the_same_actions(tmp_path):
    policy, recorder, actions = lstm(tmp_path / "p.onnx"), Recorder(), []
    loop = Loop(PolicyBank({"walk": policy}), BenchLink(), FakeClock(), driving=True)

    def on_tick(frame):
        recorder(frame)
        if not frame.failed:
            actions.append(loop.controller.tick.last_action[0].tolist())
        loop.link.imu[0] = np.nan if loop.ticks == 5 else 0

    loop.run(0.4, on_tick)
    write_trace(tmp_path / "t.json", recorder.trace)
    assert len(actions) == 19
    assert rehearse(policy, read_trace(tmp_path / "t.json"))["actions"] == actions


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        ([], "non-empty array"),
        ([None, [0] * 61], 'entry 1 has no "obs"'),
        ([{"obs": [0] * 51}], "has 51 values"),
        ([{"obs": [float("nan")] * 61}], "not a finite number"),
        ([{"obs": [0] * 61, "reset": "no"}], "not true or false"),
    ],
)
def test_a_bad_trace_names_its_entry(tmp_path, trace, message):
    (tmp_path / "t.json").write_text(json.dumps(trace), encoding="utf-8-sig")
    with pytest.raises(UsageError, match=message):
        read_trace(tmp_path / "t.json")
