"""Open the mouth while standing still: `waddler train examples/quack.py`.

It exports the layout with 65 observations and 15 actions. Its weights are the flags `--rewards.*`, and its
opening is `--env.opening`.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from waddler.envs import BasicTask, Recording, RewardConfig, StepContext, during, reward_term, success_spec
from waddler.envs.mdp.rewards import common


@dataclass(frozen=True)
class QuackConfig:
    """The quack."""

    opening: float = 0.45
    """The mouth's target angle, rad."""


def open_mouth(step: StepContext) -> Tensor:
    """1 minus the mouth's distance from its target angle in units of 0.5 rad."""
    return 1 - (step.state.mouth_angle - step.task.settings.opening).abs() / 0.5


def default_pose(step: StepContext) -> Tensor:
    """The kernel of the joints' squared offsets from HOME, with scale 0.5 rad²."""
    return common.exp_kernel(step.joint_offsets.square().sum(1), 0.5)


@dataclass(frozen=True)
class QuackRewards(RewardConfig):
    open_mouth: float = reward_term(4.0, open_mouth)
    pose: float = reward_term(3.0, default_pose)
    flat_orientation: float = reward_term(3.0, common.flat_orientation)
    feet_contact: float = reward_term(1.0, common.both_feet_contact)
    action_rate: float = reward_term(-0.1, common.action_rate_l2)


def has_opened(recording: Recording) -> np.ndarray:
    return (recording.mouth_angle[during(0.5, 1.0)] > 0.3).all(1)


class Quack(BasicTask):
    spec = success_spec(has_opened, seconds=2.0)
    reward_config = QuackRewards
    env_config = QuackConfig
    defaults = {
        "network": {"drives_mouth": True},
        "manifest": {"description": "Opens its mouth for a second.", "duration_s": 1.0},
    }
