"""The `flagship` recipe of the walk: all joints, the full command range, and pushes at the policy's limit."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.falling import is_toppling
from waddler.board.intents import BODY_POSE
from waddler.board.joints import HEAD
from waddler.board.observation import BODY, COMMAND, COMMANDS, OBSERVATION_MIRROR_SIGNS, TWIST
from waddler.board.tick import Tick
from waddler.configs import Config
from waddler.configs.command_limiter import CommandLimiter, get_command_bounds
from waddler.configs.commands import POSTURE
from waddler.configs.limiting import predict_pitch
from waddler.envs.mdp.adaptive_pushes import AdaptivePushes
from waddler.envs.mdp.curricula import LinearSchedule
from waddler.envs.mdp.events import apply_random_push
from waddler.envs.mdp.full_commands import FullCommandSampler
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm, mirror_signs
from waddler.envs.mdp.rewards import common, posture, skill, velocity
from waddler.envs.mdp.takeover import TakeoverSampler
from waddler.envs.mdp.terminations import exceeds_tilt
from waddler.envs.mdp.terms import reward_term, termination_penalty
from waddler.envs.tasks.walk import (
    FALL_PENALTY_LEVEL,
    FROM_HALF,
    FROM_QUARTER,
    LEVEL,
    WALK_OBSERVATIONS,
    Walk,
    WalkRewards,
    WalkStep,
)
from waddler.sim.simulation import Simulation
from waddler.sim.state import Motion

POSTURE_RATES = (1.5, 2.5, 5.0, 2.5, 1.0, 1.0, 0.08, 0.8, 0.8, 1.0)
"""The slew limits of the head and body pose that the rewards track, per second."""
UNFILTERED_PROBABILITY = 0.2
"""That an episode runs as in upstream's simulators: action scale 1, and no target or IMU filter."""
ADAPTIVE_PUSH_INTERVAL_S = 0.6
"""The mean time from the end of one recovery to the next push."""
MAX_TOPPLING_TICKS = 3
"""The board's debounce of limp-fall."""
TERMS_DURING_RECOVERY = (
    "push_recovery",
    "action_rate",
    "joint_torques",
    "stalled_joints",
    "joint_pos_limits",
)

# With these from the start, the policy would stand still and never learn to step.
ADAPTIVE_PUSH_LEVEL = LinearSchedule((2, 0), (3.5, 1))
TAKEOVER_LEVEL = LinearSchedule((2, 0), (4, 1))
HEAD_TRACKING_LEVEL = LinearSchedule((1, 0.15), (3, 1))
TRIPLING = ((3.5, 1), (4.5, 3))


@dataclass(frozen=True)
class FlagshipRewards(WalkRewards):
    """The weights of the reward terms. A penalty has a negative weight."""

    track_ang_vel: float = reward_term(12.0, velocity.track_ang_vel, FROM_HALF)
    gait: float = reward_term(8.0, velocity.single_support, LinearSchedule((0.5, 4), (2, 1)))
    upright: float = reward_term(1.0, posture.upright)
    feet_too_low: float = reward_term(-150.0, posture.feet_too_low, LEVEL)
    trunk_tilt: float = reward_term(-4.0, posture.trunk_tilt, LEVEL)
    base_height: float = reward_term(-5.0, posture.base_height, LEVEL)
    short_stance: float = reward_term(-35.0, posture.short_stance, LinearSchedule(*LEVEL.knots, *TRIPLING))
    flight_phase: float = reward_term(
        -30.0, posture.flight_phase, LinearSchedule(*FROM_QUARTER.knots, *TRIPLING)
    )
    lin_vel_z: float = reward_term(-150.0, posture.lin_vel_z_l2, LEVEL)
    predicted_pitch: float = reward_term(-10.0, posture.predicted_pitch, FALL_PENALTY_LEVEL)
    action_rate: float = reward_term(-0.25, common.action_rate_l2, FROM_QUARTER)
    track_vel_l1: float = reward_term(50.0, posture.track_vel_l1, FROM_QUARTER)
    track_head: float = reward_term(70.0, posture.track_head, HEAD_TRACKING_LEVEL)
    track_body_tilt: float = reward_term(35.0, posture.track_body_tilt, LEVEL)
    track_body_height: float = reward_term(35.0, posture.track_body_height, LEVEL)
    stalled_joints: float = reward_term(-1.5, skill.stalled_joints, LEVEL)
    push_recovery: float = reward_term(140.0, posture.push_recovery)
    termination: float = termination_penalty(-1200.0, LEVEL)


class FlagshipStep(WalkStep):
    task: "Flagship"

    @cached_property
    def joint_offsets(self) -> Tensor:
        """Joint angles relative to the commanded posture, rad."""
        return self.state.joint_angles - self.task.home - self.task.reference @ self.task.posture_jacobian

    @cached_property
    def predicted_pitch(self) -> Tensor:
        _, _, pitch = self.task.reference[:, BODY_POSE].T
        return predict_pitch(self.state.imu) - pitch

    @cached_property
    def tilt_error(self) -> Tensor:
        _, roll, pitch = self.task.reference[:, BODY_POSE].T
        return torch.hypot(self.state.forward_tilt - pitch.sin(), self.state.left_tilt + roll.sin())

    @cached_property
    def neutral_height(self) -> Tensor:
        """The trunk's height minus the height command, m."""
        return self.state.height - self.task.reference[:, BODY_POSE.start]

    @cached_property
    def is_posing(self) -> Tensor:
        return self.task.reference[:, BODY].any(1)

    @cached_property
    def is_recovering(self) -> Tensor:
        return self.task.push_timer > 0

    @cached_property
    def gait_penalty_scale(self) -> Tensor:
        """1 up to a command of 0.42 m/s, falling to 0.3 at 0.5 m/s."""
        return 1 - 0.7 * ((self.task.twist[:, :2].norm(dim=1) - 0.42) / 0.08).clamp(0, 1)


