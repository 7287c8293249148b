"""Runs that take a fraction of a second: few environments, small networks, and a fake evaluation."""

import random
from dataclasses import replace

from waddler.configs import Config
from waddler.configs.document import merge_document, read_run_config
from waddler.evaluate import Evaluation, Row
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint
from waddler.train import checkpoint_evaluator, resume

TINY = {
    "threads": 1,
    "eval_interval_steps": 400,
    "network": {"actor": [16], "critic": [16]},
    "ppo": {"num_envs": 8, "num_steps_per_env": [10, 10], "num_minibatches": 2, "scripted_start": False},
}


def make_tiny_config(base=None, **changes):
    return merge_document(merge_document(base or Config(), TINY), changes)


def fake_evaluate(model, config, seed, repeats):
    """A failed evaluation whose error depends only on `seed`."""
    row = Row("error", "", "good", random.Random(seed).uniform(1, 2), 0.9, None)
    return Evaluation(config.task, 1, (row,), ())


def use_fake_evaluation(monkeypatch):
    monkeypatch.setattr(checkpoint_evaluator, "evaluate_policy", fake_evaluate)


def resume_run(run, **changes):
    return resume(run, replace(read_run_config(run), **changes))


def resume_until_killed(run):
    checkpoint_evaluator.evaluate_policy = fake_evaluate
    resume_run(run, steps=0)


def load_latest(run):
    return load_checkpoint(checkpoint_path(run, "latest"))


def have_same_outcome(run, other_run):
    """The same exported file, and the same weights in the latest checkpoint."""
    weights, other_weights = load_latest(run).policy, load_latest(other_run).policy
    is_same_file = (run / "policy.onnx").read_bytes() == (other_run / "policy.onnx").read_bytes()
    return is_same_file and all(weights[name].equal(other_weights[name]) for name in weights)
