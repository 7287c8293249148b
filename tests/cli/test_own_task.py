import json
import shutil
from pathlib import Path

import gymnasium
import pytest
import torch
from tiny_runs import use_fake_evaluation

from waddler.cli import main
from waddler.cli.train import parse
from waddler.configs.document import read_config
from waddler.deploy_check import load
from waddler.envs import config_for, load_task, tasks
from waddler.envs.env import RobotEnv
from waddler.envs.snapshot import list_undeclared_keys
from waddler.evaluate import Row
from waddler.policies import shipped

BOW = Path(__file__).parents[2] / "examples" / "bow.py"
QUACK = BOW.with_name("quack.py")
SMALL = ["--threads", "1", "--ppo.num-envs", "32", "--network.actor", "16"]

TRICK = """
import torch
from waddler.envs import success_spec
from waddler.envs.move import Keyframe, Phased
from waddler.envs.skating import Skating

class Trick(Skating, Phased):
    spec = success_spec(lambda recording: ~recording.fell, seconds=1)
    keyframes = (Keyframe(0.0, height=0.14), Keyframe(2.8, height=0.14))
    periods = (4.0, 4.0)
    defaults = {"ppo": {"robots": 64}, "rewards": {"termination": -7}}

    def __init__(self, *args):
        super().__init__(*args)
        self.total_height = torch.zeros(2)

    def first_pose(self, robots):
        return Phased.start(self, robots)

    def pay(self, motion, touch):
        self.total_height += motion.height
        return self.likeness(motion), motion.imu[:, 5] > -0.7, None

    def goals(self, touch):
        return [self.moment, self.total_height]
"""


@pytest.fixture(autouse=True)
def unregister_loaded_tasks():
    yield
    for name in ("bow", "quack", "trick"):
        tasks.TASKS.pop(name, None)


def test_a_task_file_trains_and_its_code_runs_only_when_it_is_named(tmp_path, capsys, monkeypatch):
    use_fake_evaluation(monkeypatch)
    file, run, ran = tmp_path / "bow.py", tmp_path / "run", tmp_path / "ran"
    file.write_text(f"{BOW.read_text()}\nopen({str(ran)!r}, 'w').close()\n")
    assert main(["train", str(file), *SMALL, "--steps", "200", "--out", str(run)]) == 0
    manifest = json.loads((run / "manifest.json").read_text())
    assert [manifest.get(key) for key in ("name", "kind", "slot", "duration_s")] == [
        "bow",
        "episodic",
        None,
        2,
    ]
    assert manifest["command"] == {"encoding": "constant", "idle": [1, 0, 0]}

    ran.unlink()
    del tasks.TASKS["bow"]
    assert main(["export", str(run), "--checkpoint", "latest"]) == 0
    assert main(["check", str(run), "--seconds", "0"]) == 0
    named = run / "named.toml"
    named.write_text(f"task = {json.dumps(str(file))}")
    for arguments in (["train", "--resume", run], ["train", "--config", named]):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 2
        assert "--task FILE.py" in capsys.readouterr().err
    assert not ran.exists()

    assert main(["train", str(run / "bow.py"), "--resume", str(run), "--steps", "400"]) == 0
    capsys.readouterr()
    assert main(["eval", str(run), "--task", str(file), "--quick", "--json", "--threads", "1"]) == 1
    rows = json.loads(capsys.readouterr().out)["policies"][0]["rows"]
    assert {row["name"]: row["value"] for row in rows}["success"] == 0
    assert ran.exists()


def test_flags_override_a_tasks_defaults_which_override_those_of_its_base_class():
    config, _ = parse([str(BOW), "--manifest.unwind-s", "4"])
    assert (config.task, config.network.wrapper, config.manifest.kind) == ("bow", "none", "episodic")
    assert (config.manifest.duration_s, config.manifest.unwind_s) == (2, 4)


