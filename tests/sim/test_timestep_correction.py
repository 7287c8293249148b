import math

import torch
from sim.fixtures import get_home_targets, make_simulation

from waddler.sim.backends import base
from waddler.sim.timestep_correction import REFERENCE_TIMESTEP, compute_correction


def run_open_loop_gait(decimation):
    """Gravity and joint angles over the first half second."""
    simulation = make_simulation(decimation=decimation)
    lift = torch.tensor([[0, 0, 0.15, 0.3, 0.15, 0, 0, 0, 0, 0, 0, 0.15, 0.3, 0.15]])
    rows = []
    for tick in range(25):
        simulation.step(get_home_targets(simulation) + lift * math.sin(0.38 * tick))
        state = simulation.state_reader.advance()
        rows.append(torch.cat([state.projected_gravity, state.joint_angles], 1))
    return torch.cat(rows)


def test_the_reference_timestep_and_shorter_ones_are_not_corrected():
    for timestep in (REFERENCE_TIMESTEP, REFERENCE_TIMESTEP / 2):
        assert compute_correction(timestep) == (0, 0, 200, (1, 1), 0)


def test_the_corrections_halve_the_error_of_one_step_per_tick(monkeypatch):
    reference, corrected = run_open_loop_gait(4), run_open_loop_gait(1)
    monkeypatch.setattr(base, "compute_correction", lambda timestep: compute_correction(REFERENCE_TIMESTEP))
    assert (corrected - reference).abs().mean() < 0.5 * (run_open_loop_gait(1) - reference).abs().mean()
