"""The walk as Pollen Robotics' microduck_rl trains it: its commands, pushes, rewards and curricula.

It is a baseline for comparisons. Its schedules count iterations of 24 ticks, whatever `ppo.num_envs` is.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.joints import HEAD
from waddler.board.observation import BODY, COMMANDS, LOOK, TWIST
from waddler.board.tick import Tick
from waddler.configs import Config, DomainRandomizationConfig
from waddler.configs.walk import FULL_HEAD_RANGE
from waddler.envs.mdp import observations
from waddler.envs.mdp.curricula import StepSchedule
from waddler.envs.mdp.observations import VECTOR, ObservationTerm, mirror_feet
from waddler.envs.mdp.rewards import common, official
from waddler.envs.mdp.rewards.official import OfficialStep
from waddler.envs.mdp.terminations import exceeds_tilt
from waddler.envs.mdp.terms import RewardConfig, reward_term
from waddler.envs.task import Task, compute_twist_metrics
from waddler.envs.tasks.specs.walk import WALK_SPEC
from waddler.sim.simulation import Simulation

TICKS_PER_ITERATION = 24
ACTION_RATE = StepSchedule((0, 0.1), (500, 0.2), (750, 0.4), (1000, 0.6), (1250, 0.8), (1500, 1.0))
STANDING_PROBABILITY = StepSchedule(
    (0, 0.02), (500, 0.05), (750, 0.1), (1000, 0.15), (1500, 0.2), (2000, 0.25)
)
HEAD_BIAS = StepSchedule((0, 0.0), (600, 1.0), (1000, 2.0), (1500, 3.0))
HEAD_RANGE = StepSchedule((0, 0.05), (500, 0.15), (1000, 0.35), (1500, 0.65), (2000, 1.0))
CENTER_OF_MASS = StepSchedule((0, 0.003), (500, 0.005), (1000, 0.01), (1500, 0.015))
POSE_STDS = ((0.1, 0.05, 0.15, 0.15, 0.1) * 2, (0.3, 0.05, 0.4, 0.4, 0.25) * 2)
"""Of the leg joints, standing and moving, rad."""


@dataclass(frozen=True)
class OfficialRewards(RewardConfig):
    track_lin_vel: float = reward_term(2.0, official.track_lin_vel)
    track_ang_vel: float = reward_term(2.0, official.track_ang_vel)
    upright: float = reward_term(2.0, common.upright)
    pose: float = reward_term(1.0, official.variable_posture)
    air_time: float = reward_term(3.0, official.feet_air_time)
    track_head: float = reward_term(2.0, official.track_head)
    head_bias: float = reward_term(-1.0, official.head_bias, HEAD_BIAS)
    feet_clearance: float = reward_term(-2.0, official.feet_clearance)
    swing_height: float = reward_term(-0.25, official.feet_swing_height)
    feet_slip: float = reward_term(-0.1, official.feet_slip)
    action_rate: float = reward_term(-1.0, common.action_rate_l2, ACTION_RATE)
    ang_vel_xy: float = reward_term(-0.05, official.horizontal_ang_vel_l2)
    angular_momentum: float = reward_term(-0.02, official.angular_momentum_l2)
    joint_pos_limits: float = reward_term(-1.0, official.joint_pos_limits)
    self_collision: float = reward_term(-1.0, official.self_collisions)


class OfficialWalk(Task):
    spec = WALK_SPEC
    reward_config = OfficialRewards
    config_sections = ("walk",)
    critic_observations = (
        ObservationTerm("base_lin_vel", lambda step: step.base_lin_vel, VECTOR).mark_estimated(),
        ObservationTerm("foot_clearances", lambda step: step.state.foot_clearances, mirror_feet(1)),
        ObservationTerm("air_time", lambda step: step.task.air_time, mirror_feet(1)),
        ObservationTerm("foot_contacts", lambda step: step.in_contact.float(), mirror_feet(1)),
        observations.foot_forces,
        observations.loaded_side,
    )
    step_context = OfficialStep
    is_gait = True
    body_sensors = True

    state_keys: ClassVar[tuple[str, ...]] = (
        "raw_command",
        "event_timers",
        "head_bias",
        "air_time",
        "peak_clearance",
        "achieved_twist",
    )
    constant_keys: ClassVar[tuple[str, ...]] = ("soft_joint_limits", "pose_stds", "landing_error")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        low, high = plant.joint_limits.float()
        self.soft_joint_limits = (low + high) / 2 + torch.tensor([[-0.45], [0.45]]) * (high - low)
        self.pose_stds = torch.tensor(POSE_STDS)
        self.raw_command = torch.zeros(plant.num_envs, COMMANDS)
        self.event_timers = torch.zeros(plant.num_envs, 4)
        """Seconds until a new twist, head command, body command and push."""
        self.head_bias = torch.zeros(plant.num_envs, 4)
        """The head joints' errors over about a second, rad."""
        self.air_time = torch.zeros(plant.num_envs, 2)
        self.peak_clearance = torch.zeros(plant.num_envs, 2)
        self.landing_error = torch.zeros(plant.num_envs, 2)
        """On the tick that a foot lands, the relative error of its peak clearance. `update` overwrites it."""
        self.achieved_twist = torch.zeros(plant.num_envs, 3)

    @classmethod
    def uses_extended_spec(cls, config: Config) -> bool:
        return config.walk.thorough

    @property
    def progress(self) -> float:
        """Iterations."""
        return self.ticks // TICKS_PER_ITERATION

    def get_randomization(self) -> DomainRandomizationConfig:
        return replace(self.config.randomization, center_of_mass=CENTER_OF_MASS(self.progress))

    def start(self, env_mask: Tensor) -> Tensor:
        for state in (self.head_bias, self.air_time, self.peak_clearance, self.event_timers):
            put(state, env_mask, 0.0)
        put(self.event_timers[:, 3], env_mask, 3 + 3 * self.plant.uniform())
        qpos = self.plant.home_qpos.clone()
        qpos[:, 2] = 0.12 + 0.01 * self.plant.uniform()
        return qpos

    def steer(self) -> Tensor:
        expired = self.event_timers <= 0
        intervals = torch.tensor([3.0, 2, 2, 3]) + self.plant.uniform(4) * torch.tensor([5.0, 3, 3, 3])
        self.event_timers = torch.where(expired, intervals, self.event_timers - self.dt)
        new_twist, new_head, new_body, pushed = expired.T
        put(self.raw_command[:, TWIST], new_twist, self._sample_twist())
        head = HEAD_RANGE(self.progress) * self._sample_symmetric(*FULL_HEAD_RANGE)
        put(self.raw_command[:, LOOK], new_head, head)
        put(self.raw_command[:, BODY], new_body, self._sample_symmetric(*[0.005] * 3, *[0.05] * 3))
        self.plant.push(self._sample_symmetric(0.3, 0.3) * pushed[:, None])
        return self.raw_command

    def _sample_twist(self) -> Tensor:
        twist = self._sample_symmetric(0.4, 0.3, 1.0)
        forward_draw, stand_draw, turn_draw, rate_draw = self.plant.uniform(4).T
        forward = twist[:, :1].abs().clamp(min=0.3) * torch.tensor([1.0, 0, 0])
        turn_in_place = twist[:, 2:].sign() * (0.4 + 0.6 * rate_draw[:, None]) * torch.tensor([0, 0, 1.0])
        put(twist, forward_draw < 0.2, forward)
        put(twist, stand_draw < STANDING_PROBABILITY(self.progress), 0.0)
        put(twist, turn_draw < 0.15, turn_in_place)
        return twist

    def _sample_symmetric(self, *bounds: float) -> Tensor:
        return (2 * self.plant.uniform(len(bounds)) - 1) * torch.tensor(bounds)

    def update(self, step: OfficialStep) -> None:
        self.head_bias.lerp_(step.joint_offsets[:, HEAD] - self.tick.command[:, LOOK], 0.02)
        self.achieved_twist = step.state.twist
        landed = step.in_contact & (self.air_time > 0)
        self.landing_error = (self.peak_clearance / official.TARGET_CLEARANCE - 1) * landed
        self.air_time = (self.air_time + self.dt) * ~step.in_contact
        self.peak_clearance = torch.maximum(self.peak_clearance, step.foot_heights) * ~step.in_contact

    def has_fallen(self, step: OfficialStep) -> Tensor:
        return exceeds_tilt(step.state, math.cos(math.radians(70)))

    def report(self) -> dict[str, float]:
        return compute_twist_metrics(self.tick.command[:, TWIST], self.achieved_twist)