FLAGSHIP_OBSERVATIONS = (
    ObservationTerm("head_error", lambda step: 3 * step.joint_offsets[:, HEAD], mirror_signs(1, 1, -1, -1)),
    ObservationTerm(
        "raw_body_command",
        lambda step: step.task.limiter(step.task.command_sampler.raw_command)[0][:, BODY],
        mirror_signs(*OBSERVATION_MIRROR_SIGNS[COMMAND][BODY]),
    ),
    ObservationTerm("push_timer", lambda step: step.task.push_timer, SYMMETRIC),
    ObservationTerm("is_unfiltered", lambda step: step.task.is_unfiltered.float(), SYMMETRIC),
    ObservationTerm("toppling_ticks", lambda step: step.task.toppling_ticks.clamp(max=3), SYMMETRIC),
    *WALK_OBSERVATIONS,
)


class Flagship(Walk):
    reward_config = FlagshipRewards
    critic_observations = FLAGSHIP_OBSERVATIONS
    step_context = FlagshipStep

    state_keys = ("pushes", "reference", "push_timer", "toppling_ticks", "is_unfiltered")
    constant_keys = ("takeover", "posture_jacobian", "max_reference_change")

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        walk, num_envs = config.walk, plant.num_envs
        limiter = CommandLimiter(*get_command_bounds(walk.limits), tick.command)
        self.limiter = limiter
        self.command_sampler = FullCommandSampler(
            walk, plant, tick, limiter, self.low_disturbance, lambda: self.progress
        )
        self.pushes = AdaptivePushes(plant)
        self.takeover = TakeoverSampler(plant, tick)
        self.posture_jacobian = torch.tensor(POSTURE)
        self.max_reference_change = self.dt * torch.tensor([0.0] * TWIST.stop + list(POSTURE_RATES))
        self.reference = torch.zeros(num_envs, COMMANDS)
        """The head and body commands that the rewards track. Its twist stays zero."""
        self.push_timer = torch.zeros(num_envs)
        """The time left in which only balance is rewarded, s. Only pushes set it, so the policy cannot."""
        self.toppling_ticks = torch.zeros(num_envs)
        """Consecutive ticks on which the board's limp-fall condition held."""
        self.is_unfiltered = torch.zeros(num_envs, dtype=torch.bool)

    def start(self, env_mask: Tensor) -> Tensor:
        super().start(env_mask)
        unfiltered_draw, takeover_draw = self.plant.uniform(2).T
        severity = (takeover_draw < 0.5) * (1 - self.low_disturbance) * TAKEOVER_LEVEL(self.progress)
        put(self.is_unfiltered, env_mask, unfiltered_draw < UNFILTERED_PROBABILITY)
        put(self.push_timer, env_mask, 0.6 * severity)
        put(self.recovery_timer, env_mask, 0.8 * severity)
        put(self.reference, env_mask, 0.0)
        put(self.toppling_ticks, env_mask, 0.0)
        self.pushes.reset(env_mask)
        return self.takeover.sample_qpos(env_mask, severity)

    def steer(self) -> Tensor:
        self.tick.bypass_filters(self.is_unfiltered)
        self.plant.imu_median.bypass(self.is_unfiltered)
        return super().steer()

    def push_robots(self, dt: float) -> Tensor:
        """Weak pushes everywhere, and adaptive ones back to back outside the low-disturbance group."""
        walk = self.config.walk
        is_ready = self.push_timer == 0
        is_due = self.plant.uniform() * ADAPTIVE_PUSH_INTERVAL_S < dt * ADAPTIVE_PUSH_LEVEL(self.progress)
        is_adaptive = is_ready & is_due & (self.low_disturbance == 0) & (self.age > 15)
        max_weak_speed = walk.push * self.curriculum_level * (is_ready & ~is_adaptive)
        speed = self.pushes.push(is_adaptive)
        speed += apply_random_push(self.plant, max_weak_speed, walk.push_interval, dt)
        put(self.recovery_timer, speed > 0.12, 0.45 + speed)
        put(self.push_timer, speed > 0.2, 0.3 + speed)
        return speed

    def update(self, step: WalkStep) -> None:
        change = self.limiter(self.smoothed_command)[0] - self.reference
        self.reference += change.clamp(-self.max_reference_change, self.max_reference_change)
        self.push_timer = (self.push_timer - self.dt).clamp(min=0)
        self.toppling_ticks = (self.toppling_ticks + 1) * is_toppling(step.state.imu)
        super().update(step)

    def has_fallen(self, step: WalkStep) -> Tensor:
        """As in the trials: limp-fall or a tilt of 45°. A stricter rule would end recoveries that succeed."""
        is_limp = self.toppling_ticks >= MAX_TOPPLING_TICKS
        return is_limp | exceeds_tilt(step.state, min_upright=0.71) | (step.state.height < 0.06)

    def score(self, motion: Motion, action_change: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        terms, fallen = super().score(motion, action_change)
        self.pushes.record_falls(fallen)
        is_undisturbed = self.push_timer == 0
        return {
            name: term if name in TERMS_DURING_RECOVERY else term * is_undisturbed
            for name, term in terms.items()
        }, fallen

    def get_extra_fall_penalty(self) -> float:
        """With the walk's, this gait stays slower than its commands."""
        return 3.0

    def report(self) -> dict[str, float]:
        return super().report() | {"push_speed": float(self.pushes.speeds.mean())}
