import json
import shutil
import subprocess
import sys

import numpy as np
import onnx_fixtures
import pytest
from outside import outside

from waddler.board.robotd import RobotdConfig, Skill
from waddler.deploy_check.verdict import CheckReport
from waddler.envs.tasks.specs import capabilities
from waddler.errors import WaddlerError
from waddler.evaluate import Deployment, Evaluation, Row
from waddler.policies import find_policy
from waddler.robot.gate import NO_TRIALS, run_gate

PASSED_CHECK = CheckReport("", "", None)


def write_kick(directory, **manifest):
    shutil.copy(find_policy("kick_left"), directory / "policy.onnx")
    (directory / "manifest.json").write_text(
        json.dumps({"name": "punt", "kind": "episodic", "duration_s": 0.5} | manifest)
    )
    return directory / "policy.onnx"


def test_the_gate_runs_without_torch_when_trials_are_off():
    code = (
        "import sys; sys.modules['torch'] = sys.modules['mujoco'] = None\n"
        "from waddler.policies import find_policy; from waddler.robot.gate import run_gate\n"
        "from waddler.deploy_check.verdict import CheckReport\n"
        "options = {'check_report': CheckReport('', '', None)}\n"
        "print(run_gate(find_policy('walk'), trials=False, **options).verdict, flush=True)\n"
        "run_gate(find_policy('walk'), **options)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert process.stdout.strip() == NO_TRIALS
    assert "add --no-trials" in process.stderr.splitlines()[-1]


def test_a_file_that_fails_check_is_refused(tmp_path):
    with pytest.raises(WaddlerError, match="fails `waddler check`"):
        run_gate(onnx_fixtures.linear(tmp_path / "p.onnx", np.zeros((51, 14))), trials=False)


def test_a_skill_is_refused_as_the_gait_with_the_trial_and_the_robot():
    with pytest.raises(
        WaddlerError, match=r"(?s)not safe as walk.*tracking trial 0 .* nominal robot, fell at"
    ):
        run_gate(find_policy("roulade"), slot="walk", safety_only=True, check_report=PASSED_CHECK)
    with pytest.raises(WaddlerError, match="not safe as the gait"):
        run_gate(find_policy("roulade"), slot="walk", trials=False, check_report=PASSED_CHECK)


@pytest.mark.parametrize("trials", [True, False])
def test_a_recorded_unsafe_result_is_refused_though_the_generic_trials_pass(tmp_path, trials):
    path = write_kick(tmp_path, eval={"task": "punt", "safe": False})
    with pytest.raises(WaddlerError, match=r"evaluation (recorded )?in") as error:
        run_gate(path, trials=trials, safety_only=True, check_report=PASSED_CHECK)
    assert "Fall rate" not in str(error.value)


def test_a_gait_is_compared_with_the_stock_gait_and_each_loss_is_listed(monkeypatch, tmp_path):
    caution = Row("stall", "Stall", "caution", 1.5, 1.0, None)
    monkeypatch.setattr(Deployment, "evaluate", lambda self, **_: Evaluation("walk", 1, (caution,), ()))
    monkeypatch.setattr(capabilities, "PUSH_COUNT", 24)
    monkeypatch.setattr(capabilities, "HAND_BACK_COUNT", 12)
    (tmp_path / "broken.onnx").write_text("not a model")
    installed = {
        "walk": outside("official/velstand.onnx"),
        "kick_right": outside("official/ball_kick_right.onnx"),
        "kick_left": tmp_path / "broken.onnx",
    }
    result = run_gate(
        find_policy("walk"), board=RobotdConfig(), installed=installed, check_report=PASSED_CHECK
    )
    assert [loss.partition(".")[0] for loss in result.losses] == [
        "push recovery",
        "head range",
        "body pose",
        "getting up",
        "hand-back from kick_right",
    ]
    assert result.cautions[0] == "Stall: 1.5 (limit <= 1)" and "after kick_right" in result.cautions[1]
    assert any("kick_left policy cannot be loaded" in note for note in result.notes)
    (speed_line,) = [line for line in result.comparison_lines if line.startswith("Forward speed")]
    current_speed, candidate_speed = map(float, speed_line.split()[-2:])
    assert current_speed < 0.2 < candidate_speed
    assert json.loads(json.dumps(result.as_json()))["losses"] == result.losses


def test_a_replaced_skill_runs_with_its_own_settings_and_a_row_that_only_it_passes_is_a_loss(
    monkeypatch, tmp_path
):
    def evaluate(deployment, **_):
        duration = next(skill.duration for skill in deployment.bench.board.skills if skill.name == "punt")
        return Evaluation("", 1, (Row("success", "Duration", "good", duration, None, 1.0),), ())

    monkeypatch.setattr(Deployment, "evaluate", evaluate)
    board = RobotdConfig().with_skill(Skill("punt", 2.0))
    installed = {"punt": find_policy("kick_right")}
    result = run_gate(write_kick(tmp_path), board=board, installed=installed, check_report=PASSED_CHECK)
    assert result.losses == ["success. Duration: from 2.00 to 0.50"]
