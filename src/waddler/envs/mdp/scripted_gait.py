"""A clock-driven gait for behavior cloning. It falls within seconds, but its clone starts out stepping."""

import math

import torch
from torch import Tensor

from waddler.board.observation import GRAVITY, GYRO

STEPS_PER_SECOND = 3.0

# Actions in joint order. The right leg's axes point the other way, so equal signs make the legs alternate.
LIFT = (0, 0, 0.25, 0.5, 0.25, 0, 0, 0, 0, 0, 0, 0.25, 0.5, 0.25)
STRIDE = (
    (0, 0, 1.2, 0, -1.2, 0, 0, 0, 0, 0, 0, 1.2, 0, -1.2),  # per m/s forward
    (0, -1.0, 0, 0, 0, 0, 0, 0, 0, 0, 1.0, 0, 0, 0),  # per m/s sideways
    (0.25, 0, 0, 0, 0, 0, 0, 0, 0, -0.25, 0, 0, 0, 0),  # per rad/s
)
ANKLES = (0, 0, 0, 0, 1.0, 0, 0, 0, 0, 0, 0, 0, 0, -1.0)


class ScriptedGait:
    state_keys = ("phase",)

    def __init__(self, num_envs: int, dt: float) -> None:
        self.phase = torch.zeros(num_envs, 1)
        self._phase_per_tick = 2 * math.pi * STEPS_PER_SECOND * dt

    def __call__(self, observation: Tensor, twist: Tensor, moving: Tensor) -> Tensor:
        self.phase = (self.phase + self._phase_per_tick) * moving[:, None]
        stepping = self.phase.sin() * torch.tensor(LIFT) + self.phase.cos() * (twist @ torch.tensor(STRIDE))
        return stepping + compute_ankle_feedback(observation)


def compute_ankle_feedback(observation: Tensor) -> Tensor:
    """The actions of a PD controller from the trunk's pitch to the ankles."""
    pitch, pitch_rate = observation[:, GRAVITY][:, :1], observation[:, GYRO][:, 1:2]
    return (2.2 * pitch + 0.2 * pitch_rate) * torch.tensor(ANKLES)
