from dataclasses import replace

import numpy as np
import pytest

from waddler.configs import Config, PpoConfig
from waddler.configs.document import merge_document
from waddler.errors import UsageError
from waddler.evaluate import Evaluation, Row
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint
from waddler.train import checkpoint_evaluator, train
from waddler.train.config_resolution import resolve_config, scale_schedules
from waddler.train.run_directory import create_run_directory
from waddler.train.runner import OnPolicyRunner


def test_ppo_measurably_learns():
    runner = OnPolicyRunner(Config(seed=1, ppo=PpoConfig(num_envs=512)))
    runner.initialize_from_script()
    metrics = []
    while runner.steps < 400_000:
        metrics.append(runner.run_iteration())

    def get_early_and_late_means(name):
        values = [row[name] for row in metrics]
        return np.mean(values[3:13]), np.mean(values[-10:])

    early, late = get_early_and_late_means("task/falls_per_minute")
    assert late < 0.5 * early
    assert get_early_and_late_means("task/speed")[1] > 0.07
    assert get_early_and_late_means("ppo/explained_variance")[1] > 0.7


def run_with_scripted_errors(monkeypatch, directory, errors, margin=0.0, **changes):
    """A tiny run, evaluated after every iteration, whose trials report these speed errors in turn."""
    calls, remaining = [], iter(errors)

    def evaluate(model, config, seed, repeats):
        calls.append((seed, repeats))
        return Evaluation(
            "walk", 1, (Row("speed_error", "", "good", next(remaining), 0.03, None, margin),), ()
        )

    monkeypatch.setattr(checkpoint_evaluator, "evaluate_policy", evaluate)
    ppo = replace(Config().ppo, num_envs=8, num_steps_per_env=(10, 10), scripted_start=False)
    result = train(Config(threads=1, eval_interval_steps=1, ppo=ppo, **changes), directory)
    return (
        result,
        calls,
        [load_checkpoint(checkpoint_path(directory, name)).steps for name in ("best", "latest")],
    )


def test_a_run_stops_only_when_a_pass_is_confirmed_on_a_new_seed(monkeypatch, tmp_path):
    result, calls, saved = run_with_scripted_errors(monkeypatch, tmp_path, [0.04, 0.01, 0.031, 0.01, 0.01])
    assert (result.ended_by, result.meets_spec, result.steps, saved) == ("spec", True, 240, [240, 240])
    assert len({seed for seed, _ in calls}) == 5
    assert calls[-1][1] > calls[-2][1]


def test_a_narrow_pass_is_kept_but_only_one_with_margin_ends_the_run(monkeypatch, tmp_path):
    result = run_with_scripted_errors(
        monkeypatch, tmp_path / "a", [0.01, 0.029, 0.04], margin=0.1, steps=160
    )[0]
    assert (result.ended_by, result.meets_spec) == ("steps", True)
    result = run_with_scripted_errors(monkeypatch, tmp_path / "b", [0.01, 0.029, 0.029, 0.026], margin=0.1)[0]
    assert (result.ended_by, result.steps) == ("spec", 160)


def test_the_best_policy_is_kept_when_later_ones_are_worse(monkeypatch, tmp_path):
    result, _, saved = run_with_scripted_errors(monkeypatch, tmp_path, [0.05, 0.04, 0.045], steps=240)
    assert (result.ended_by, result.meets_spec, saved) == ("steps", False, [160, 240])
    assert result.evaluation["speed_error"].value == 0.04


def test_the_time_budget_ends_a_run(monkeypatch, tmp_path):
    assert run_with_scripted_errors(monkeypatch, tmp_path, [0.05], minutes=1e-6)[0].ended_by == "minutes"


def test_runs_started_together_get_directories_of_their_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    directories = {create_run_directory(None, Config()) for _ in range(3)}
    assert len(directories) == 3
    with pytest.raises(UsageError, match="already exists"):
        create_run_directory(directories.pop(), Config())


def test_the_batch_grows_with_the_threads_but_more_slowly():
    def get_batch_sizes(task):
        return [resolve_config(Config(task=task, threads=threads)).ppo.num_envs for threads in (1, 2, 8, 32)]

    assert get_batch_sizes("standup") == [512, 512, 1024, 2048]
    assert get_batch_sizes("walk") == [1024, 1024, 1024, 2048]


@pytest.mark.parametrize(("num_envs", "factor"), [(64, 1), (512, 1), (2048, 2), (8192, 4)])
def test_a_larger_batch_gets_longer_schedules(num_envs, factor, tmp_path):
    changes = {
        "ppo": {"num_envs": num_envs, "schedule_scale_exponent": 0.5, "schedule_steps": 300},
        "walk": {"curriculum_steps": 70},
    }
    config = merge_document(Config(coarse_steps=200, eval_interval_steps=50), changes)
    scaled, first_eval_step = (
        scale_schedules(config),
        checkpoint_evaluator.CheckpointEvaluator(config, tmp_path).next_eval_step,
    )
    assert (
        scaled.ppo.schedule_steps,
        scaled.walk.curriculum_steps,
        scaled.coarse_steps,
        first_eval_step,
    ) == tuple(factor * steps for steps in (300, 70, 200, 50))
