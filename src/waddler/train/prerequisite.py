"""The recovery policy of a two-network gait, which is trained by a nested run or given by the user."""

from dataclasses import replace

from waddler.configs import Config
from waddler.envs.tasks import config_for
from waddler.errors import UsageError
from waddler.networks.actor import RECOVERY_NETWORK
from waddler.networks.checkpoint import Checkpoint
from waddler.train.warm_start import has_same_actor_architecture, open_pretrained_policy

SHARED_FIELDS = ("seed", "threads", "device", "steps", "save_interval_s", "control_hz", "robot", "board")
TIME_BUDGET_FRACTION = 2 / 3


def open_prerequisite_policy(reference: str, task: str) -> Checkpoint:
    source = open_pretrained_policy(reference)
    if not isinstance(source, Checkpoint) or source.config.task != task:
        raise UsageError(
            f"the recovery policy {reference} is not a `{task}` run or bundle. Train one, or omit the option."
        )
    is_same_wrapper = source.wrappers["policy"].name == RECOVERY_NETWORK.wrapper
    if not (is_same_wrapper and has_same_actor_architecture(source.config.network, RECOVERY_NETWORK)):
        raise UsageError(
            f"the recovery policy {reference} does not have the default actor of `{task}`. Retrain it with "
            "the default network settings."
        )
    return source


def build_prerequisite_config(config: Config, task: str) -> Config:
    """The default config of `task`, on the robot and the machine of `config`."""
    shared = {name: getattr(config, name) for name in SHARED_FIELDS}
    if config.randomization != Config().randomization:
        shared["randomization"] = config.randomization
    return replace(config_for(task), minutes=config.minutes * TIME_BUDGET_FRACTION, **shared)
