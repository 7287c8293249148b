"""Kick a ball that lies in front of one foot, without sensing it, and stand again within 0.5 s."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.curricula import RAMP_UP, LinearSchedule
from waddler.envs.mdp.observations import PLANAR_VECTOR, ObservationTerm, mirror_signs, observation_term
from waddler.envs.mdp.reference_motion import HOME_LEG
from waddler.envs.mdp.rewards import common, skill
from waddler.envs.mdp.terms import reward_term, termination_penalty
from waddler.envs.move import MOVE_NETWORK, Keyframe, Move, MoveStep, reference_time
from waddler.envs.skill import LONG_HORIZON_PPO, SKILL_CONFIG, SkillRewards, build_skill_observations
from waddler.envs.tasks.specs.kick import (
    BALL_OFFSET,
    BALL_OFFSET_NOISE,
    KICK_DURATION_S,
    KICK_LEFT_SPEC,
    KICK_RIGHT_SPEC,
)
from waddler.sim.simulation import Simulation

SWING = ((0.1, (0, -0.087, -0.1, 0.6, 0.7)), (0.22, (0, -0.087, -1.0, 0.9, 1.4)), (0.38, HOME_LEG))
"""Times, and the angles of the kicking leg."""
SWING_END_S = 0.4


class KickStep(MoveStep):
    task: "KickLeft"

    @property
    def kick_quality(self) -> Tensor:
        """It scales the rewards for recovering, which standing still would otherwise earn."""
        return self.task.maxima[:, 0] ** 2


def ball_speed_gain(step: KickStep) -> Tensor:
    """The rise of the episode's maximum of the ball's forward (up to 1.05) minus lateral speed, m/s."""
    return step.task.maxima_gain[:, 0]


def foot_swing_gain(step: KickStep) -> Tensor:
    """The rise of the episode's maxima of the foot's speed and reach, as fractions of 1.2 m/s and 60 mm."""
    return step.task.maxima_gain[:, 1:].sum(1)


def recovery(step: KickStep) -> Tensor:
    """The kernels of tilt, pose and capture point, summed, times the square of the ball's highest speed."""
    return step.kick_quality * (skill.track_tilt(step) + skill.track_pose(step) + common.capture_point(step))


def handover_after_kick(step: KickStep) -> Tensor:
    """On the last tick, up to 1 for a state from which a gait can continue, times that square."""
    return step.kick_quality * skill.handover(step)


@dataclass(frozen=True)
class KickRewards(SkillRewards):
    ball_speed: float = reward_term(250.0, ball_speed_gain)
    foot_swing: float = reward_term(80.0, foot_swing_gain, LinearSchedule((0, 1), (1, 0)))
    head_deviation: float = reward_term(-2.0, skill.head_deviation)
    recovery: float = reward_term(8.0, recovery)
    handover: float = reward_term(600.0, handover_after_kick)
    termination: float = termination_penalty(-200.0, RAMP_UP)


@observation_term(PLANAR_VECTOR)
def ball_offset(step: KickStep) -> Tensor:
    return (step.contact.ball_position[:, :2] - step.task.plant.base_position[:, :2].float()).clamp(
        -0.15, 0.15
    )


def make_kick_config(side_name: str) -> Config:
    return replace(
        SKILL_CONFIG,
        network=replace(MOVE_NETWORK, symmetric=False, init_action_std=0.3),
        ppo=replace(LONG_HORIZON_PPO, gamma=(0.99, 0.99), scripted_start=True),
        manifest=ManifestConfig(
            description=f"Kicks with the {side_name} foot.",
            kind="episodic",
            slot=f"kick_{side_name}",
            duration_s=KICK_DURATION_S,
        ),
    )


class KickLeft(Move):
    spec = KICK_LEFT_SPEC
    default_config = make_kick_config("left")
    reward_config = KickRewards
    critic_observations = build_skill_observations(
        reference_time,
        ObservationTerm("maxima", lambda step: step.task.maxima, mirror_signs(1, 1, 1)),
        ball_offset,
        ObservationTerm("ball_velocity", lambda step: step.contact.ball_velocity[:, :2], PLANAR_VECTOR),
    )
    step_context = KickStep
    keyframes = (
        Keyframe(0.0),
        *(Keyframe(time, leg, right_leg=HOME_LEG) for time, leg in SWING),
        Keyframe(KICK_DURATION_S),
    )
    foot_index: ClassVar[int] = 0
    whole_body = False
    ball = True

    state_keys: ClassVar[tuple[str, ...]] = ("maxima",)
    constant_keys: ClassVar[tuple[str, ...]] = ("ball_position", "maxima_gain")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        forward, lateral = BALL_OFFSET
        self.ball_position = torch.tensor([forward, -lateral if self.foot_index else lateral])
        self.maxima = torch.zeros(plant.num_envs, 3)
        """Of the ball's speed, the foot's speed and the foot's reach in this episode."""
        self.maxima_gain = torch.zeros(plant.num_envs, 3)
        """Their rise on this tick, which `update` overwrites."""

    def start(self, env_mask: Tensor) -> Tensor:
        qpos = self.start_at(env_mask, torch.zeros_like(self.moment))
        qpos[:, self.plant.model.ball_position_columns][:, :2] = (
            self.ball_position + 1.2 * BALL_OFFSET_NOISE * (2 * self.plant.uniform(2) - 1)
        )
        put(self.maxima, env_mask, 0.0)
        return qpos

    def steer(self) -> Tensor:
        self.advance_reference()
        return super().steer()

    def update(self, step: KickStep) -> None:
        forward_speed, lateral_speed = step.contact.ball_velocity[:, :2].T
        ball_speed = forward_speed.clamp(max=1.05) - lateral_speed.abs()
        foot_speed = (step.state.foot_velocities[:, self.foot_index, 0] / 1.2).clamp(max=1)
        foot_reach = (step.state.foot_positions[:, self.foot_index, 0] / 0.06).clamp(max=1)
        gain = (torch.stack([ball_speed, foot_speed, foot_reach], 1) - self.maxima).clamp(min=0)
        self.maxima_gain = gain * (self.moment < SWING_END_S)[:, None]
        self.maxima += self.maxima_gain

    def is_complete(self) -> Tensor:
        return self.is_over


class KickRight(KickLeft):
    spec = KICK_RIGHT_SPEC
    default_config = make_kick_config("right")
    keyframes = tuple(
        frame._replace(leg=frame.right_leg or frame.leg, right_leg=frame.leg) for frame in KickLeft.keyframes
    )
    foot_index = 1
