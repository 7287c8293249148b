"""Named sets of changes to the default config, in the shape of a TOML file."""

from dataclasses import asdict, replace
from typing import Any

from waddler.board.settings import UNFILTERED
from waddler.configs.flagship import FLAGSHIP_PRESET
from waddler.configs.robot import VARIED
from waddler.configs.walk import FULL_HEAD_RANGE

_CLASSIC_NETWORK = {"actor": (512, 256, 128), "critic": (512, 256, 128), "activation": "elu"}
_CLASSIC_PPO = {
    "num_steps_per_env": (24, 24),
    "gamma": (0.99, 0.99),
    "target_kl": (0.01, 0.01),
    "entropy_coef": (0.01, 0.01),
    "max_action_std": (5.0, 5.0),
    "num_epochs": 5,
    "num_minibatches": 4,
    "schedule_scale_exponent": 0.0,
    "gae_lambda": 0.95,
    "actor_lambda": (0.95, 0.95),
    "mask_disturbance_steps": False,
    "advantage_scale_exponent": 0.0,
    "clip_range": 0.2,
    "estimator_loss_coef": 0.0,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "critic_learning_rate": 1e-3,
    "ema_fraction": 0.0,
}

PRESETS: dict[str, dict[str, Any]] = {
    "flagship": FLAGSHIP_PRESET,
    "lstm": {"network": {"memory": "lstm"}},
    "history": {"network": {"memory": "history"}},
    # For the extended spec. The default randomization already covers its delays, backlash and IMU errors.
    # Training on those, or on its stronger pushes, degrades the velocity tracking.
    "thorough": {
        "minutes": 120.0,
        "steps": 12_000_000,
        "eval_interval_steps": 2_000_000,
        "randomization": {"joint_friction": (0.9, 2.1)},
        "walk": {
            "thorough": True,
            "limits": {"head_range": FULL_HEAD_RANGE},
            "rewards": {"joint_pos_limits": -100.0},
        },
    },
    # The standard PPO settings for legged robots. The task, its symmetry and its wrapper are unchanged.
    "classic": {"network": _CLASSIC_NETWORK, "ppo": _CLASSIC_PPO | {"num_envs": 1024}},
    # Pollen Robotics' microduck_rl recipe, with num_envs derived from the threads instead of 4,096.
    "official": {
        "decimation": 4,
        "coarse_steps": 0,
        "board": {**UNFILTERED, "cmd_alpha": 1.0, "head_alpha": 1.0},
        "robot": {"gears": "plastic"},
        "randomization": asdict(
            replace(VARIED, jitter_probability=1.0, ballast_probability=1.0, imu_tilt=(0.0, 6.0))
        ),
        "walk": {"recipe": "official"},
        "network": _CLASSIC_NETWORK | {"symmetric": False, "wrapper": "none", "init_action_std": 1.0},
        "ppo": _CLASSIC_PPO | {"scripted_start": False},
    },
}
