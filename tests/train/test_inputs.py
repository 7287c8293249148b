"""A run's input files: their paths stay on the machine, and a resume verifies their content."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import gymnasium
import pytest
from tiny_runs import fake_evaluate, load_latest, make_tiny_config, resume_run

import waddler.sim
from waddler.cli import main
from waddler.configs.document import read_run_config
from waddler.envs import config_for
from waddler.envs.tasks import TASKS
from waddler.errors import UsageError
from waddler.export import export_bundle
from waddler.train import checkpoint_evaluator, resume, train

pytestmark = pytest.mark.usefixtures("fake_evaluation")

TASK_FILE = """
from waddler.envs import BasicTask, success_spec


class Hold(BasicTask):
    spec = success_spec(lambda recording: recording.height[:, -1] > 0.1, seconds=1)

    def score(self, motion, action_change):
        return {"height": 1.0 * motion.height}, motion.height < 0.05
"""


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The working directory, with a scene that includes the robot's model."""
    (tmp_path / "private_models").mkdir()
    model = Path(waddler.sim.__file__).with_name("production.xml")
    shutil.copy(model, tmp_path / "private_models" / "robot.xml")
    (tmp_path / "private_models" / "scene.xml").write_text('<mujoco><include file="robot.xml"/></mujoco>')
    (tmp_path / "hold.py").write_text(TASK_FILE)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(TASKS), mock.patch.dict(gymnasium.registry):
        yield tmp_path


def train_on_scene(out, **changes):
    return train(make_tiny_config(steps=80, robot={"model": "private_models/scene.xml"}, **changes), out)


def test_no_local_path_is_exported(workspace, monkeypatch):
    def evaluate_with_note(model, config, seed, repeats):
        return replace(
            fake_evaluate(model, config, seed, repeats), notes=(f"{config.robot.model} has no shell",)
        )

    monkeypatch.setattr(checkpoint_evaluator, "evaluate_policy", evaluate_with_note)
    train(make_tiny_config(steps=80), "private_runs/walk")
    train_on_scene("run", init_from="private_runs/walk:latest")
    assert export_bundle("run", "bundle")
    for path in [Path("run/policy.onnx"), Path("run/manifest.json"), *Path("bundle").iterdir()]:
        content = path.read_bytes()
        assert b"private_" not in content and bytes(workspace.parent) not in content, path
        assert b"scene.xml" in content


def test_a_run_resumes_from_another_directory_and_after_its_model_has_moved(workspace, monkeypatch, capsys):
    train_on_scene("run")
    monkeypatch.chdir(workspace / "run")
    assert resume_run(Path(), steps=160).steps == 160
    moved = (workspace / "private_models").rename(workspace / "moved")
    assert main(["train", "--resume", ".", "--steps", "240"]) == 2
    assert "scene.xml is not a file" in capsys.readouterr().err
    assert main(["train", "--resume", ".", "--steps", "240", "--model", str(moved / "scene.xml")]) == 0
    assert read_run_config(Path()).robot.model == str(moved / "scene.xml")


@pytest.mark.parametrize("name", ["scene.xml", "robot.xml"])
def test_a_resume_with_a_changed_model_or_include_is_refused(workspace, name):
    before = train_on_scene("run").policy.read_bytes()
    with (workspace / "private_models" / name).open("a") as file:
        file.write("<!-- edited -->")
    with pytest.raises(UsageError, match=r"robot\.model is .*scene\.xml, whose content differs"):
        resume_run(Path("run"), steps=160)
    assert Path("run/policy.onnx").read_bytes() == before


def test_a_resume_with_an_edited_task_file_evaluates_the_best_policy_again(workspace, monkeypatch):
    def resume_and_get_error():
        config_for("hold.py")
        notes = []
        resume("run", watch=lambda progress: notes.append(progress.note))
        return json.loads(Path("run/manifest.json").read_text())["eval"]["rows"][0]["value"], "".join(notes)

    def evaluate_strictly(*args):
        evaluation = fake_evaluate(*args)
        return replace(evaluation, rows=(replace(evaluation.rows[0], value=99.0),))

    train(make_tiny_config(config_for("hold.py"), steps=400), "run")
    monkeypatch.setattr(checkpoint_evaluator, "evaluate_policy", evaluate_strictly)
    error, notes = resume_and_get_error()
    assert error < 2 and "has changed" not in notes

    Path("hold.py").write_text(edited := TASK_FILE.replace("> 0.1,", "> 0.2,"))
    error, notes = resume_and_get_error()
    assert error == 99 and "task file has changed" in notes
    assert [path.read_text() for path in sorted(Path("run").glob("hold.py*"))] == [edited, TASK_FILE]


@pytest.mark.parametrize("source", ["standup", "rollers"])
def test_a_checkpoint_with_another_wrapper_is_distilled(workspace, monkeypatch, source):
    monkeypatch.setattr("waddler.rl.distillation.DAGGER_GRADIENT_STEPS", 2)
    monkeypatch.setattr("waddler.rl.distillation.DAGGER_ENV_STEPS", 4)
    network = {"actor": [192, 128, 96]}
    train(make_tiny_config(config_for("hold.py"), steps=1, init_from=source, network=network), "run")
    assert load_latest(Path("run")).steps == 8 * (3 * 4 + 10)
