"""The walk over steps, grids and slopes without terrain sensing, under a terrain curriculum."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from waddler.board.arrays import put
from waddler.board.observation import TWIST
from waddler.board.tick import Tick
from waddler.configs import CommandLimits, Config, NetworkConfig, PpoConfig, WalkConfig
from waddler.configs.fine_tune import FineTuneConfig
from waddler.configs.manifest import ManifestConfig
from waddler.configs.walk import Gait
from waddler.envs.mdp.curricula import TerrainCurriculum
from waddler.envs.mdp.observations import SYMMETRIC, ObservationTerm, mirror_feet, observation_term
from waddler.envs.mdp.rewards import common, velocity
from waddler.envs.mdp.terms import reward_term
from waddler.envs.tasks.specs.rough import BUMPS, CELL, GRADES, RISE, ROUGH_SPEC, TREAD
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
from waddler.sim.ground import Terrain, get_terrain_column
from waddler.sim.simulation import Simulation
from waddler.sim.state import compute_toe_out_and_splay

STEPS_UP, STEPS_DOWN = (Terrain(TREAD, sign * RISE, 20, 1, x=1.5) for sign in (1, -1))
UPHILL, DOWNHILL = (Terrain(CELL, sign * CELL * GRADES[1], 4, 1, 1, x=0.75) for sign in (1, -1))
GRID = Terrain(0.6 * CELL, bumps=BUMPS)
FORWARD_TERRAINS = (*[STEPS_UP] * 6, STEPS_DOWN, GRID, UPHILL, UPHILL)
"""At level 1. Their environments only stand or walk straight ahead, which crosses the most edges."""
FREE_TERRAINS = (STEPS_UP, GRID, DOWNHILL, *[Terrain()] * 4)
"""Their environments get any command."""
SCAN_DISTANCES = (-0.03, 0.03, 0.06, 0.1)
"""How far ahead of each sole the critic sees the terrain's height, m."""


class RoughStep(WalkStep):
    task: "WalkRough"


def stand_pitch(step: RoughStep) -> Tensor:
    """At zero twist, the pitch 0.15 s ahead beyond 0.03 rad (0 to 2), plus 3 for a needless recovery step."""
    task = step.task
    pitch = (step.predicted_pitch.abs() / 0.06 - 0.5).clamp(0, 2)
    return (pitch + 3 * task.low_disturbance * ~step.undisturbed) * ~task.twist.any(1)


def stand_leg_spread(step: RoughStep) -> Tensor:
    """At zero command, toe angle beyond 0.08 rad and hip roll beyond 0.032 rad, each up to 3.

    A wide stance helps on steps, but rests on the edges of the soles.
    """
    toe_angle, spread = compute_toe_out_and_splay(step.joint_offsets)
    excess = (toe_angle.abs() / 0.2 - 0.4).clamp(0, 3) + (spread.abs() / 0.08 - 0.4).clamp(0, 3)
    return excess * ((step.task.twist + step.task.remaining_twist).abs().sum(1) < 1e-4)


def forward_progress(step: RoughStep) -> Tensor:
    """Walking straight ahead, the speed as a fraction of the command, up to 1.6, as each edge costs some."""
    command = step.task.twist[:, :2]
    fraction = (step.state.twist[:, :2] * command).sum(1) / (command.square().sum(1) + 1e-3)
    return step.task.is_forward_only * fraction.clamp(-0.5, 1.6)


def heading_drift(step: RoughStep) -> Tensor:
    """Walking straight ahead, the yaw rate error over 0.5 s, rad/s. Turning would avoid a climb."""
    return step.task.is_forward_only * step.task.tracking_error.slow[:, 2].abs()


@dataclass(frozen=True)
class RoughRewards(WalkRewards):
    track_ang_vel: float = reward_term(14.0, velocity.track_ang_vel, FROM_HALF)
    track_vel_filtered: float = reward_term(12.0, velocity.track_vel_filtered, LEVEL)
    com_over_feet: float = reward_term(15.0, velocity.com_over_feet)
    trunk_tilt: float = reward_term(-2.0, common.trunk_tilt, LEVEL)
    stand_foot_lift: float = reward_term(-45.0, velocity.stand_foot_lift, LEVEL)
    # Edges force hops and short steps, so these two do not rise late in the run.
    short_stance: float = reward_term(-15.0, velocity.short_stance, LEVEL)
    flight_phase: float = reward_term(-15.0, common.flight_phase, FROM_QUARTER)
    lin_vel_z: float = reward_term(-50.0, common.lin_vel_z_l2, LEVEL)
    predicted_pitch: float = reward_term(-7.0, velocity.predicted_pitch, FALL_PENALTY_LEVEL)
    stand_pitch: float = reward_term(-8.0, stand_pitch, LEVEL)
    stand_leg_spread: float = reward_term(-8.0, stand_leg_spread)
    forward_progress: float = reward_term(20.0, forward_progress, LEVEL)
    heading_drift: float = reward_term(-50.0, heading_drift, LEVEL)


