"""Comparing a recorded drive with the same commands on the simulated robot.

The delay estimate is biased. The simulated robot is given the estimated delay and measured in the same way,
which cancels most of that bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from waddler.board.joints import JOINT_NAMES
from waddler.board.modes import get_policy_mode, switch_mode
from waddler.board.robotd import RobotdConfig
from waddler.board.settings import TICK
from waddler.board.wire import from_wire
from waddler.configs import NOMINAL, RobotConfig
from waddler.deploy_check import PolicyBank, validate
from waddler.errors import UsageError, WaddlerError
from waddler.robot.duck import SimDuck
from waddler.robot.links.json_lines import parse_vector
from waddler.robot.links.local import LocalRobot
from waddler.robot.replay_estimates import compute_pitch_and_roll, estimate_delay, estimate_imu_tilt
from waddler.robot.session import read_session
from waddler.robot.state import State, compute_leg_speed, get_number
from waddler.sim.model import load_model
from waddler.sim.randomization import DELAY_STEP

MIN_FRAMES, MAX_FRAMES = 100, 3000
MAX_FRAME_GAP_S = 0.5
MAX_DELAY_S = 0.2
DELAY_ITERATIONS = 3


@dataclass(frozen=True)
class Difference:
    what: str
    """The name of the statistic."""
    unit: str
    real: float
    simulated: float

    @property
    def is_joint(self) -> bool:
        return self.what.startswith(JOINT_NAMES)

    def as_json(self) -> dict[str, Any]:
        return {"what": self.what, "unit": self.unit, "real": self.real, "simulated": self.simulated}


@dataclass(frozen=True)
class Comparison:
    seconds: float
    imu_pitch_deg: float | None
    """The IMU's mounting error, positive nose down. None if the legs were never at rest."""
    imu_roll_deg: float | None
    """Positive with the left side up. Also None on skates. Encoder offsets add to both angles."""
    lag_ms: float | None
    """The delay from a target to the servo's response. None if the legs moved too little."""
    differences: list[Difference]
    """From the nominal robot: the trunk's, then the joints' in descending order."""
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "imu_pitch_deg": self.imu_pitch_deg,
            "imu_roll_deg": self.imu_roll_deg,
            "lag_ms": self.lag_ms,
            "differences": [difference.as_json() for difference in self.differences],
            "notes": self.notes,
        }


def compare(policy: Path, log: Path, robot: RobotConfig, config: RobotdConfig | None = None) -> Comparison:
    """Replay the longest segment, up to a minute, in which the gait drove without interruption.

    The mode is the recorded one. For a recording without one, `config` or the policy's manifest decides.
    """
    session, model = read_session(log), validate(policy)
    config = config or session.config
    mode = session.mode or ("roller" if config.policy.on_skates else get_policy_mode(policy) or "walk")
    skates = mode == "roller"
    config = switch_mode(config, mode)
    # The recorded commands are smoothed already.
    config = replace(config, tick=replace(config.tick, cmd_alpha=1.0, head_alpha=1.0))
    real = _find_longest_segment(session.states)[:MAX_FRAMES]
    if len(real) < MIN_FRAMES:
        raise UsageError(
            f"{log} has under {MIN_FRAMES * TICK:g} s in which the gait drives. Record a longer drive."
        )
    notes = [] if session.policy_sha256 == model.sha256 else [f"the robot is not known to have run {policy}"]
    voltages = [voltage for state in real if (voltage := get_number(state.frame, "volts"))]
    voltage = float(np.clip(np.mean(voltages or NOMINAL.battery_voltage), 5, 10))

    def simulate(delay: float, pitch: float = 0.0, roll: float = 0.0) -> list[State]:
        ranges = replace(
            NOMINAL, battery_voltage=(voltage, voltage), imu_pitch=(pitch, pitch), delay=(delay, delay)
        )
        body = SimDuck(robot, ranges, powered=True, imu_roll=roll, skates=skates)
        return _replay_commands(PolicyBank({"walk": model}, config), body, real)

    nominal = simulate(NOMINAL.delay[0])
    if len(nominal) < MIN_FRAMES:
        raise WaddlerError(f"with {policy} and these commands, the simulated robot falls at once.")
    if len(nominal) < len(real):
        notes.append(f"the simulated robot fell after {len(nominal) * TICK:.1f} s, and the real one did not")
    pitch, roll = estimate_imu_tilt(session.states, load_model(robot, skates=skates))
    delay = _refine_delay(real, nominal, lambda delay: simulate(delay, pitch or 0.0, roll or 0.0), notes)
    return Comparison(
        seconds=round(real[-1].time - real[0].time, 2),
        imu_pitch_deg=pitch,
        imu_roll_deg=roll,
        lag_ms=None if math.isnan(delay) else round(1000 * max(delay, 0.0)),
        differences=_compute_differences(real, nominal),
        notes=notes,
    )


