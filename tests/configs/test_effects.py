"""Every config key changes the part of a run that it describes. `test_rewards.py` covers the weights."""

import json
from functools import cache, partial
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

import pytest
import torch
from tiny_runs import make_tiny_config

from waddler.configs.document import flattened, merge_document
from waddler.configs.migration import unflatten
from waddler.envs import config_for
from waddler.envs.env import RobotEnv
from waddler.export.manifest import build_manifest
from waddler.train.runner import OnPolicyRunner

TESTED_ELSEWHERE = {
    # tests/train and tests/cli: they act on the whole run, and not on a rollout or an update.
    *("task", "threads", "device", "minutes", "steps", "stop", "eval_interval_steps", "save_interval_s"),
    *("init_from", "ppo.scripted_start", "ppo.schedule_scale_exponent", "network.use_recovery_policy"),
    *("walk.thorough", "walk.recovery_policy", "robot.model"),
}
VALUES = {
    "coarse_steps": 10**9,
    "control_hz": 25,
    "ppo.ema_fraction": 1.0,
    "fine_tune.ema_fraction": 1.0,
    "walk.command_interval": 1.0,
    "randomization.bearing_friction": (0.01, 0.01),
    "randomization.imu_tilt": (5, 6),
    "randomization.voltage_drop_per_torque": (0.5, 0.5),
    "commands.acceleration": (0.1, 0.1, 0.1),
    "randomization.backlash": (1, 1),
    "randomization.sole_size": (0.8, 0.8),
    "randomization.delay": (0.05, 0.05),
    "robot.gears": "metal",
    "walk.gait.height": (0.085, 0.09),
    "walk.curriculum_steps": 10**9,
    "ppo.max_action_std": (0.05, 0.05),
    "ppo.target_kl": (1e-4, 1e-4),
    "ppo.clip_range": 0.001,
    "ppo.schedule_steps": 100,
    "network.wrapper": "none",
    "fine_tune.critic_warmup_steps": 10**6,
    "fine_tune.curriculum_steps": 10,
}
"""For keys whose value would have no effect if it were just halved."""
BASE_CHANGES = {
    "randomization.ballast_probability": {"robot": {"generation": "prototype"}},
    "network.frames": {"network": {"memory": "history"}},
    "network.lstm": {"network": {"memory": "lstm"}},
}
SKATING_KEYS = (
    "robot.faceted_wheels",
    "randomization.bearing_friction",
    "commands.twist",
    "commands.acceleration",
)
KEYS = sorted(key for key in flattened(config_for("walk")) if key not in TESTED_ELSEWHERE)


def change_value(config, key):
    *sections, name = key.split(".")
    section = config
    for section_name in sections:
        section = getattr(section, section_name)
    value, field_type = getattr(section, name), get_type_hints(type(section), include_extras=True)[name]
    field_type = get_args(field_type)[0] if get_origin(field_type) is Annotated else field_type
    if key in VALUES:
        value = VALUES[key]
    elif get_origin(field_type) is Literal:
        value = next(choice for choice in get_args(field_type) if choice != value)
    elif isinstance(value, bool | str):
        value = not value if isinstance(value, bool) else f"{value}x"
    else:
        factor = 0.9 if "voltage" in key else 0.5

        def scale(number):
            return number // 2 + 2 if isinstance(number, int) else number * factor or 0.05

        value = tuple(map(scale, value)) if isinstance(value, tuple) else scale(value)
    return merge_document(config, unflatten({key: value}))


@cache
def run_rollout(config):
    env = RobotEnv(config, 24)
    env.task.steps = 24 * 10**6 - 24
    env.reset(torch.ones(24, dtype=torch.bool))
    actions = 0.3 * torch.randn(3, 24, 14, generator=torch.Generator().manual_seed(0))
    rewards = [env.step(action).reward for action in actions]
    commands = [env.task.steer().clone() for _ in range(20)]
    return [
        x.tolist() for x in (*rewards, *commands, env.observation, env.privileged, env.plant.physics.qvel)
    ]


@cache
def run_updates(config, iteration_count):
    runner = OnPolicyRunner(config)
    if config.init_from:
        runner.initialize_from_policy(make_checkpoint())
    for _ in range(iteration_count):
        runner.run_iteration()
    return [x.tolist() for network in (runner.ppo.ema_actor, runner.critic) for x in network.parameters()]


@cache
def make_checkpoint():
    return OnPolicyRunner(make_tiny_config(seed=1)).make_checkpoint()


def read_manifest(config):
    manifest = json.loads(build_manifest(b"", config, 0, None))
    return {key: value for key, value in manifest.items() if key != "training"}


@pytest.mark.parametrize("key", KEYS)
def test_a_key_changes_the_rollout_the_update_or_the_manifest(key):
    section = key.split(".")[0]
    if section == "manifest":
        measure, config = read_manifest, config_for("walk")
    elif section in ("ppo", "network", "fine_tune"):
        walk = {"curriculum_steps": 100, "push_interval": 0.1}
        measure, config = (
            partial(run_updates, iteration_count=3 if "ema" in key else 2),
            make_tiny_config(walk=walk, ppo={"num_steps_per_env": 5, "schedule_steps": 400}),
        )
        if section == "fine_tune":
            config = merge_document(config, {"init_from": "walk", "fine_tune": {"critic_warmup_steps": 0}})
    else:
        task = "swizzle" if key in SKATING_KEYS else "standup" if section == "commands" else "walk"
        measure, config = run_rollout, merge_document(config_for(task), {"threads": 1, "coarse_steps": 0})
        if task == "walk":
            config = merge_document(config, {"walk": {"command_interval": 0.1, "push_interval": 0.2}})
    config = merge_document(config, BASE_CHANGES.get(key, {}))
    assert measure(change_value(config, key)) != measure(config)
