"""The settings of a run that starts from a trained policy."""

from dataclasses import dataclass, replace
from typing import Annotated

from waddler.configs.bounds import Fraction, Steps, Within
from waddler.configs.learner import PpoConfig


@dataclass(frozen=True)
class FineTuneConfig:
    """Used only with `init_from`. Such a run also skips behavior cloning and `coarse_steps`."""

    schedule_start_fraction: Fraction = 1.0
    """The fraction of PPO's schedules that is skipped. Their large early updates destroy a trained gait."""
    init_action_std: Annotated[float, Within(0.001, 5)] = 0.15
    """Upper bound on the initial standard deviation of the exploration noise."""
    learning_rate: Annotated[float, Within(1e-6, 0.1)] = 2e-4
    """Replaces `ppo.learning_rate`."""
    ema_fraction: Fraction = 0.5
    """Replaces `ppo.ema_fraction`. It is larger because the early policies are nearly as good as the last."""
    curriculum_steps: Steps = 60_000
    """Upper bound on the task's curriculum length. A gait trained without pushes forgets to resist them."""
    critic_warmup_steps: Steps = 60_000
    """Environment steps during which the actor is frozen while the critic fits the new robot and rewards."""

    def apply_to(self, ppo: PpoConfig) -> PpoConfig:
        """`ppo` with these overrides, and without the skipped part of its schedules."""
        skipped_steps = round(self.schedule_start_fraction * ppo.schedule_steps)
        pairs = {name: pair for name, pair in vars(ppo).items() if isinstance(pair, tuple)}
        changes: dict = {
            name: (ppo.interpolate(pair, skipped_steps), pair[1]) for name, pair in pairs.items()
        }
        changes |= {"learning_rate": self.learning_rate, "ema_fraction": self.ema_fraction}
        return replace(ppo, **changes, schedule_steps=ppo.schedule_steps - skipped_steps)
