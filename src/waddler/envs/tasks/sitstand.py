"""Sit down while the command's first value is 1, and stand up when it is 0."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.observation import LOOK
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.commands import UniformCommand
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.events import RandomPush, randomize_gain
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.terminations import exceeds_tilt
from waddler.envs.mdp.terms import reward_term, termination_penalty
from waddler.envs.move import MOVE_CONFIG, SERVO_LAG_S, Keyframe, Move, MoveStep, reference_time
from waddler.envs.skill import LONG_HORIZON_PPO, SkillRewards, build_skill_observations
from waddler.envs.tasks.specs.sitstand import SITSTAND_SPEC

SEATED_S = 1.25
"""The time at which the reference pauses while the flag is 1."""


class SitStandStep(MoveStep):
    task: "SitStand"

    @cached_property
    def rising(self) -> Tensor:
        return ~self.task.sit_flag

    @cached_property
    def holding(self) -> Tensor:
        return self.task.is_reference_paused()

    @cached_property
    def rise_factor(self) -> Tensor:
        """It scales down what a seated robot earns when it should stand, or it would never risk rising."""
        return torch.where(self.rising, ((self.state.height - 0.07) / 0.035).clamp(0.1, 1), 1)


def pose(step: SitStandStep) -> Tensor:
    """The pose kernel, times 2.5 once the reference has paused. It is scaled down until the robot rises."""
    return (1 + 1.5 * step.holding) * skill.track_pose(step) * step.rise_factor


def held_pose(step: SitStandStep) -> Tensor:
    """1, minus the norm of the joint errors in units of 1.2 rad once the reference has paused."""
    return 1 - step.reference_pose_error / 1.2 * step.holding


def height(step: SitStandStep) -> Tensor:
    """1 minus the height error from the reference in units of 55 mm, plus a quarter of its kernel (15 mm)."""
    return 1 - step.reference_height_error / 0.055 + 0.25 * skill.track_height(step)


def tilt(step: SitStandStep) -> Tensor:
    """The kernel of the tilt error from the reference. It is scaled down until the robot rises."""
    return skill.track_tilt(step) * step.rise_factor


def rising_capture_point(step: SitStandStep) -> Tensor:
    """While the flag is 0, the kernel (0.02 m) of the capture point's distance from the feet's center."""
    return common.capture_point(step) * step.rising


def held_stillness(step: SitStandStep) -> Tensor:
    """Once the reference has paused, the kernel of the joint speeds' norm, with scale 4 rad/s."""
    return common.exp_kernel(step.state.joint_velocities.norm(dim=1), 4) * step.holding * step.rise_factor


def descent_speed(step: SitStandStep) -> Tensor:
    """The trunk's downward speed beyond 0.1 m/s, up to 0.3 m/s."""
    return (-step.state.velocity[:, 2] - 0.1).clamp(0, 0.3)


def backward_pitch(step: SitStandStep) -> Tensor:
    """The sine of the backward pitch 0.15 s ahead, up to 0.4. The seated pose has little support behind."""
    return (-step.state.forward_tilt - 0.15 * step.state.pitch_rate).clamp(0, 0.4)


@dataclass(frozen=True)
class SitStandRewards(SkillRewards):
    pose: float = reward_term(2.0, pose)
    held_pose: float = reward_term(3.0, held_pose)
    height: float = reward_term(8.0, height)
    tilt: float = reward_term(3.0, tilt)
    capture_point: float = reward_term(5.0, rising_capture_point)
    stillness: float = reward_term(1.5, held_stillness)
    descent_speed: float = reward_term(-60.0, descent_speed)
    backward_pitch: float = reward_term(-25.0, backward_pitch, RAMP_UP)
    termination: float = termination_penalty(-150.0, RAMP_UP)


def toggle_sit_flag(task: "SitStand") -> Tensor:
    """An `Event`. The flag changes only once the robot has obeyed it, or waiting would be rewarded."""
    toggled = task.is_reference_paused() & (task.plant.uniform() < 1.5 * task.dt)
    toggled &= (task.plant.base_position[:, 2] < 0.085) == task.sit_flag
    put(task.raw_command[:, 0], toggled, 1 - task.raw_command[:, 0])
    put(task.moment, toggled & (task.moment > SEATED_S), 0.0)
    return toggled


