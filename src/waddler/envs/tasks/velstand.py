"""The walk, with an embedded `standup` policy that takes over after a fall."""

from waddler.configs import Config, NetworkConfig
from waddler.configs.manifest import ManifestConfig
from waddler.envs.tasks.flagship import Flagship
from waddler.envs.tasks.specs.standup import VELSTAND_SPEC
from waddler.envs.tasks.walk import Walk


class VelStand(Walk):
    spec = VELSTAND_SPEC
    base_task = "walk"
    default_config = Config(
        minutes=60.0,
        network=NetworkConfig(use_recovery_policy=True),
        manifest=ManifestConfig(
            description="Walks at the commanded speed and turn rate, and gets up after a fall."
        ),
    )


class FlagshipVelStand(Flagship):
    spec = VelStand.spec
    base_task = VelStand.base_task
