"""One contender's training run, in a process of its own. `race.py` starts it and evaluates its snapshots.

Usage: contenders.py NAME DIRECTORY SEED THREADS MINUTES LAUNCHED, the last being the Unix time of the launch.
It writes ever more widely spaced ONNX snapshots, and a line about each to `snapshots.jsonl`.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from waddler.configs import Config
from waddler.configs.document import merge_document
from waddler.configs.presets import PRESETS
from waddler.export import export_checkpoint
from waddler.rl.distillation import collect_demonstrations, fit_regression
from waddler.train import Progress, train

FIRST_SNAPSHOT = 100_000
SPACING = 1.25
TUNED = {
    "ppo": {
        "num_envs": 512,
        "num_steps_per_env": (12, 12),
        "num_epochs": 4,
        "gae_lambda": 0.9,
        "gamma": (0.96, 0.96),
        "entropy_coef": (0.003, 0.003),
    },
    "walk": {"curriculum_steps": 2_000_000},  # with the default they stop stepping
}
"""The best settings found for either library on Waddler's task."""


class TimeBudgetExceededError(Exception):
    pass


class Snapshots:
    def __init__(self, directory: Path, launched: float) -> None:
        self.directory = directory
        self.launched = launched
        self.next_steps = FIRST_SNAPSHOT

    @property
    def seconds(self) -> float:
        return time.time() - self.launched

    def save_if_due(
        self, steps: int, write: Callable[[Path], object], last: bool = False, **notes: Any
    ) -> None:
        if steps >= self.next_steps or last:
            self.next_steps = steps * SPACING
            write(self.directory / f"{steps}.onnx")
            with (self.directory / "snapshots.jsonl").open("a") as file:
                print(json.dumps({"steps": steps, "seconds": self.seconds, **notes}), file=file)

    def save_until_timeout(self, minutes: float, steps: int, write: Callable[[Path], object]) -> None:
        late = self.seconds > 60 * minutes
        self.save_if_due(steps, write, last=late)
        if late:
            raise TimeBudgetExceededError


def train_waddler(config: Config, snapshots: Snapshots) -> None:
    """Exactly `waddler train`, whose own trials are part of its time."""

    def watch(progress: Progress) -> None:
        snapshots.save_if_due(
            progress.steps, lambda to: to.write_bytes(export_checkpoint(progress.checkpoint()).graph)
        )

    result = train(config, snapshots.directory / "run", watch)
    graph = result.policy.read_bytes()
    snapshots.save_if_due(
        result.steps, lambda to: to.write_bytes(graph), last=True, confirmed=result.meets_spec
    )


def train_rsl_rl(config: Config, snapshots: Snapshots) -> None:
    """With our task it also gets our networks, symmetry, wrapper and scripted start, and bfloat16."""
    from waddler.train.rsl import RslRlEnv

    env = RslRlEnv(config)
    runner = env.runner(**({"desired_kl": 0.04} if config.ppo.scripted_start else {}))
    if config.ppo.scripted_start:
        features, outputs = collect_demonstrations(env.env, env.wrapper)
        actor = runner.alg.actor
        actor.obs_normalizer.update(features)
        fit_regression(actor.mlp, actor.mlp, actor.obs_normalizer(features), outputs)
    runner.iteration_callbacks.append(
        lambda *_: snapshots.save_until_timeout(
            config.minutes, env.env.task.steps, lambda to: env.export_runner(runner, to)
        )
    )
    runner.learn(10**9)


def train_official_recipe(config: Config, snapshots: Snapshots) -> None:
    train_rsl_rl(merge_document(config, PRESETS["official"]), snapshots)


def train_stable_baselines(config: Config, snapshots: Snapshots) -> None:
    from stable_baselines import learn

    learn(
        merge_document(config, TUNED),
        lambda steps, write: snapshots.save_until_timeout(config.minutes, steps, write),
    )


CONTENDERS = {
    "waddler": train_waddler,
    "official": train_official_recipe,
    "rsl_rl": lambda config, snapshots: train_rsl_rl(merge_document(config, TUNED), snapshots),
    "stable_baselines3": train_stable_baselines,
}

if __name__ == "__main__":
    name, directory, seed, threads, minutes, launched = sys.argv[1:]
    torch.manual_seed(int(seed))
    torch.set_num_threads(int(threads))
    settings = replace(Config(), seed=int(seed), threads=int(threads), minutes=float(minutes))
    try:
        CONTENDERS[name](settings, Snapshots(Path(directory), float(launched)))
    except TimeBudgetExceededError:
        sys.exit(0)
