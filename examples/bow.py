"""A bow: `waddler train examples/bow.py`.

The board runs a skill on a zero command for `duration_s`, and then on `idle` for `unwind_s`.
So the robot bows while the command's first value is 0, and stands up when it is 1.
"""

import numpy as np
import torch

from waddler.board.joints import HEAD
from waddler.envs import BasicTask, Motion, Recording, during, success_spec

BOW = 0.3  # the trunk's pitch, rad


def has_bowed_and_risen(recording: Recording) -> np.ndarray:
    bowed = np.abs(recording.pitch[during(1.5, 2.0)] - BOW) < 0.1
    risen = np.abs(recording.pitch[during(3.0, 3.5)]) < 0.1
    return bowed.all(1) & risen.all(1)


class Bow(BasicTask):
    spec = success_spec(has_bowed_and_risen, seconds=3.5, script=((2.0, (1.0,)),))
    defaults = {
        "manifest": {
            "description": "Bows, then stands up.",
            "duration_s": 2,
            "unwind_s": 1.5,
            "idle": (1, 0, 0),
        }
    }

    def steer(self) -> torch.Tensor:
        command = super().steer()
        command[:, 0] = self.age >= 100  # two seconds down, two seconds up
        return command

    def score(
        self, motion: Motion, action_change: torch.Tensor
    ) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        pitch = motion.forward_tilt.clamp(-1, 1).asin()
        target_pitch = BOW * (1 - self.tick.command[:, 0])
        pose_errors = (motion.joint_angles - self.home).square()
        terms = {
            "pitch": 6 * torch.exp(-(pitch - target_pitch).abs() / 0.15),
            "feet_down": 1.0 * (motion.foot_forces > 0.5).all(1),
            "pose": torch.exp(-pose_errors.sum(1)) + 2 * torch.exp(-10 * pose_errors[:, HEAD].sum(1)),
            "still": torch.exp(-motion.velocity.norm(dim=1) / 0.1),
            "action_rate": -0.1 * action_change.square().sum(1),
        }
        return terms, motion.upright < 0.8
