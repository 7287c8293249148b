"""Get up on skates."""

from dataclasses import dataclass, replace

from torch import Tensor

from waddler.configs.fine_tune import FineTuneConfig
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.rewards.skating import torque_excess
from waddler.envs.mdp.terms import reward_term
from waddler.envs.skating import ROLLER_BOARD
from waddler.envs.tasks.specs.standup import ROLLER_STANDUP_SPEC
from waddler.envs.tasks.standup import StandUp, StandUpRewards, StandUpStep

BRAKE_TORQUE = 0.03
"""Friction on each wheel at full assistance, N·m. It fades out with the assistive wrench."""


def standing_torque_excess(step: StandUpStep) -> Tensor:
    """After 10 ticks of standing, servo torque beyond 0.33 N·m, summed."""
    return torque_excess(step) * (step.task.standing_ticks > 10)


@dataclass(frozen=True)
class RollerStandUpRewards(StandUpRewards):
    torque_excess: float = reward_term(-40.0, standing_torque_excess, RAMP_UP)


class RollerStandUp(StandUp):
    spec = ROLLER_STANDUP_SPEC
    default_config = replace(
        StandUp.default_config,
        minutes=60.0,
        init_from="standup",  # from random weights, it converges to resting on its skates and its beak
        board=ROLLER_BOARD,
        ppo=replace(StandUp.default_config.ppo, schedule_steps=2_000_000, max_action_std=(0.5, 0.18)),
        fine_tune=FineTuneConfig(
            schedule_start_fraction=0.0, init_action_std=0.45, ema_fraction=0.1, critic_warmup_steps=150_000
        ),
        manifest=replace(
            StandUp.default_config.manifest,
            description="Gets up on skates, then follows the body and head commands.",
            mode="roller",
        ),
    )
    reward_config = RollerStandUpRewards
    skates = True

    def steer(self) -> Tensor:
        self.plant.wheel_brake_torque[:, 0] = BRAKE_TORQUE * self.assistive_wrench.strength
        return super().steer()
