"""One turn to the left in place on skates, following the phase that the board sends."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.settings import PICK_END_PHASE
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.observations import (
    ANTISYMMETRIC,
    PLANAR_VECTOR,
    SYMMETRIC,
    ObservationTerm,
    observation_term,
)
from waddler.envs.mdp.reference_motion import SKATE_HEIGHT, STANDING_HEIGHT
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.rewards.common import exp_kernel
from waddler.envs.mdp.scripted_gait import ScriptedGait
from waddler.envs.mdp.terminations import has_lost_balance
from waddler.envs.mdp.terms import reward_term, termination_penalty
from waddler.envs.move import Keyframe, MoveStep, reference_time
from waddler.envs.skating import MIN_HEIGHT, SKATING_MOVE_CONFIG, SkatingMove
from waddler.envs.skill import SkillRewards, build_skill_observations
from waddler.envs.tasks.specs.skating_skills import SPIN_PERIOD_S, SPIN_SPEC
from waddler.sim.simulation import Simulation

DURATION_S = PICK_END_PHASE * SPIN_PERIOD_S
TURN_S = 2.55
"""The turn ends a little before the board returns to the gait."""
RAMP_S = 0.25
"""The yaw rate is a trapezoid with ramps of this length."""


class SpinStep(MoveStep):
    task: "Spin"

    @cached_property
    def target_yaw_rate(self) -> Tensor:
        return self.task.compute_target_yaw_rate()


def track_yaw_rate(step: SpinStep) -> Tensor:
    """1 minus the yaw rate error in units of 3.5 rad/s, plus 3/14 of its kernel (0.4 rad/s)."""
    task = step.task
    error = (task.velocity_filter.yaw_rate - step.target_yaw_rate - task.yaw_lag.clamp(-0.4, 0.4)).abs()
    return 1 - error / 3.5 + 3 / 14 * exp_kernel(error, 0.4)


def track_yaw(step: SpinStep) -> Tensor:
    """The kernel of the yaw error, with scale 0.5 rad."""
    return exp_kernel(step.task.yaw_lag.abs(), 0.5)


def position_drift(step: SpinStep) -> Tensor:
    """The distance from the start beyond 0.06 m, up to 0.2 m."""
    return (step.task.plant.base_position[:, :2].norm(dim=1).float() - 0.06).clamp(0, 0.2)


def handover_after_turn(step: SpinStep) -> Tensor:
    """On the last tick, up to 1 for a full turn and a state from which a gait can continue."""
    return exp_kernel(step.task.yaw_lag.abs(), 1.0) * skill.handover(step)


@dataclass(frozen=True)
class SpinRewards(SkillRewards):
    track_yaw_rate: float = reward_term(14.0, track_yaw_rate)
    track_yaw: float = reward_term(5.0, track_yaw)
    position_drift: float = reward_term(-25.0, position_drift)
    flat_orientation: float = reward_term(2.0, common.flat_orientation)
    head_deviation: float = reward_term(-2.0, skill.head_deviation)
    handover: float = reward_term(200.0, handover_after_turn)
    termination: float = termination_penalty(-300.0, RAMP_UP)


@observation_term(PLANAR_VECTOR)
def displacement(step: SpinStep) -> Tensor:
    """From the start, in the heading frame."""
    simulation = step.task.plant
    position = torch.view_as_complex(simulation.base_position[:, :2].contiguous())
    return torch.view_as_real(position * simulation.state_reader.heading.conj()).float()


class Spin(SkatingMove):
    spec = SPIN_SPEC
    default_config = replace(
        SKATING_MOVE_CONFIG,
        minutes=60.0,
        eval_interval_steps=1_000_000,
        network=replace(SKATING_MOVE_CONFIG.network, symmetric=False, init_action_std=0.35),
        ppo=replace(SKATING_MOVE_CONFIG.ppo, schedule_steps=4_000_000, max_action_std=(0.5, 0.15)),
        manifest=replace(
            SKATING_MOVE_CONFIG.manifest,
            description="Turns once to the left on skates.",
            period_s=SPIN_PERIOD_S,
            duration_s=DURATION_S,
        ),
    )
    reward_config = SpinRewards
    critic_observations = build_skill_observations(
        reference_time,
        ObservationTerm("yaw_lag", lambda step: step.task.yaw_lag, ANTISYMMETRIC),
        ObservationTerm("yaw_rate", lambda step: step.task.velocity_filter.yaw_rate, ANTISYMMETRIC),
        ObservationTerm("target_yaw_speed", lambda step: step.target_yaw_rate, SYMMETRIC),
        displacement,
    )
    step_context = SpinStep
    keyframes = tuple(Keyframe(time, height=STANDING_HEIGHT + SKATE_HEIGHT) for time in (0.0, DURATION_S))
    periods = (SPIN_PERIOD_S, SPIN_PERIOD_S)
    mid_motion_start_probability = 0.0

    state_keys: ClassVar[tuple[str, ...]] = ("yaw_lag", "scripted_gait")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        self.yaw_lag = torch.zeros(plant.num_envs)
        """The integral of the yaw rate error, rad."""
        self.scripted_gait = ScriptedGait(plant.num_envs, self.dt)

    def compute_target_yaw_rate(self) -> Tensor:
        trapezoid = (torch.minimum(self.moment, TURN_S - self.moment) / RAMP_S).clamp(0, 1)
        return math.tau / (TURN_S - RAMP_S) * trapezoid

    def start(self, env_mask: Tensor) -> Tensor:
        put(self.yaw_lag, env_mask, 0.0)
        return super().start(env_mask)

    def update(self, step: Any) -> None:
        super().update(step)
        self.yaw_lag += (step.target_yaw_rate - step.state.twist[:, 2]) * self.dt

    def has_fallen(self, step: SpinStep) -> Tensor:
        return has_lost_balance(step.state, MIN_HEIGHT)

    def is_complete(self) -> Tensor:
        return self.is_over

    def demonstrate(self, observation: Tensor) -> Tensor:
        yaw_rate = self.compute_target_yaw_rate()
        twist = 0.6 * torch.stack([0 * yaw_rate, 0 * yaw_rate, yaw_rate], 1)
        return self.scripted_gait(observation, twist, (yaw_rate > 0).float())
