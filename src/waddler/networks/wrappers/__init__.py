"""Fixed layers before and after the actor's network. They run in training and are exported with it.

To add a wrapper, subclass `Wrapper`, and list its name in `WRAPPERS` and in `NetworkConfig.wrapper`.
"""

from waddler.configs import Config
from waddler.errors import UsageError
from waddler.networks.wrappers.base import Wrapper, WrapperSpec
from waddler.networks.wrappers.direct import DirectWrapper
from waddler.networks.wrappers.mouth import MouthWrapper
from waddler.networks.wrappers.recovery import RecoverySwitch
from waddler.networks.wrappers.skating import ReversibleSkatingWrapper, SkatingWrapper
from waddler.networks.wrappers.skill import SkillParameters, SkillWrapper, TumblingSkillWrapper
from waddler.networks.wrappers.walk import WalkWrapper

__all__ = ["WRAPPERS", "Wrapper", "WrapperSpec", "WrapperSpecs", "build_wrapper", "get_wrapper_specs"]

WRAPPERS: dict[str, type[Wrapper]] = {
    "none": Wrapper,
    "walk": WalkWrapper,
    "direct": DirectWrapper,
    "skill": SkillWrapper,
    "tumbling_skill": TumblingSkillWrapper,
    "skating": SkatingWrapper,
    "reversible_skating": ReversibleSkatingWrapper,
}

WrapperSpecs = dict[str, WrapperSpec]
"""By role: `policy`; `mouth` if it is driven; `recovery_switch` and `recovery_policy` with two networks."""


def get_wrapper_specs(config: Config) -> WrapperSpecs:
    """The wrappers of a new actor, at their current versions."""
    name = config.network.wrapper
    specs = {"policy": WrapperSpec.describe(name, WRAPPERS[name], WRAPPERS[name].get_parameters(config))}
    if config.network.drives_mouth:
        specs["mouth"] = WrapperSpec.describe("mouth", MouthWrapper, MouthWrapper.get_parameters(config))
    if config.network.use_recovery_policy:
        if config.network.drives_mouth:
            raise UsageError(
                "network.use_recovery_policy excludes network.drives_mouth. Disable one of them."
            )
        switch_parameters = RecoverySwitch.get_parameters(config)
        specs["recovery_switch"] = WrapperSpec.describe("recovery_switch", RecoverySwitch, switch_parameters)
        specs["recovery_policy"] = WrapperSpec.describe("skill", SkillWrapper, SkillParameters())
    return specs


def build_wrapper(specs: WrapperSpecs) -> Wrapper:
    """The wrapper around the actor's own network."""
    spec = specs["policy"]
    if spec.name not in WRAPPERS:
        raise UsageError(f"this Waddler has no wrapper named {spec.name!r}. Upgrade Waddler.")
    wrapper = WRAPPERS[spec.name](spec.read_parameters(WRAPPERS[spec.name]))
    return (
        MouthWrapper(specs["mouth"].read_parameters(MouthWrapper), wrapper) if "mouth" in specs else wrapper
    )
