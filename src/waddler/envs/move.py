"""Skills that track a reference motion. Training clones the reference, and PPO then improves on it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.settings import PICK_END_PHASE
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.envs.mdp.context import StepContext
from waddler.envs.mdp.observations import SYMMETRIC, observation_term
from waddler.envs.mdp.reference_motion import Keyframe, ReferenceMotion, ReferencePose
from waddler.envs.mdp.resets import quat_from_tilt
from waddler.envs.mdp.rewards.skill import track_height, track_pose, track_tilt
from waddler.envs.skill import SKILL_CONFIG, SKILL_NETWORK, SKILL_PPO, Skill, SkillStep, Terms
from waddler.sim.simulation import Simulation
from waddler.sim.state import Motion

__all__ = ["Keyframe", "Move", "MoveStep", "Phased"]

SERVO_LAG_S = 0.07
"""The time by which a joint trails its action."""
RESTING_HEIGHT = 0.07
"""A reference pose with the trunk below this height, m, rests on more than its feet."""
MOVE_NETWORK = replace(SKILL_NETWORK, init_action_std=0.2)
MOVE_CONFIG = replace(SKILL_CONFIG, network=MOVE_NETWORK, ppo=replace(SKILL_PPO, scripted_start=True))


class MoveStep(SkillStep):
    task: "Move"

    @cached_property
    def reference(self) -> ReferencePose:
        return self.task.reference_motion.get_pose(self.task.moment)

    @cached_property
    def reference_pose_error(self) -> Tensor:
        """The norm of the joint errors from the reference plus the commanded offsets, rad."""
        return (self.joint_offsets - self.reference.joint_offsets - self.commanded_offsets).norm(dim=1)

    @cached_property
    def reference_height_error(self) -> Tensor:
        return (self.state.height - self.reference.height).abs()

    @cached_property
    def reference_tilt_error(self) -> Tensor:
        return torch.hypot(self.state.forward_tilt - self.reference.pitch.sin(), self.state.left_tilt)


@observation_term(SYMMETRIC)
def reference_time(step: MoveStep) -> Tensor:
    return step.task.moment


class Move(Skill):
    keyframes: ClassVar[tuple[Keyframe, ...]]
    default_config = MOVE_CONFIG
    step_context: ClassVar[type[StepContext]] = MoveStep

    state_keys: ClassVar[tuple[str, ...]] = ("moment",)
    constant_keys: ClassVar[tuple[str, ...]] = ("reference_motion", "duration_s")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.reference_motion = ReferenceMotion(self.keyframes)
        self.duration_s = self.reference_motion.duration_s
        self.moment = torch.zeros(plant.num_envs)
        """Each environment's time in the reference motion, s."""

    @property
    def is_over(self) -> Tensor:
        """Which environments have reached the last keyframe."""
        return self.moment > self.duration_s - 1e-3

    def start_at(self, env_mask: Tensor, time: Tensor) -> Tensor:
        """The `qpos` of the reference at `time`, with a random stance added."""
        put(self.moment, env_mask, time)
        height, pitch, offsets = self.reference_motion.get_pose(self.moment)
        stance_offsets, stance_pitch = self.pose_sampler.sample_stance()
        orientation = quat_from_tilt(pitch + stance_pitch, 0 * pitch)
        min_height = height * (height < RESTING_HEIGHT)
        return self.pose_sampler.build_qpos(env_mask, offsets + stance_offsets, orientation, min_height)

    def advance_reference(self) -> None:
        """Move `moment` on by one tick, except where an episode has just started."""
        self.moment += self.dt * (self.age > 0)

    def demonstrate(self, observation: Tensor) -> Tensor:
        pose = self.reference_motion.get_pose(self.moment + SERVO_LAG_S)
        return pose.joint_offsets / self.tick.settings.action_scale

    def likeness(self, motion: Motion) -> Terms:
        """The unweighted tracking terms, for `pay`. Each is 1 on the reference."""
        step = MoveStep(self, motion)
        return {"pose": track_pose(step), "height": track_height(step), "tilt": track_tilt(step)}


class Phased(Move):
    """The board drives it by a phase, whose cosine and sine are the first two commands."""

    periods: ClassVar[tuple[float, float]]
    """The shortest and the longest period that the board may use, s. The keyframes are scaled to fit."""
    mid_motion_start_probability: ClassVar[float] = 0.44
    """The probability that an episode starts at a random time of the reference."""

    state_keys: ClassVar[tuple[str, ...]] = ("playback_rate",)

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.playback_rate = torch.ones(plant.num_envs)
        """Seconds of the reference per second."""

    def start(self, env_mask: Tensor) -> Tensor:
        shortest, longest = self.periods
        period_draw, mid_motion_draw, time_draw = self.plant.uniform(3).T
        period = shortest + (longest - shortest) * period_draw
        put(self.playback_rate, env_mask, self.duration_s / PICK_END_PHASE / period)
        starts_mid_motion = mid_motion_draw < self.mid_motion_start_probability
        qpos = self.start_at(env_mask, 0.8 * self.duration_s * time_draw * starts_mid_motion)
        put(self.smoothed_command, env_mask, self._encode_phase())
        return qpos

    def steer(self) -> Tensor:
        super().steer()
        self.moment += self.dt * self.playback_rate * (self.age > 0)
        self.smoothed_command[:] = self._encode_phase()  # the board does not smooth a phase
        return self.raw_command

    def _encode_phase(self) -> Tensor:
        angle = math.tau * PICK_END_PHASE / self.duration_s * self.moment
        self.raw_command[:, :2] = torch.stack([angle.cos(), angle.sin()], 1)
        return self.raw_command