@observation_term(mirror_feet(*[1] * len(SCAN_DISTANCES)))
def height_scan(step: RoughStep) -> Tensor:
    simulation = step.task.plant
    assert simulation.ground
    heading = torch.view_as_real(simulation.state_reader.heading).float()[:, None, None]
    points = (
        simulation.state_reader.read_sole_positions().float()[:, :, None]
        + step.task.scan_distances[:, None] * heading
    )
    ground_height = simulation.base_position[:, 2].float() - step.state.height
    return 60 * (simulation.ground.compute_surface(points.flatten(1, 2))[0] - ground_height[:, None])


class WalkRough(Walk):
    spec = ROUGH_SPEC
    default_config = Config(
        init_from="walk",
        minutes=90.0,
        eval_interval_steps=1_000_000,
        walk=WalkConfig(
            gait=Gait(height=(0.105, 0.125), lift=0.038, cadence=2.7),
            # A larger head motion causes falls while stopping.
            limits=CommandLimits(
                forward=0.25, backward=0.15, sideways=0.12, head_range=(0.02, 0.06, 0.6, 0.15)
            ),
            push=0.25,
            push_interval=1.5,
            low_disturbance_fraction=0.65,
            command_interval=1.7,
            reversal_probability=0.3,
            curriculum_steps=1_300_000,
        ),
        network=NetworkConfig(critic=(256, 160, 96)),
        ppo=PpoConfig(schedule_steps=4_000_000, advantage_scale_exponent=0.7, ema_fraction=0.22),
        fine_tune=FineTuneConfig(
            schedule_start_fraction=0.3, init_action_std=0.25, ema_fraction=0.22, curriculum_steps=500_000
        ),
        manifest=ManifestConfig(
            description="Walks over steps, bumps and slopes. It does not get up after a fall."
        ),
    )
    reward_config = RoughRewards
    critic_observations = (
        *WALK_OBSERVATIONS,
        height_scan,
        ObservationTerm("terrain_level", lambda step: step.task.terrain_curriculum.level, SYMMETRIC),
    )
    step_context = RoughStep
    is_gait = False
    uneven = True
    episode_ticks = 400
    min_num_envs = 0

    state_keys: ClassVar[tuple[str, ...]] = ("terrain_curriculum",)
    constant_keys: ClassVar[tuple[str, ...]] = (
        "roughest_terrains",
        "is_forward_only",
        "forward_twist",
        "scan_distances",
    )

    def __init__(self, config: Config, plant: Simulation, tick: Tick) -> None:
        super().__init__(config, plant, tick)
        terrains = FORWARD_TERRAINS + FREE_TERRAINS
        terrain_indices = torch.arange(plant.num_envs) % len(terrains)
        self.roughest_terrains = torch.tensor(terrains)[terrain_indices]
        self.is_forward_only = terrain_indices < len(FORWARD_TERRAINS)
        self.forward_twist = torch.tensor([0.2, 0.0, 0.0])
        self.scan_distances = torch.tensor(SCAN_DISTANCES)
        self.terrain_curriculum = TerrainCurriculum(plant.num_envs)

    @property
    def gait_penalty_level(self) -> float:
        return 0.0

    def get_target_clearance(self) -> Tensor:
        """It is raised only for forward commands, as a stop from high steps leaves the robot off balance."""
        extra = self.curriculum_level * (self.config.walk.gait.lift - Gait.lift)
        return Gait.lift + extra * (self.twist[:, 0] / 0.18).clamp(0, 1)

    def start(self, env_mask: Tensor) -> Tensor:
        assert self.plant.ground
        self.terrain_curriculum.reset(env_mask, max_level=1.25 * self.curriculum_level)
        terrains = self.roughest_terrains.clone()
        size_draw, x_draw, y_draw = self.plant.uniform(3).T
        for name in ("rise", "bumps"):
            get_terrain_column(terrains, name).mul_(self.terrain_curriculum.level * (0.8 + 0.2 * size_draw))
        is_grid = get_terrain_column(terrains, "bumps") > 0
        for name, draw in (("x", x_draw), ("y", y_draw)):  # another part of the grid in each episode
            get_terrain_column(terrains, name).add_((50 * draw).floor() * is_grid)
        self.plant.ground.lay(env_mask, terrains)
        return super().start(env_mask)

    def steer(self) -> Tensor:
        raw_command = super().steer()
        twist = raw_command[:, TWIST]
        is_replaced = self.is_forward_only & (twist != 0).any(1) & (self.curriculum_level > 0)
        put(twist, is_replaced, self.forward_twist)
        return raw_command

    def update(self, step: WalkStep) -> None:
        super().update(step)
        self.terrain_curriculum.update(
            self.twist[:, :2], step.state.twist[:, :2], self.has_fallen(step), self.dt
        )

    def report(self) -> dict[str, float]:
        return super().report() | {"ground_level": float(self.terrain_curriculum.level.mean())}
