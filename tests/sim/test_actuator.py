import pytest
import torch

from waddler.sim.actuator import DUTY_PER_RAD, Servos


def make_column(value):
    return torch.tensor([[float(value)]])


def compute_torque(metal, error, velocity, voltage):
    servos = Servos(torch.tensor([metal]))
    ones = torch.ones(1, len(metal))
    return servos.compute_torque(200 * DUTY_PER_RAD * error * ones, velocity * ones, make_column(voltage))[
        0
    ].tolist()


@pytest.mark.parametrize(
    ("error", "velocity", "voltage", "expected"),
    [
        (0.1, 0, 7.4, 0.055441),
        (0.5, 2, 7.4, 0.181905),
        (2, 0, 7.4, 0.640524),
        (2, 10, 6.5, 0.369720),
        (-1, 8, 8.2, -0.640524),
    ],
)
def test_motor_torque_matches_the_published_model(error, velocity, voltage, expected):
    assert compute_torque([False], error, velocity, voltage) == pytest.approx([expected], abs=1e-6)


def test_beside_metal_gears_the_plastic_ones_have_no_current_limit():
    full_duty = 7.4 * 0.3660134969 / 2.811392354
    assert compute_torque([True, False], 2, 0, 7.4) == pytest.approx([0.604976, full_duty], abs=1e-6)


@pytest.mark.parametrize(
    ("motor", "external", "velocity", "expected"),
    [
        (0, 0, 0, 0.009448),
        (0.2, -0.1, 0, 0.070935),
        (0.1, -0.3, 2.5, 0.053298),
        (0.3, 0.2, 1, 0.105828),
        (0.3, -0.2, 5, 0.084809),
    ],
)
def test_gear_friction_matches_the_published_model(motor, external, velocity, expected):
    servos = Servos(torch.tensor([[False]]))
    assert float(
        servos.compute_friction_limit(make_column(motor), make_column(external), make_column(velocity))
    ) == pytest.approx(expected, abs=1e-6)
