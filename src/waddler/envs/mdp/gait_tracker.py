"""Tracking the stance foot and the timing of each step from contact forces, without a gait clock."""

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.configs.walk import Gait
from waddler.sim.state import Motion


class GaitTracker:
    state_keys = ("stance_side", "stance_phase", "peak_clearance")

    def __init__(self, gait: Gait, num_envs: int, dt: float) -> None:
        self._phase_per_tick = 2 * gait.cadence * dt
        self.stance_side = torch.ones(num_envs)
        """1 while the right foot is the stance foot, and -1 while the left is."""
        self.stance_phase = torch.zeros(num_envs)
        """The time since the stance foot changed, as a fraction of the target step duration."""
        self.peak_clearance = torch.zeros(num_envs)
        """Of the swing foot in this step, m."""
        # `update` overwrites the rest on every tick.
        self.load_balance = torch.zeros(num_envs)
        """From -1 with all the weight on the left foot to 1 with all on the right."""
        self.step_ended = torch.zeros(num_envs, dtype=torch.bool)
        self.previous_stance_phase = torch.zeros(num_envs)
        self.previous_peak_clearance = torch.zeros(num_envs)
        """Where `step_ended`, these two describe the step that has ended."""

    def update(self, state: Motion, moving: Tensor) -> None:
        """Call it once per tick. `moving` is 1 for the robots that should be stepping."""
        left_force, right_force = state.foot_forces.T
        left_clearance, right_clearance = state.foot_clearances.T
        self.load_balance = (right_force - left_force) / (left_force + right_force + 0.5)
        self.step_ended = self.stance_side * self.load_balance < -0.15
        swing_clearance = torch.where(self.stance_side > 0, left_clearance, right_clearance)
        self.previous_stance_phase = self.stance_phase
        self.previous_peak_clearance = torch.maximum(self.peak_clearance, swing_clearance)

        self.peak_clearance = self.previous_peak_clearance * ~self.step_ended
        self.stance_side = torch.where(self.step_ended, -self.stance_side, self.stance_side)
        self.stance_phase = (self.stance_phase + self._phase_per_tick) * ~self.step_ended * moving

    def reset(self, env_mask: Tensor) -> None:
        put(self.stance_phase, env_mask, 0.0)
        put(self.peak_clearance, env_mask, 0.0)
