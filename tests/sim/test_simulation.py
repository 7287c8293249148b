import math
from dataclasses import fields, replace

import mujoco
import numpy as np
import pytest
import torch
from sim.fixtures import (
    PRODUCTION,
    PROTOTYPE,
    compute_sine_offsets,
    get_home_targets,
    make_simulation,
    run_sine_targets,
    select_all,
)

from waddler.board.joints import HOME, JOINT_NAMES
from waddler.board.wire import MOUTH
from waddler.configs import NOMINAL, VARIED, DomainRandomizationConfig
from waddler.envs.snapshot import restore_snapshot, take_snapshot
from waddler.sim.actuator import METAL, MIXED_METAL_JOINTS, PLASTIC
from waddler.sim.contact import ContactReader
from waddler.sim.model import load_model
from waddler.sim.randomization import PROTOTYPE_BALLAST, RandomizedParameters, sample_parameters
from waddler.sim.scene import get_model_path
from waddler.sim.state import Motion


def run_reference_loop(servos, voltage, drop_per_torque, delay_steps, num_ticks):
    """The published servo formulas, one joint at a time, around `mj_step` and motor actuators."""
    spec = mujoco.MjSpec.from_file(str(get_model_path(PRODUCTION)))
    limit = 8.2 * max(servo.kt / servo.resistance for servo in servos)
    for name in JOINT_NAMES:
        spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=(-limit, limit))
    mj = spec.compile()
    mj.opt.timestep = 0.005
    mj.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    mj.dof_armature[6:] = [servo.armature for servo in servos]
    mj.dof_damping[6:] = [servo.viscous for servo in servos]
    mj.dof_solref[6:] = (-5e4, -200)
    mj.dof_solimp[6:] = (0.99, 0.9999, 0.001, 0.5, 2)
    data = mujoco.MjData(mj)
    mujoco.mj_setConst(mj, data)
    mujoco.mj_resetData(mj, data)
    data.qpos = load_model(PRODUCTION).home
    targets = [HOME] * delay_steps
    external_torques = np.zeros(14)
    for step in range(4 * num_ticks):
        targets.append(HOME + compute_sine_offsets(step // 4))
        supply = max(6.0, voltage - drop_per_torque * np.abs(data.ctrl).sum())
        for joint, p in enumerate(servos):
            velocity, motor = data.qvel[6 + joint], data.qfrc_actuator[6 + joint]
            external = external_torques[joint]
            duty = 0.5754755 * (targets[step][joint] - data.qpos[7 + joint])
            emf, drop = p.kt * velocity, p.resistance * p.current_limit
            if p is METAL:
                root = math.sqrt(emf**2 + 4 * supply * drop)
                duty = np.clip(duty, (emf - root) / (2 * supply), (emf + root) / (2 * supply))
            elif METAL not in servos:
                duty = np.clip(duty, (emf - drop) / supply, (emf + drop) / supply)
            data.ctrl[joint] = p.kt * (np.clip(duty, -1, 1) * supply - emf) / p.resistance
            quadratic = p.motor_quadratic * motor**2
            if abs(motor) > abs(external):
                quadratic = p.external_quadratic * external**2
            static = p.stribeck + abs(p.external_stribeck * external - p.motor_stribeck * motor) + quadratic
            stribeck = math.exp(-((abs(velocity) / p.stribeck_velocity) ** p.stribeck_exponent))
            sliding = p.base + abs(p.external * external - p.motor * motor)
            mj.dof_frictionloss[6 + joint] = sliding + stribeck * static
        mujoco.mj_step(mj, data)
        rows = data.efc_type == mujoco.mjtConstraint.mjCNSTR_FRICTION_DOF
        external_torques = (data.qfrc_constraint - data.qfrc_bias)[6:]
        external_torques[data.efc_id[rows] - 6] -= data.efc_force[rows]
    return data


@pytest.mark.parametrize(("gears", "delay_steps"), [("plastic", 3), ("mixed", 6)])
def test_batch_stepping_matches_a_plain_mj_step_loop(gears, delay_steps):
    ranges = replace(
        NOMINAL,
        battery_voltage=(7.0, 7.0),
        voltage_drop_per_torque=(0.15, 0.15),
        delay=(delay_steps * 0.005,) * 2,
    )
    simulation = make_simulation(ranges, 3, replace(PRODUCTION, gears=gears), threads=2)
    run_sine_targets(simulation, 12)
    servos = [METAL if gears == "mixed" and name in MIXED_METAL_JOINTS else PLASTIC for name in JOINT_NAMES]
    data = run_reference_loop(servos, 7.0, 0.15, delay_steps, 12)
    assert np.abs(data.qpos[7:] - HOME).max() > 0.1
    for qpos in simulation.physics.qpos.numpy():
        assert qpos == pytest.approx(data.qpos, abs=1e-4)


def test_the_thread_count_does_not_change_the_result():
    single, double = (run_sine_targets(make_simulation(VARIED, 8, threads=threads)) for threads in (1, 2))
    assert torch.equal(single, double)


CHANGED_VALUES = {
    "battery_voltage": (6.5, 6.6),
    "voltage_drop_per_torque": (0.15, 0.2),
    "delay": (0.025, 0.03),
    "jitter_probability": 1.0,
    "floor_friction": (0.2, 0.3),
    "sole_size": (0.8, 0.9),
    "trunk_mass": (1.04, 1.05),
    "trunk_mass_offset": (0.02, 0.03),
    "ballast_probability": 1.0,
    "center_of_mass": 0.005,
    "metal_gear_probability": 1.0,
    "joint_friction": (1.05, 1.1),
    "armature": (1.05, 1.1),
    "bearing_friction": (0.001, 0.002),
    "backlash": (0.9, 1.0),
    "encoder_bias": 0.015,
    "imu_tilt": (2.0, 3.0),
    "imu_pitch": (2.0, 3.0),
    "noise": 1.0,
    "velocity_lag_probability": 1.0,
}
SENSOR_FIELDS = {"imu_tilt", "imu_pitch", "noise", "velocity_lag_probability"}


@pytest.mark.parametrize("name", [field.name for field in fields(DomainRandomizationConfig)])
def test_each_randomized_field_changes_the_motion_or_the_readings(name):
    base = replace(NOMINAL, delay=(0.015, 0.03)) if name == "jitter_probability" else NOMINAL
    robot = PROTOTYPE if name == "ballast_probability" else PRODUCTION
    before, after = (
        make_simulation(ranges, robot=robot, skates=name == "bearing_friction")
        for ranges in (base, replace(base, **{name: CHANGED_VALUES[name]}))
    )
    assert (run_sine_targets(before) - run_sine_targets(after)).abs().max() > 1e-3
    assert ((before.get_pose() - after.get_pose()).abs().max() > 1e-5) == (name not in SENSOR_FIELDS)


def test_samples_fill_their_ranges_and_never_leave_them():
    sample = sample_parameters(PRODUCTION, VARIED, 3000, np.random.default_rng(1))
    tilt = np.degrees(np.arccos(((np.trace(sample.imu_mount, axis1=1, axis2=2) - 1) / 2).clip(-1, 1)))
    ranges = [
        (sample.battery_voltage, 6.5, 8.2),
        (sample.voltage_drop_per_torque, 0, 0.2),
        (sample.min_delay, 3, 6),
        (sample.max_delay, 3, 6),
        (sample.floor_friction, 0.7, 1.3),
        (sample.trunk_com_offset, -0.005, 0.005),
        (sample.head_com_offset, -0.005, 0.005),
        (sample.has_metal_gears.sum(1), 0, 5),
        (sample.joint_friction, 0.9, 1.1),
        (sample.armature, 0.9, 1.1),
        (sample.encoder_bias, -0.015, 0.015),
        (tilt, 0, 3),
    ]
    for values, low, high in ranges:
        tolerance = 0.01 * (high - low)
        assert low <= values.min() < low + tolerance
        assert high - tolerance < values.max() <= high + 1e-9


def test_the_total_mass_of_randomized_robots_spans_780_to_860_g():
    masses = make_simulation(VARIED, 1000).physics.batch.expand("body_mass").sum(1)
    assert 0.780 <= masses.min() < 0.783
    assert 0.857 < masses.max() <= 0.8601


def test_noise_has_its_documented_amplitude():
    clean, noisy = make_simulation(NOMINAL, 64), make_simulation(replace(NOMINAL, noise=1.0), 64)
    difference = (run_sine_targets(clean) - run_sine_targets(noisy)).abs().amax((0, 1))
    assert difference[6:20] == pytest.approx(0.001, rel=0.02)
    assert difference[20:] == pytest.approx(0.25, rel=0.02)


def test_randomization_starts_from_nominal_values_and_does_not_accumulate():
    robot = replace(PROTOTYPE, head_payload=0.1)
    simulation, rng = make_simulation(VARIED, 16, robot), np.random.default_rng(2)
    for _ in range(10):
        simulation.apply_randomization(sample_parameters(robot, VARIED, 16, rng))
    masses, parameters = simulation.physics.batch.expand("body_mass"), simulation.parameters
    expected = (0.199224 + parameters.trunk_mass_offset) * parameters.trunk_mass
    assert masses[:, simulation.model.trunk] == pytest.approx(expected[:, 0])
    assert masses[:, simulation.model.head] == pytest.approx(0.288766)
    assert set(parameters.trunk_mass_offset.ravel()) == {0, PROTOTYPE_BALLAST}


@pytest.mark.parametrize(("delay", "num_ticks"), [(0.0, 1), (0.015, 1), (0.02, 2), (0.04, 3), (0.1, 6)])
def test_a_target_reaches_the_servo_after_the_delay(delay, num_ticks):
    simulation = make_simulation(replace(NOMINAL, delay=(delay, delay)))
    joint, targets = JOINT_NAMES.index("head_yaw"), get_home_targets(simulation)
    targets[0, joint] = 1.0
    torques = []
    for _ in range(num_ticks):
        simulation.step(targets)
        torques.append(float(simulation.torque[0, joint]))
    assert torques[-1] > 0.2 > 0.01 > max(map(abs, torques[:-1]), default=0)


def reset_in_air(simulation, quat):
    qpos = simulation.home_qpos.clone()
    qpos[:, 2:7] = torch.tensor([1.0, *quat])
    simulation.reset_envs(select_all(simulation), qpos)


def test_velocities_are_measured_in_the_heading_frame():
    simulation = make_simulation()
    reset_in_air(simulation, (math.sqrt(0.5), 0, 0, math.sqrt(0.5)))  # facing +y
    simulation.state_reader.advance()
    simulation.push(torch.tensor([[0.1, 0.3]]))
    simulation.base_ang_vel[:, 2] = 0.5
    simulation.step(get_home_targets(simulation))
    assert simulation.state_reader.advance().twist[0] == pytest.approx([0.3, -0.1, 0.5], abs=0.005)


@pytest.mark.parametrize(
    ("quat", "forward", "left"),
    [((math.cos(0.1), 0, math.sin(0.1), 0), 0.19867, 0), ((math.cos(0.1), math.sin(0.1), 0, 0), 0, -0.19867)],
    ids=["pitched forward", "rolled to the right"],
)
def test_the_named_state_fields_have_their_documented_signs(quat, forward, left):
    simulation = make_simulation()
    reset_in_air(simulation, quat)
    simulation.base_ang_vel[:] = torch.tensor([1.0, 2.0, 3.0])
    state = simulation.state_reader.read_state()
    tilt = torch.cat([state.forward_tilt, state.left_tilt, state.upright])
    assert tilt == pytest.approx([forward, left, 0.98007], abs=1e-5)
    assert torch.cat([state.roll_rate, state.pitch_rate, state.yaw_rate]).tolist() == [1, 2, 3]


def test_the_named_sensors_and_the_ball_do_not_depend_on_each_other():
    simulation = make_simulation(whole_body=True, ball=True, body_sensors=True)
    simulation.ball_position[:] = torch.tensor([0.5, 0.2, 1.0])
    for _ in range(10):
        simulation.step(get_home_targets(simulation))
    state, contacts = simulation.state_reader.read_state(), ContactReader(simulation).read_state()
    assert float(state.foot_forces.sum()) == pytest.approx(0.8207 * 9.81, rel=0.05)
    assert float(contacts.head_force + contacts.body_force) == pytest.approx(0, abs=1e-5)
    assert contacts.ball_position[0] == pytest.approx([0.5, 0.2, 0.8], abs=0.005)
    assert contacts.ball_velocity[0] == pytest.approx([0, 0, -1.962], abs=1e-3)
    assert simulation.self_contact_count.tolist() == [0]

    reset_in_air(simulation, (1, 0, 0, 0))
    simulation.base_torque[:, 2] = 0.01
    for _ in range(10):
        simulation.step(get_home_targets(simulation))
    assert float(simulation.angular_momentum[0, 2]) == pytest.approx(0.01 * 0.195, rel=0.02)


@pytest.mark.parametrize("backlash", [0.0, 1.0])
def test_the_mouth_is_a_15th_servo_that_follows_its_target(backlash):
    simulation = make_simulation(replace(NOMINAL, backlash=(backlash, backlash)), mouth=True)
    targets = get_home_targets(simulation)
    assert float(targets[0, MOUTH]) == pytest.approx(math.radians(-5))
    targets[0, MOUTH] = 0.4
    mouth_velocities = []
    for _ in range(15):
        simulation.step(targets)
        state = simulation.state_reader.advance()
        mouth_velocities.append(float(state.mouth_velocity))
    readings = simulation.read_sensors(state)
    assert readings.positions[0] == pytest.approx(targets[0], abs=0.12)
    assert float(state.mouth_angle) == float(readings.positions[0, MOUTH]) == pytest.approx(0.4, abs=0.03)
    assert 2 < max(mouth_velocities) < 20  # the motor's no-load velocity is 20 rad/s
    assert state.joint_angles[0] == pytest.approx(HOME, abs=0.12)
    assert simulation.torque.shape == (1, 14) and simulation.get_pose().shape == (1, 21)


def test_changing_the_decimation_equals_a_model_built_with_it():
    changed, built = make_simulation(VARIED, 4, decimation=1), make_simulation(VARIED, 4, decimation=2)
    changed.set_decimation(2)
    assert run_sine_targets(changed) == pytest.approx(run_sine_targets(built), abs=1e-4)


@pytest.mark.parametrize("options", [{"mouth": True}, {"terrain": True, "skates": True}], ids=str)
def test_the_state_keys_are_enough_to_continue_exactly(tmp_path, options):
    source = make_simulation(VARIED, 4, **options)
    source.gain[:] = 150
    source.wheel_brake_torque[:] = 0.01
    source.set_decimation(2)
    run_sine_targets(source, 5)
    torch.save(take_snapshot(source), tmp_path / "state.pt")
    target = make_simulation(NOMINAL, 4, **options)
    restore_snapshot(target, torch.load(tmp_path / "state.pt"))
    target.apply_randomization(target.parameters)
    assert torch.equal(run_sine_targets(target, 5), run_sine_targets(source, 5))


@pytest.mark.parametrize("data_class", [Motion, RandomizedParameters])
def test_every_field_of_a_data_class_is_a_state_key(data_class):
    assert data_class.state_keys == tuple(field.name for field in fields(data_class))
