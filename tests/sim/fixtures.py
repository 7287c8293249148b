"""Simulations without a task, and a fixed sequence of targets to drive them with."""

import mujoco
import numpy as np
import torch

from waddler.configs import NOMINAL, RobotConfig
from waddler.sim.device import CPU
from waddler.sim.model import load_model
from waddler.sim.randomization import sample_parameters
from waddler.sim.simulation import Simulation

PRODUCTION = RobotConfig(generation="production")
PROTOTYPE = RobotConfig(generation="prototype")


def make_simulation(ranges=NOMINAL, num_envs=1, robot=PRODUCTION, threads=1, device=CPU, **model_options):
    model = load_model(robot, backlash=ranges.backlash[1] > 0, **model_options)
    skates = model_options.get("skates", False)
    parameters = sample_parameters(robot, ranges, num_envs, np.random.default_rng(0), skates)
    return Simulation(model, parameters, threads, torch.Generator().manual_seed(0), device)


def select_all(simulation):
    return torch.ones(simulation.num_envs, dtype=torch.bool)


def get_home_targets(simulation):
    columns = simulation.model.mj.jnt_qposadr[simulation.model.actuated_joints]
    return simulation.home_qpos[:, columns].float()


def compute_sine_offsets(tick, joint_count=14):
    return 0.35 * np.sin(0.4 * tick + np.arange(joint_count))


def run_sine_targets(simulation, num_steps=15):
    """Returns the sensor readings as (num_envs, num_steps, columns)."""
    home, readings = get_home_targets(simulation), []
    for tick in range(num_steps):
        simulation.step(home + torch.tensor(compute_sine_offsets(tick, home.shape[1]), dtype=torch.float32))
        readings.append(torch.cat(simulation.read_sensors(simulation.state_reader.advance()), 1))
    return torch.stack(readings, 1)


def compute_forward(model, joint_angles=None):
    """Stock MuJoCo's data for the model at HOME, or with the 14 `joint_angles`."""
    data = mujoco.MjData(model.mj)
    data.qpos = model.home
    if joint_angles is not None:
        data.qpos[model.mj.jnt_qposadr[model.servos]] = joint_angles
    mujoco.mj_forward(model.mj, data)
    return data
