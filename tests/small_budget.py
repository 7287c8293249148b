"""The reduced budget under which the manual's commands run.

The tests show that each command runs as documented. They check no verdict: a policy trained for one
update could never pass, so these rows have no limits. `test_shipped.py` and `evaluate/` check verdicts.
"""

import contextlib
import functools
from dataclasses import replace
from unittest import mock

import gymnasium
from rsl_rl.runners import OnPolicyRunner
from tiny_runs import use_fake_evaluation

import waddler.evaluate
import waddler.train
from waddler.configs import Config
from waddler.configs.document import merge_document, read_run_config
from waddler.envs.tasks import TASKS
from waddler.evaluate import Deployment
from waddler.robot.flash import Flasher

_EVALUATIONS = {}
_evaluate = Deployment.evaluate


def evaluate_without_limits(deployment, **_):
    """The trials of each user task run once. The walk's run once and stand in for every built-in task."""
    is_user_task = bool(deployment.task and TASKS[deployment.task].source)
    key = deployment.task if is_user_task else "walk"
    if key not in _EVALUATIONS:
        evaluation = _evaluate(deployment if is_user_task else Deployment.resolve("walk"), repeats=1)
        rows = tuple(replace(row, at_most=None, at_least=None, worst_trial=None) for row in evaluation.rows)
        _EVALUATIONS[key] = replace(evaluation, rows=rows, worst_recordings={})
    return replace(
        _EVALUATIONS[key], task=deployment.task, slot=deployment.slot, robot=deployment.robot_description
    )


@contextlib.contextmanager
def small_budget(monkeypatch, tmp_path):
    train = waddler.train.train
    resume = waddler.train.resume
    build_report = waddler.evaluate.build_report
    learn = OnPolicyRunner.learn
    budget = {"steps": 1, "threads": 1, "device": "cpu"}

    def train_one_update(config=None, *args, **options):
        changes = budget | {"ppo": {"num_envs": 16, "scripted_start": False}}
        return train(merge_document(config or Config(), changes), *args, **options)

    def resume_for_one_update(run, config=None, *args, **options):
        saved = read_run_config(tmp_path / run)
        return resume(run, merge_document(config or saved, budget | {"steps": 2}), *args, **options)

    def build_quick_report(deployment, **options):
        return build_report(deployment, **options | {"quick": True})

    for name, replacement in {
        "waddler.train.train": train_one_update,
        "waddler.train.resume": resume_for_one_update,
        "waddler.evaluate.Deployment.evaluate": evaluate_without_limits,
        "waddler.evaluate.comparison.compare_deployments": lambda *_: [],
        "waddler.evaluate.build_report": build_quick_report,
        "waddler.evaluate.report.build_report": build_quick_report,
        "waddler.evaluate.draw.FPS": 1,
        "waddler.cli.flash.Flasher": functools.partial(Flasher, watch_seconds=0.2),
        "waddler.cli.body.capture_stop_signals": lambda: (
            mock.MagicMock()
        ),  # As if SIGINT had arrived already.
        "rsl_rl.runners.OnPolicyRunner.learn": lambda runner, *_, **__: learn(runner, 1),
    }.items():
        monkeypatch.setattr(name, replacement)
    use_fake_evaluation(monkeypatch)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(TASKS), mock.patch.dict(gymnasium.registry):
        yield
