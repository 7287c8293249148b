"""Skate by throttle: the first command accelerates, coasts at 0 and brakes below. The third steers."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.observation import LOOK, TWIST
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.commands import (
    COMPASS_JOINT,
    COMPASS_SCALE,
    IDLE_THROTTLE,
    CommandRange,
)
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.commands import TwistRamp, UniformCommand
from waddler.envs.mdp.curricula import RAMP_UP, LinearSchedule
from waddler.envs.mdp.events import RandomPush
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm
from waddler.envs.mdp.rewards import common, skating
from waddler.envs.mdp.scripted_gait import compute_ankle_feedback
from waddler.envs.mdp.terms import RewardConfig, reward_term, termination_penalty
from waddler.envs.skating import (
    SKATING_CONFIG,
    SKATING_PPO,
    Skating,
    SkatingStep,
    bearing_friction,
    forward_speed,
)
from waddler.envs.skill import SKILL_NETWORK, SkillRewards, build_skill_observations
from waddler.envs.tasks.specs.skating import FULL_THROTTLE, ROLLERS_SPEC
from waddler.sim.simulation import Simulation
from waddler.sim.state import compute_toe_out_and_splay

STROKES_PER_SECOND = 1.0
SPREAD = (0, 0.3, 0, 0, 0, 0, 0, 0, 0, 0, -0.3, 0, 0, 0)
TOES_OUT = (0.45, 0, 0, 0, 0, 0, 0, 0, 0, -0.45, 0, 0, 0, 0)


@dataclass(frozen=True)
class RollersRewards(SkillRewards):
    track_speed: float = reward_term(16.0, skating.track_speed)
    track_heading: float = reward_term(8.0, skating.track_heading)
    yaw_rate_error: float = reward_term(-10.0, skating.yaw_rate_error, LinearSchedule((0, 0.3), (0.175, 1)))
    stroke: float = reward_term(32.0, skating.stroke, LinearSchedule((0, 1), (1, 0.125)))
    acceleration: float = reward_term(1000.0, skating.acceleration)
    brake_wedge: float = reward_term(6.0, skating.brake_wedge)
    brake_reversal: float = reward_term(-120.0, skating.brake_reversal, RAMP_UP)
    coast_pose: float = reward_term(12.0, skating.coast_pose)
    coast_drag: float = reward_term(-1200.0, skating.coast_drag)
    coast_toe_angle: float = reward_term(-15.0, skating.coast_toe_angle)
    leg_spread: float = reward_term(-60.0, skating.leg_spread, RAMP_UP)
    leg_asymmetry: float = reward_term(-5.0, skating.leg_asymmetry)
    predicted_tilt: float = reward_term(-14.0, skating.predicted_tilt, RAMP_UP)
    torque_excess: float = reward_term(-30.0, skating.driven_torque_excess, RAMP_UP)
    flat_orientation: float = reward_term(3.0, common.flat_orientation)
    feet_loaded: float = reward_term(4.0, common.both_feet_loaded)
    base_height: float = reward_term(-100.0, skating.low_base_height)
    termination: float = termination_penalty(-4000.0, RAMP_UP)


class RollersStep(SkatingStep):
    task: "Rollers"

    @property
    def speed(self) -> Tensor:
        return self.task.velocity_filter.speed

    @cached_property
    def throttle(self) -> Tensor:
        return self.task.twist_ramp.twist[:, 0]

    @cached_property
    def yaw_rate_command(self) -> Tensor:
        return self.task.twist_ramp.twist[:, 2]

    @cached_property
    def throttled(self) -> Tensor:
        """1 unless the command is to coast."""
        return (self.throttle.abs() > IDLE_THROTTLE).float()

    @cached_property
    def target_speed(self) -> Tensor:
        return self.task.compute_target_speed(self.throttle)

    @cached_property
    def braking(self) -> Tensor:
        return self.throttled * (self.target_speed == 0)

    @cached_property
    def speed_deficit(self) -> Tensor:
        """The target speed minus the speed, in units of 0.08 m/s, from -1 to 1."""
        return ((self.target_speed - self.speed) / 0.08).clamp(-1, 1) * self.throttled

    @cached_property
    def heading_error(self) -> Tensor:
        return self.task.tick.last_action[:, COMPASS_JOINT] / COMPASS_SCALE

    @cached_property
    def _hip_angles(self) -> tuple[Tensor, Tensor]:
        return compute_toe_out_and_splay(self.state.joint_angles)

    @property
    def toe_angle(self) -> Tensor:
        return self._hip_angles[0]

    @property
    def spread_angle(self) -> Tensor:
        return self._hip_angles[1]


def resample_throttle(task: "Rollers") -> Tensor:
    """An `Event`, every 3 s on average."""
    resampled = task.plant.uniform() * 3 * task.config.control_hz < 1
    task.sample_command(resampled)
    return resampled


class Rollers(Skating):
    spec = ROLLERS_SPEC
    default_config = replace(
        SKATING_CONFIG,
        eval_interval_steps=750_000,
        # A larger head motion causes falls while turning or braking.
        commands=CommandRange(twist=FULL_THROTTLE, head_range=(0.02, 0.06, 0.3, 0.0)),
        network=replace(SKILL_NETWORK, wrapper="skating"),
        ppo=replace(
            SKATING_PPO,
            scripted_start=True,
            schedule_steps=3_000_000,
            max_action_std=(0.4, 0.13),
            advantage_scale_exponent=0.5,
        ),
        manifest=ManifestConfig(description="Skates by throttle, coasts, brakes and steers.", mode="roller"),
    )
    reward_config: ClassVar[type[RewardConfig]] = RollersRewards
    critic_observations = build_skill_observations(
        forward_speed,
        ObservationTerm("yaw_speed", lambda step: step.task.velocity_filter.yaw_rate.abs(), SYMMETRIC),
        ObservationTerm("target_speed", lambda step: step.target_speed, SYMMETRIC),
        ObservationTerm("raw_throttle", lambda step: step.task.raw_command[:, 0], SYMMETRIC),
        bearing_friction,
        ObservationTerm("target_yaw_speed", lambda step: step.yaw_rate_command.abs(), SYMMETRIC),
    )
    step_context = RollersStep
    events = (RandomPush(max_speed=0.15), UniformCommand(LOOK, interval_s=3.0), resample_throttle)
    episode_ticks = 600
    entry_speeds = (-0.1, 0.55)
    min_sampled_throttle: ClassVar[float] = -0.8
    """Throttles are sampled from here to 2.2 above, and then clipped to their range."""

    state_keys: ClassVar[tuple[str, ...]] = ("twist_ramp",)

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        commands = config.commands
        self.twist_ramp = TwistRamp(
            plant.num_envs, [commands.twist] * 3, commands.acceleration, config.control_hz
        )

    def compute_target_speed(self, throttle: Tensor) -> Tensor:
        return 0.76 * throttle * (throttle > IDLE_THROTTLE)

    def sample_command(self, env_mask: Tensor) -> None:
        limit = self.config.commands.twist
        throttle_draw, coast_draw, turn_draw, steer_draw, brake_draw = self.plant.uniform(5).T
        throttle = (2.2 * throttle_draw + self.min_sampled_throttle).clamp(-limit, limit)
        throttle *= coast_draw > 0.2
        yaw_rate = (3 * turn_draw - 1.5).clamp(-1, 1) * limit * (steer_draw < 0.45)
        is_turning = (self.raw_command[:, 0] > 0) & (self.raw_command[:, 2] != 0)
        put(throttle, (brake_draw < 0.5) & is_turning, -0.45)  # braking out of a turn is the hardest case
        put(self.raw_command[:, 0], env_mask, throttle)
        put(self.raw_command[:, 2], env_mask, yaw_rate)

    def start(self, env_mask: Tensor) -> Tensor:
        put(self.twist_ramp.twist, env_mask, 0.0)
        self.sample_command(env_mask)
        return super().start(env_mask)

    def update(self, step: Any) -> None:
        super().update(step)
        command, twist = self.tick.command[:, TWIST], self.twist_ramp.twist
        self.twist_ramp.update(command * (command[:, :1].abs() > IDLE_THROTTLE))
        twist[:, 2] *= (command[:, 0] >= 0) & (twist[:, 0] >= -IDLE_THROTTLE)

    def demonstrate(self, observation: Tensor) -> Tensor:
        """Push the skates apart with the toes out, and pull them together with the toes in."""
        phase = (math.tau * STROKES_PER_SECOND / self.config.control_hz * self.age)[:, None]
        direction = self.compute_target_speed(self.tick.command[:, 0]).sign()[:, None]
        spread = direction.abs() * (phase.sin() + 0.25) * torch.tensor(SPREAD)
        toes = direction * (phase - math.pi / 4).sin() * torch.tensor(TOES_OUT)
        return spread + toes + compute_ankle_feedback(observation)
