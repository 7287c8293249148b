"""Skate forward and backward without lifting a skate. The command's first value is a signed throttle."""

from dataclasses import dataclass, replace

from torch import Tensor

from waddler.board.joints import HIP_YAWS
from waddler.configs.commands import IDLE_THROTTLE
from waddler.configs.fine_tune import FineTuneConfig
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.rewards import common
from waddler.envs.mdp.terms import reward_term, termination_penalty
from waddler.envs.tasks.rollers import Rollers, RollersRewards, RollersStep
from waddler.envs.tasks.specs.skating import SWIZZLE_SPEC

ROLLERS_CONFIG = Rollers.default_config


def uneven_load(step: RollersStep) -> Tensor:
    """1 minus the smaller foot force as a fraction of 2.8 N. A lightly loaded skate loses contact."""
    return 1 - (step.state.foot_forces.amin(1) / 2.8).clamp(max=1)


def toe_angle_excess(step: RollersStep) -> Tensor:
    """The toes' angle beyond 0.33 rad. Further in, the hips collide, and the impact lifts a skate."""
    return (step.toe_angle.abs() - 0.33).relu()


def hip_yaw_speed(step: RollersStep) -> Tensor:
    """The hip yaw speeds beyond 3 rad/s, summed."""
    return (step.state.joint_velocities[:, HIP_YAWS].abs() - 3).relu().sum(1)


def idle_hips(step: RollersStep) -> Tensor:
    """Up to 1 for still hips while below the target speed. Stopping is safer than reversing at first."""
    deficit = ((step.target_speed - step.speed) * step.throttle / 0.04).clamp(0, 1)
    return deficit * (1 - step.state.joint_velocities[:, :2].square().sum(1) / 3).relu()


def square(progress: float) -> float:
    return progress**2


@dataclass(frozen=True)
class SwizzleRewards(RollersRewards):
    feet_loaded: float = reward_term(6.0, common.both_feet_loaded)
    uneven_load: float = reward_term(-16.0, uneven_load, RAMP_UP)
    toe_angle: float = reward_term(-60.0, toe_angle_excess)
    hip_yaw_speed: float = reward_term(-1.0, hip_yaw_speed, RAMP_UP)
    idle_hips: float = reward_term(-20.0, idle_hips)
    # It rises later than in other tasks, or the policy would never explore reversing.
    termination: float = termination_penalty(-3000.0, square)


class Swizzle(Rollers):
    spec = SWIZZLE_SPEC
    default_config = replace(
        ROLLERS_CONFIG,
        init_from="rollers",
        robot=replace(ROLLERS_CONFIG.robot, faceted_wheels=True),
        # Any head pitch causes falls while rolling backward.
        commands=replace(
            ROLLERS_CONFIG.commands, head_range=(0.0, 0.0, 0.3, 0.0), acceleration=(0.4, 1000.0, 0.4)
        ),
        network=replace(ROLLERS_CONFIG.network, wrapper="reversible_skating"),
        ppo=replace(ROLLERS_CONFIG.ppo, entropy_coef=(0.04, 0.005), advantage_scale_exponent=0.2),
        fine_tune=FineTuneConfig(schedule_start_fraction=0.0, init_action_std=0.25, ema_fraction=0.15),
        manifest=replace(
            ROLLERS_CONFIG.manifest, description="Skates forwards and backwards with both skates down."
        ),
    )
    reward_config = SwizzleRewards
    entry_speeds = (-0.3, 0.25)
    min_sampled_throttle = -1.35

    def compute_target_speed(self, throttle: Tensor) -> Tensor:
        return (0.43 * throttle).clamp(min=-0.16) * (throttle.abs() > IDLE_THROTTLE)