class SitStand(Move):
    spec = SITSTAND_SPEC
    default_config = replace(
        MOVE_CONFIG,
        # Slightly different shins tip the seated pose, so it trains for longer, with a wider center of mass.
        eval_interval_steps=1_000_000,
        randomization=replace(MOVE_CONFIG.randomization, center_of_mass=0.011),
        ppo=replace(LONG_HORIZON_PPO, gamma=(0.98, 0.98), schedule_steps=2_500_000, scripted_start=True),
        manifest=ManifestConfig(
            description="Sits down, and stands up again.",
            kind="scripted",
            slot="sitstand",
            encoding="posture_flag",
            action_scale=1.0,
            unwind_s=1.0,
        ),
    )
    reward_config = SitStandRewards
    critic_observations = build_skill_observations(
        reference_time,
        ObservationTerm("is_seated", lambda step: (step.task.moment == SEATED_S).float(), SYMMETRIC),
        ObservationTerm(
            "is_standing", lambda step: (step.task.moment == step.task.duration_s).float(), SYMMETRIC
        ),
    )
    step_context = SitStandStep
    events = (RandomPush(max_speed=0.12), UniformCommand(LOOK, interval_s=2.0), toggle_sit_flag)
    # The seated pose is the one that the board holds. Its feet are far ahead, so rising begins with a lunge.
    keyframes = (
        Keyframe(0.0),
        Keyframe(0.8, (0, -0.087, -0.55, 1.35, 1.5), (-0.2, -0.2), height=0.075, pitch=0.3),
        Keyframe(SEATED_S, (0, 0, -0.4079, 1.35, 0), height=0.062),
        Keyframe(SEATED_S + 0.2, (0, -0.087, -0.8, 1.4, 0.9), (-0.6, -0.3), height=0.066, pitch=0.3),
        Keyframe(SEATED_S + 0.38, (0, -0.087, -0.7, 1.2, 1.4), (-0.5, -0.2), height=0.08, pitch=0.45),
        Keyframe(SEATED_S + 0.7),
    )
    episode_ticks = 250

    @property
    def sit_flag(self) -> Tensor:
        return self.raw_command[:, 0] > 0

    def get_reference_time(self, lead_s: float) -> Tensor:
        """`moment` after `lead_s` more seconds. It stops at the pose that the flag commands."""
        return torch.minimum(self.moment + lead_s, torch.where(self.sit_flag, SEATED_S, self.duration_s))

    def is_reference_paused(self) -> Tensor:
        return self.moment == self.get_reference_time(1.0)

    def start(self, env_mask: Tensor) -> Tensor:
        """60 % start at a random time of the reference, 25 % seated and the rest standing."""
        kind_draw, time_draw = self.plant.uniform(2).T
        time = torch.where(kind_draw < 0.6, self.duration_s * time_draw, SEATED_S * (kind_draw < 0.85))
        qpos = self.start_at(env_mask, time)
        randomize_gain(self.plant, env_mask, self.config.board.gain)
        put(self.raw_command, env_mask, 0.0)
        put(self.raw_command[:, 0], env_mask, (self.moment <= SEATED_S).float())
        put(self.smoothed_command, env_mask, self.raw_command)
        return qpos

    def steer(self) -> Tensor:
        raw_command = super().steer()
        self.moment[:] = self.get_reference_time(self.dt)
        self.tick.command[:, 0] = raw_command[:, 0]  # the board does not smooth a flag
        return raw_command

    def has_fallen(self, step: SitStandStep) -> Tensor:
        return exceeds_tilt(step.state, min_upright=0.7) | (step.contact.head_force > 0)

    def demonstrate(self, observation: Tensor) -> Tensor:
        return self.reference_motion.get_pose(self.get_reference_time(SERVO_LAG_S)).joint_offsets