def _refine_delay(
    real: list[State], nominal: list[State], simulate: Callable[[float], list[State]], notes: list[str]
) -> float:
    """The simulated delay in seconds at which `estimate_delay` gives the real robot's value, or NaN."""
    real_estimate = estimate_delay(real)
    delay = NOMINAL.delay[0] + real_estimate - estimate_delay(nominal)
    for _ in range(DELAY_ITERATIONS - 1):
        if math.isnan(delay):
            break
        simulated_delay = round(min(max(delay, 0), MAX_DELAY_S) / DELAY_STEP) * DELAY_STEP
        states = simulate(simulated_delay)
        if len(states) < len(nominal):
            notes.append("the lag is approximate: a simulated robot with these estimates falls")
            break
        delay = simulated_delay + real_estimate - estimate_delay(states)
    return delay


def _find_longest_segment(states: list[State]) -> list[State]:
    segments: list[list[State]] = [[]]
    for state in states:
        is_walking = state.label == "walk" and not state.down
        if segments[-1] and not (is_walking and 0 <= state.time - segments[-1][-1].time <= MAX_FRAME_GAP_S):
            segments.append([])
        if is_walking:
            segments[-1].append(state)
    return max(segments, key=len)


def _replay_commands(bank: PolicyBank, body: SimDuck, real: list[State]) -> list[State]:
    """A simulated frame for each real one, up to a fall."""
    robot = LocalRobot(bank, body, driving=True, lockstep=True)
    states = []
    for previous, state in zip([real[0], *real], real, strict=False):
        robot.head(parse_vector(state.frame.get("head"), 4, "head"))
        for _ in range(max(1, round((state.time - previous.time) / TICK))):
            robot.move(state.applied)
            (latest,) = robot.states(0.0)
        if latest.down:
            break
        states.append(latest)
    return states


def _compute_statistics(states: list[State]) -> dict[tuple[str, str], float]:
    """By name and unit."""

    def summarize_angles(name: str, degrees: np.ndarray) -> dict[tuple[str, str], float]:
        return {(f"{name}, mean", "°"): degrees.mean(), (f"{name}, std", "°"): degrees.std()}

    pitch, roll = compute_pitch_and_roll(np.transpose([state.gravity for state in states]))
    statistics = {("leg speed, RMS", "rad/s"): compute_leg_speed(states)}
    statistics |= summarize_angles("trunk pitch", pitch) | summarize_angles("trunk roll", roll)
    if all(state.gyro is not None for state in states):
        statistics["turn rate, mean", "rad/s"] = np.array([state.gyro for state in states])[:, 2].mean()
    start, end = states[0].position, states[-1].position
    if start is not None and end is not None:
        statistics["distance by odometry", "m"] = float(np.linalg.norm(end - start))
    joints = np.degrees(from_wire([state.joints for state in states]))
    for name, angles in zip(JOINT_NAMES, joints.T, strict=True):
        statistics |= summarize_angles(name, angles)
    return statistics


def _compute_differences(real: list[State], simulated: list[State]) -> list[Difference]:
    real_values = _compute_statistics(real[: len(simulated)])
    rows = [
        Difference(*key, round(float(real_values[key]), 3), round(float(value), 3))
        for key, value in _compute_statistics(simulated).items()
        if key in real_values
    ]
    return sorted(rows, key=lambda row: (row.is_joint, -abs(row.real - row.simulated) if row.is_joint else 0))
