"""The official policies behave alike on the built-in production model and on the official scenes.

Both models get the same randomized robots. MuJoCo reduces each official mesh to a hull of 64 vertices, which
changes how a sole rolls and makes the wheels polygons, so some tests also lift that limit.
"""

import re
from dataclasses import replace

import numpy as np
import pytest
from outside import outside, shared
from sim.fixtures import PRODUCTION

from waddler.configs import VARIED, RobotConfig
from waddler.envs.trial import Trial, during
from waddler.evaluate import Bench, run_trials


def get_scene(name):
    return RobotConfig(model=str(shared(f"robot/production/scene_{name}.xml")))


def edit_scene(directory, name, pattern, replacement):
    source = shared(f"robot/production/scene_{name}.xml")
    text, count = re.subn(pattern, replacement, source.read_text())
    assert count
    path = directory / source.name
    path.write_text(text.replace('meshdir="assets"', f'meshdir="{source.parent / "assets"}"'))
    return RobotConfig(model=str(path))


def run_official(policy, trials, robot):
    bench = Bench(robot, threads=1, others={"walk": outside("official/velstand.onnx")})
    return run_trials(outside(f"official/{policy}.onnx"), trials, bench, 0)


@pytest.mark.parametrize("policy", ["velstand", "alpha_walking"])
def test_a_gait_has_the_same_velocity_lift_and_torque(tmp_path, policy):
    commands = [(0.4, 0, 0), (-0.4, 0, 0), (0, 0, 1.5)]
    trials = [Trial("track", VARIED, 4.0, ((0.3, command),)) for command in commands for _ in range(4)]

    def measure_gait(robot):
        recording = run_official(policy, trials, robot)
        assert not recording.fell.any()
        twists = recording.twist[during(1.5, 4)].reshape(len(commands), -1, 3).mean(1)
        lift = recording.foot_clearances[during(1.5, 4)].max(1).mean()
        torque = np.sqrt(np.square(recording.torques).mean())
        return np.array([twists[0, 0], twists[1, 0], twists[2, 2], lift, torque])

    built_in = measure_gait(PRODUCTION)
    full_hull = edit_scene(tmp_path, "walk", r'(file="sole_\w+\.stl")', r'\1 maxhullvert="-1"')
    assert built_in[0] > 0.15
    assert built_in / measure_gait(get_scene("walk")) == pytest.approx(1, abs=0.35)
    assert (built_in / measure_gait(full_hull))[[0, 1, 3, 4]] == pytest.approx(1, abs=0.1)


def test_the_stock_gait_survives_pushes_at_the_same_rate():
    directions = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    pushes = [(0.7, speed * np.cos(a), speed * np.sin(a)) for speed in (0.45, 0.6) for a in directions]
    trials = [Trial("push", VARIED, 2.2, push=push) for push in pushes]
    built_in, official = (
        run_official("velstand", trials, robot).fell.reshape(2, -1).mean(1)
        for robot in (PRODUCTION, get_scene("walk"))
    )
    assert built_in == pytest.approx(official, abs=0.15)
    assert built_in[0] < built_in[1]


@pytest.mark.parametrize(
    ("policy", "slot", "measure", "tolerance"),
    [
        ("ball_kick_left", "kick_left", lambda recording: recording.ball[..., 3].max(1), 0.15),
        ("alpha_sitstand", "sitstand", lambda recording: recording.height[:, -1], 0.003),
        ("alpha_ground_pick", "ground_pick", lambda recording: recording.mouth_height.min(1), 0.003),
        ("roulade", "roulade", lambda recording: recording.height.max(1), 0.01),
    ],
    ids=["ball velocity", "seated height", "lowest mouth height", "peak height"],
)
def test_a_skill_has_the_same_outcome(policy, slot, measure, tolerance):
    trial = Trial(
        "skill",
        VARIED,
        3.5,
        slot=slot,
        requests=((0.5, "sit_toggle" if slot == "sitstand" else slot),),
        ball=(0.09, 0.042) if slot == "kick_left" else None,
        whole_body=True,
        falls_past=None,
    )
    built_in, official = (
        run_official(policy, [trial] * 7, robot) for robot in (PRODUCTION, get_scene("groundcontact"))
    )
    assert np.median(measure(built_in)) == pytest.approx(np.median(measure(official)), abs=tolerance)
    assert min(np.median(recording.upright[:, -1]) for recording in (built_in, official)) > 0.95
    assert np.ptp(built_in.joint_angles, axis=1).max() > 0.7


def test_skating_is_as_fast_with_the_same_wheel_shape(tmp_path):
    def measure_velocity(robot):
        recording = run_official(
            "roller", [Trial("skate", VARIED, 6.0, ((0.5, (0.6,)),), skates=True)] * 4, robot
        )
        assert not recording.fell.any()
        return recording.twist[during(3, 6)][..., 0].mean()

    cylinder = '<geom type="cylinder" size="0.015 0.0013" pos="0 0 -0.004"/>'
    round_wheels = measure_velocity(PRODUCTION)
    faceted_wheels = measure_velocity(replace(PRODUCTION, faceted_wheels=True))
    assert round_wheels == pytest.approx(
        measure_velocity(edit_scene(tmp_path, "rollers", r'<geom [^>]*mesh="tire"/>', cylinder)), abs=0.02
    )
    assert faceted_wheels == pytest.approx(measure_velocity(get_scene("rollers")), abs=0.05)
    assert round_wheels > 1.5 * faceted_wheels
