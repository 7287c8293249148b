"""Building the simulation of a batch of trials: the robots, their initial poses, the terrain and the ball."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from waddler.board.safety import FallDetector
from waddler.board.settings import CONTROL_HZ
from waddler.configs import NOMINAL, RobotConfig
from waddler.envs.trial import Trial
from waddler.sim.model import load_model
from waddler.sim.randomization import DELAY_STEP, concatenate_parameters, sample_parameters
from waddler.sim.simulation import Simulation
from waddler.sim.timestep_correction import REFERENCE_DECIMATION

DROP_HEIGHT = 0.07
"""The trunk height in m from which a lying robot is released."""
SETTLING_DURATION_S = 0.7


def _needs_whole_body(trial: Trial) -> bool:
    return trial.whole_body or trial.lying is not None


def _has_backlash(trial: Trial) -> bool:
    return trial.variation.backlash[1] > 0


def get_batch_key(trial: Trial) -> tuple:
    """Trials with equal keys share a model and a board configuration, so they can run in one batch."""
    return (
        trial.lying is not None,
        trial.whole_body,
        trial.ball is not None,
        _has_backlash(trial),
        trial.skates,
        trial.terrain is not None,
        trial.slot,
        trial.gait,
        trial.period or 0.0,
        trial.requests,
    )


def needs_fallback_model(robot: RobotConfig, trial: Trial) -> bool:
    """Whether `trial` runs on Waddler's model, because only the feet of `robot.model` collide."""
    if not robot.model or not _needs_whole_body(trial):
        return False
    return not load_model(robot, whole_body=True, skates=trial.skates).can_lie_down


def build_simulation(
    trials: Sequence[Trial],
    robot: RobotConfig,
    hz: int,
    threads: int,
    rng: np.random.Generator,
    drives_mouth: bool,
) -> Simulation:
    first = trials[0]
    model = load_model(
        replace(robot, model="") if needs_fallback_model(robot, first) else robot,
        math.ceil(REFERENCE_DECIMATION * CONTROL_HZ / hz),
        hz=hz,
        backlash=_has_backlash(first),
        whole_body=_needs_whole_body(first),
        ball=first.ball is not None,
        skates=first.skates,
        terrain=first.terrain is not None,
        mouth=drives_mouth and robot.generation == "production" and not robot.model,
    )
    parameters = concatenate_parameters(
        [
            sample_parameters(robot, randomization, len(list(group)), rng, first.skates)
            for randomization, group in groupby(trial.variation for trial in trials)
        ]
    )
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    simulation = Simulation(model, parameters, threads, generator)
    env_mask = torch.ones(len(trials), dtype=torch.bool)
    if simulation.ground:
        simulation.ground.lay(env_mask, torch.tensor([trial.terrain for trial in trials]))
    if first.lying:
        qpos = simulation.home_qpos.numpy().copy()
        joints = model.mj.jnt_qposadr[model.servos]
        qpos[:, 2:7] = [(DROP_HEIGHT, *(trial.lying or ())) for trial in trials]
        offsets = [trial.sprawl * rng.uniform(-1, 1, len(joints)) for trial in trials]
        qpos[:, joints] = (qpos[:, joints] + offsets).clip(*model.mj.jnt_range[model.servos].T)
        simulation.reset_envs(env_mask, torch.from_numpy(qpos))
    return simulation


def settle_on_ground(simulation: Simulation, fall_detector: FallDetector) -> None:
    """Hold the joints until the lying robots are at rest and `fall_detector` reports them as fallen."""
    targets = simulation.state_reader.read_servos()[0].clone()
    for _ in range(round(SETTLING_DURATION_S * simulation.model.hz)):
        simulation.step(targets)
        imu = simulation.read_sensors(simulation.state_reader.advance()).imu.numpy()
        fall_detector.update(imu, np.ones(simulation.num_envs, bool))


def place_balls(simulation: Simulation, trials: Sequence[Trial]) -> None:
    offsets = (
        torch.tensor([complex(*(trial.ball or ())) for trial in trials]) * simulation.state_reader.heading
    )
    simulation.ball_position[:, :2] = simulation.base_position[:, :2] + torch.view_as_real(offsets)


def describe_robots(simulation: Simulation, trials: Sequence[Trial]) -> list[str]:
    """For each trial, the sampled parameters that most often explain a failure."""
    parameters = simulation.parameters

    def describe_robot(index: int) -> str:
        shortest = 1000 * DELAY_STEP * parameters.min_delay[index].item()
        longest = 1000 * DELAY_STEP * parameters.max_delay[index].item()
        delay = f"{shortest:g}" if shortest == longest else f"{shortest:g}-{longest:g}"
        gears = (
            "metal"
            if parameters.has_metal_gears[index].all()
            else "mixed"
            if parameters.has_metal_gears[index].any()
            else "plastic"
        )
        return (
            f"a randomized robot ({parameters.battery_voltage[index].item():.1f} V, {delay} ms delay, "
            f"friction {parameters.floor_friction[index].item():.2f}, {gears} gears)"
        )

    return [
        "the nominal robot" if t.variation == NOMINAL else describe_robot(i) for i, t in enumerate(trials)
    ]