def test_a_task_on_two_base_classes_gets_the_defaults_of_both_and_resumes_its_own_attributes(tmp_path):
    (tmp_path / "trick.py").write_text(TRICK)
    config = config_for(tmp_path / "trick.py")
    assert (config.manifest.mode, config.ppo.scripted_start, config.ppo.num_envs) == ("roller", True, 64)
    env, resumed = RobotEnv(config, 2), RobotEnv(config, 2)
    for _ in range(3):
        result = env.step(torch.zeros(2, 14))
    assert {"pose", "height", "tilt", "action_rate"} <= result.terms.keys()
    assert (env.task.weights.termination, list_undeclared_keys(env.task)) == (-7, ["total_height"])
    resumed.load_snapshot(env.get_snapshot())
    assert resumed.task.total_height.tolist() == pytest.approx([3 * 0.14] * 2, abs=0.02)


def test_a_task_with_typed_sections_and_the_mouth_trains_and_exports_65_to_15(tmp_path, monkeypatch):
    use_fake_evaluation(monkeypatch)
    flags = ["--rewards.open-mouth", "9", "--env.opening", "0.4", "--steps", "200", "--out", str(tmp_path)]
    assert main(["train", str(QUACK), *SMALL, *flags]) == 0
    config, model = read_config(tmp_path / "config.toml"), load(tmp_path / "policy.onnx").model
    assert (config.rewards["open_mouth"], config.rewards["pose"], config.env) == (9, 3, {"opening": 0.4})
    assert (model.layout.num_observations, model.layout.num_actions, model.owns_mouth) == (65, 15, True)
    assert gymnasium.make("waddler/Quack-v0").action_space.shape == (15,)


def test_a_task_may_keep_its_own_command_and_progress(tmp_path):
    assignments = "        self.command, self.progress = command, self.age / 200\n        return command"
    (tmp_path / "bow.py").write_text(BOW.read_text().replace("        return command", assignments))
    env = RobotEnv(config_for(tmp_path / "bow.py"), 2)
    env.step(torch.zeros(2, 14))
    assert list_undeclared_keys(env.task) == ["command", "progress"]


def test_a_loaded_task_is_a_gymnasium_environment():
    load_task(BOW)
    env = gymnasium.make("waddler/Bow-v0")
    env.reset(seed=0)
    _, reward, _, _, terms = env.step(env.action_space.sample() * 0)
    assert reward == pytest.approx(sum(terms.values()) / 50)
    assert "reward_pitch" in terms


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BOW = 0.3", "BOW = 1 / 0", "bow.py, line 13: ZeroDivisionError"),
        ("BOW = 0.3", "BOW = = 0.3", "line 13"),
        ("spec = ", "speck = ", "defines 0 tasks"),
        ("def score", "def scorn", "Bow must define score"),
        ('"unwind_s"', '"unwind"', "unknown config key 'manifest.unwind'"),
        (
            "    spec = ",
            "    hint_mirror = ()\n    spec = ",
            "`hint_mirror`, which is replaced by `critic_obs",
        ),
        ("    spec = ", "    hints = lambda self, motion: motion.imu\n    spec = ", "by -3 columns"),
    ],
)
def test_a_faulty_task_file_is_refused_before_anything_is_written(tmp_path, capsys, old, new, message):
    (tmp_path / "bow.py").write_text(BOW.read_text().replace(old, new))
    assert main(["train", str(tmp_path / "bow.py"), *SMALL, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_file_cannot_replace_a_built_in_task(tmp_path, capsys):
    assert main(["train", str(shutil.copy(BOW, tmp_path / "walk.py"))]) == 2
    assert "name of a built-in task" in capsys.readouterr().err


@pytest.mark.parametrize("limit", [-2.0, 0.0, 0.5, 1.0, 3.0])
def test_a_users_metric_may_have_any_limit(limit):
    for value, is_over in ((limit - 0.25, False), (limit + 0.25, True)):
        assert Row("", "", "good", value, None, limit).passed == is_over
        assert Row("", "", "good", value, limit, None).passed != is_over


def test_tasks_lists_each_shipped_policy_under_its_task(capsys):
    assert main(["tasks", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["tasks"]
    assert {policy["name"] for task in listed for policy in task["policies"]} == set(shipped())
    assert main(["tasks"]) == 0
    assert "waddler/Walk-v0" in capsys.readouterr().out
