"""The settings of the networks and of PPO. docs/algorithm.md has the formulas."""

from dataclasses import dataclass
from typing import Annotated, Literal

from waddler.board.layout import LEGACY_LAYOUT, MOUTH_LAYOUT, PolicyLayout
from waddler.configs.bounds import Fraction, Steps, Weight, Within

Layers = Annotated[tuple[int, ...], Within(1, 4096)]
REFERENCE_NUM_ENVS = 512
"""The number of environments for which schedule lengths are specified."""
WrapperName = Literal["walk", "direct", "none", "skill", "tumbling_skill", "skating", "reversible_skating"]


@dataclass(frozen=True)
class NetworkConfig:
    """The actor and the critic."""

    actor: Layers = (192, 128, 96)
    """Sizes of the actor's hidden layers."""
    critic: Layers = (192, 128, 96)
    """Sizes of the critic's hidden layers."""
    memory: Literal["none", "history", "lstm"] = "none"
    """The actor's recurrent encoder. With either one, the file needs a daemon that runs LSTMs."""
    frames: Annotated[int, Within(2, 64)] = 2
    """Observation frames that `history` stacks, including the current one."""
    lstm: Annotated[int, Within(1, 1024)] = 48
    """Hidden size of the LSTM, whose output is appended to the actor's input."""
    activation: Literal["silu", "elu"] = "silu"
    """The activation function. SiLU is several times faster on a CPU."""
    symmetric: bool = True
    """Make the actor and the critic left-right symmetric by construction."""
    wrapper: WrapperName = "walk"
    """The fixed layers around the network, which are exported with it. Each task sets its own."""
    drives_mouth: bool = False
    """Drive the mouth too. The file is then 65 -> 15, and needs a daemon that runs `model_api` 3."""
    use_recovery_policy: bool = False
    """Include a frozen `standup` network, which drives from a fall until the robot stands."""
    init_action_std: Annotated[float, Within(0.001, 5)] = 0.3
    """Initial standard deviation of the exploration noise."""

    @property
    def layout(self) -> PolicyLayout:
        return MOUTH_LAYOUT if self.drives_mouth else LEGACY_LAYOUT


@dataclass(frozen=True)
class PpoConfig:
    """PPO. A pair of values is interpolated from the first to the second over `schedule_steps`."""

    num_envs: Annotated[int, Within(0, 65536)] = 0
    """Parallel environments, over all workers. 0 derives the number from the threads or GPUs."""
    schedule_steps: Steps = 2_500_000
    """Environment steps over which each pair of values is interpolated."""
    schedule_scale_exponent: Fraction = 0.67
    """Every schedule length is multiplied by max(1, num_envs / 512) to this power."""
    num_steps_per_env: Annotated[tuple[int, int], Within(2, 1024)] = (7, 30)
    """Rollout length: steps of each environment between updates."""
    gamma: Annotated[tuple[float, float], Within(0, 0.9999)] = (0.955, 0.98)
    """Discount factor. With a high one, an untrained policy converges to standing still."""
    target_kl: Annotated[tuple[float, float], Within(1e-4, 1)] = (0.06, 0.025)
    """The KL divergence per update that the actor's adaptive learning rate aims for."""
    max_action_std: Annotated[tuple[float, float], Within(0.001, 5)] = (0.4, 0.13)
    """Upper bound on the learned standard deviation of the exploration noise."""
    num_epochs: Annotated[int, Within(1, 100)] = 2
    """Passes over each rollout."""
    num_minibatches: Annotated[int, Within(1, 1024)] = 8
    """Gradient steps per epoch."""
    gae_lambda: Fraction = 0.75
    """GAE lambda for the critic's returns."""
    actor_lambda: Annotated[tuple[float, float], Within(0, 1)] = (0.75, 0.5)
    """GAE lambda for the actor's advantages."""
    mask_disturbance_steps: bool = True
    """Exclude the TD error of a step with a push or a new command from the advantages."""
    advantage_scale_exponent: Fraction = 0.9
    """Advantages are divided by the critic's predicted advantage scale to this power. 0 disables it."""
    clip_range: Annotated[float, Within(0.001, 1)] = 0.3
    """The clipping range of the probability ratio."""
    entropy_coef: Annotated[tuple[float, float], Within(0, 1)] = (0.01, 0.005)
    """Weight of the entropy bonus."""
    estimator_loss_coef: Weight = 0.3
    """Weight of the auxiliary loss that predicts privileged state from the actor's last hidden layer."""
    optimizer: Literal["soap", "adam"] = "soap"
    """`soap` is Adam in the eigenbasis of each layer's gradient covariance."""
    learning_rate: Annotated[float, Within(1e-6, 0.1)] = 4e-4
    """The actor's initial learning rate, which then adapts to `target_kl`."""
    critic_learning_rate: Annotated[float, Within(1e-6, 0.1)] = 2e-3
    """The critic's learning rate."""
    ema_fraction: Fraction = 0.17
    """The exported actor is a moving average of the weights over this fraction of the steps so far."""
    scripted_start: bool = True
    """Pretrain the actor by behavior cloning of the task's scripted policy."""

    def scale_schedule(self, steps: int) -> int:
        """A schedule length for `num_envs`, since a larger batch learns less per environment step."""
        return round(steps * max(1.0, self.num_envs / REFERENCE_NUM_ENVS) ** self.schedule_scale_exponent)

    def interpolate(self, pair: tuple[float, float], steps: int) -> float:
        """The value of a scheduled pair after `steps` environment steps."""
        return pair[0] + (pair[1] - pair[0]) * min(1.0, steps / max(1, self.schedule_steps))
