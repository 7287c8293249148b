"""Roll down a ramp and onto the flat ground after it, with no throttle."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from waddler.board.observation import LOOK
from waddler.configs.commands import CommandRange
from waddler.configs.manifest import ManifestConfig
from waddler.envs.mdp.commands import UniformCommand
from waddler.envs.mdp.curricula import RAMP_UP
from waddler.envs.mdp.events import RandomPush
from waddler.envs.mdp.observations import ObservationTerm, mirror_signs
from waddler.envs.mdp.rewards import common, skating
from waddler.envs.mdp.terms import reward_term, termination_penalty
from waddler.envs.skating import (
    SKATING_CONFIG,
    SKATING_PPO,
    Skating,
    SkatingStep,
    bearing_friction,
    forward_speed,
)
from waddler.envs.skill import SKILL_NETWORK, SkillRewards, build_skill_observations
from waddler.envs.tasks.specs.skating import RAMP_SPACING, ROLLER_SLOPE_SPEC, make_ramp
from waddler.sim.ground import get_terrain_column

SCAN_DISTANCES = (-0.04, 0.0, 0.04, 0.12, 0.3)
"""How far ahead of the trunk the critic sees the grade, m."""


class SlopeStep(SkatingStep):
    @cached_property
    def grades(self) -> Tensor:
        """At each of `SCAN_DISTANCES`."""
        simulation = self.task.plant
        assert simulation.ground
        offsets = torch.tensor([(distance, 0.0) for distance in SCAN_DISTANCES])
        return simulation.ground.compute_surface(simulation.base_position[:, None, :2].float() + offsets)[1]


def downhill_speed(step: SlopeStep) -> Tensor:
    """On the ramp, the forward speed as a fraction of 0.35 m/s, from -1 to 1."""
    is_on_ramp = step.grades[:, SCAN_DISTANCES.index(0.0)] < 0
    return (step.task.velocity_filter.speed / 0.35).clamp(-1, 1) * is_on_ramp


@dataclass(frozen=True)
class RollerSlopeRewards(SkillRewards):
    glide_pose: float = reward_term(7.0, skating.glide_pose)
    downhill_speed: float = reward_term(5.0, downhill_speed)
    zero_yaw_rate: float = reward_term(3.0, common.zero_yaw_rate)
    flat_orientation: float = reward_term(2.0, common.flat_orientation)
    feet_loaded: float = reward_term(2.0, common.both_feet_loaded)
    termination: float = termination_penalty(-400.0, RAMP_UP)


class RollerSlope(Skating):
    spec = ROLLER_SLOPE_SPEC
    default_config = replace(
        SKATING_CONFIG,
        commands=CommandRange(twist=0.0),
        network=replace(SKILL_NETWORK, wrapper="skating"),
        ppo=replace(SKATING_PPO, schedule_steps=2_000_000),
        manifest=ManifestConfig(
            description="Rolls down ramps, and coasts on the flat. It ignores the throttle.", mode="roller"
        ),
    )
    reward_config = RollerSlopeRewards
    critic_observations = build_skill_observations(
        forward_speed,
        bearing_friction,
        ObservationTerm("grade_scan", lambda step: step.grades, mirror_signs(*[1] * len(SCAN_DISTANCES))),
    )
    step_context = SlopeStep
    events = (RandomPush(max_speed=0.1), UniformCommand(LOOK, interval_s=3.0))
    uneven = True
    episode_ticks = 250
    entry_speeds = (-0.1, 0.7)

    def start(self, env_mask: Tensor) -> Tensor:
        assert self.plant.ground
        grade_draw, length_draw = self.plant.uniform(2).T
        length = 0.4 + 1.3 * length_draw
        rise = -length * 0.32 * grade_draw.sqrt() * min(1.0, 0.3 + 2 * self.progress)
        terrains = torch.tensor(make_ramp(0)).repeat(len(env_mask), 1)
        for name, values in (("cell", length), ("rise", rise), ("x", RAMP_SPACING - 0.08 / length)):
            get_terrain_column(terrains, name)[:] = values
        self.plant.ground.lay(env_mask, terrains)
        return super().start(env_mask)
