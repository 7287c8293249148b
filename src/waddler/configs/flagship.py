"""The `flagship` preset: the settings of the shipped `velstand`, in the shape of a TOML file."""

from typing import Any

FLAGSHIP_PRESET: dict[str, Any] = {
    "minutes": 0.0,
    "steps": 30_000_000,
    "stop": False,
    "eval_interval_steps": 3_200_000,
    "coarse_steps": 1_600_000,
    "randomization": {"delay": (0.01, 0.035), "joint_friction": (0.85, 1.45)},
    "walk": {
        "recipe": "flagship",
        "curriculum_steps": 570_000,
        "gait": {"height": (0.106, 0.119), "lift": 0.017, "cadence": 2.85},
        "limits": {
            "forward": 0.56,
            "backward": 0.35,
            "sideways": 0.25,
            "turn": 1.5,
            "acceleration": (1.5, 1.2, 6.0),
            "head_range": (0.65, 0.95, 1.4, 0.31),
        },
        "push_interval": 5.0,
        "command_interval": 2.4,
        "standing_probability": 0.33,
        "reversal_probability": 0.18,
    },
    "network": {"wrapper": "direct", "actor": (256, 128, 96)},
    "ppo": {
        "schedule_steps": 2_200_000,
        "num_steps_per_env": (7, 28),
        "gamma": (0.955, 0.985),
        "max_action_std": (0.4, 0.18),
        "gae_lambda": 0.8,
        "actor_lambda": (0.8, 0.75),
        "advantage_scale_exponent": 0.6,
        "entropy_coef": (0.012, 0.01),
        "ema_fraction": 0.04,
    },
}
