"""The safety supervisor between Waddler's control loop and the hardware."""

import numpy as np

from waddler.board.arrays import Array
from waddler.board.wire import MOUTH, SERVOS, to_wire
from waddler.deploy_check import Frame, LinkError, Sample
from waddler.deploy_check.timing import Clock
from waddler.robot.faults import FROZEN_IMU, Fault, FaultKind
from waddler.robot.links.hardware import HardwareLink
from waddler.robot.state import IDLE_LABELS

STIFF_GAIN = 800
"""At the policy's gain of 200, the ankles cannot keep the robot upright without active balancing."""
# A crouch within three ticks of a fault nearly always prevents a fall. After ten ticks it prevents a third.
MAX_IMU_REPEATS = 3
MAX_INFERENCE_FAILURES = 2
READ_TIMEOUT_S = 0.055


def _make_pose(left_leg: tuple[float, ...], neck_pitch: float, head_pitch: float) -> Array:
    return np.array([*left_leg, neck_pitch, head_pitch, 0.0, 0.0, *np.negative(left_leg)])


# Optimized in simulation for the fewest falls over all gait phases and the lowest landing impact.
# The legs first fold forward; the trunk then settles on the floor, with the head low in front of the feet.
_TUCK_POSE = _make_pose((0.25, 0.0, 0.45, 1.15, 1.05), 0.35, 0.35)
_CROUCH_POSE = _make_pose((0.2, 0.0, -0.3, 1.3, 0.6), -1.25, 0.4)
_TUCK_SECONDS = 0.08
_CROUCH_GAIN = 200


class SafetySupervisor:
    """A `HardwareLink` that drops writes until `armed`, and overrides the policy at the end of a drive.

    A stationary robot is parked: it holds its stance at `STIFF_GAIN`. A robot that the policy can no
    longer balance is moved to an open-loop crouch. Both overrides are permanent.
    """

    def __init__(self, link: HardwareLink, clock: Clock, armed: bool) -> None:
        self.link = link
        self.telemetry = link.telemetry
        self.armed = armed
        self.park_requested = False
        self.parked_targets: Array | None = None
        self._clock = clock
        self._last_read_time = clock.perf_counter()
        self._crouch_start_time: float | None = None
        self._label = "walk" if armed else ""
        """The label of the latest successful tick, or empty until a policy has run."""
        self._positions = np.zeros(SERVOS)
        self._failure_count = 0
        self._requested_kp = 0
        self._written_kp = 0

    @property
    def crouching(self) -> bool:
        return self._crouch_start_time is not None

    def read(self) -> Sample:
        telemetry = self.telemetry
        try:
            sample = self.link.read()
        except LinkError as error:
            if self._clock.perf_counter() - self._last_read_time > READ_TIMEOUT_S and self._override_policy():
                telemetry.fault = telemetry.fault or Fault(FaultKind.LINK_LOST, str(error))
            raise
        self._positions = sample.positions
        self._last_read_time = self._clock.perf_counter()
        if imu_frozen := telemetry.imu_repeat_count >= MAX_IMU_REPEATS:
            telemetry.fault = FROZEN_IMU
        if imu_frozen or telemetry.critical_device_lost:
            self._override_policy()
        return sample

    def record_tick(self, frame: Frame) -> None:
        """Must be called after each tick."""
        self._failure_count = self._failure_count + 1 if frame.failed else 0
        if self._failure_count >= MAX_INFERENCE_FAILURES:
            self._override_policy()
        label = frame.output.labels[0]
        if label not in IDLE_LABELS or (self._label and not frame.failed and frame.sample is not None):
            self._label = label

    def write(self, targets: Array) -> None:
        if (
            not self.armed
        ):  # Writing even the policy's gain would topple a robot that an earlier drive parked.
            return
        if self.park_requested and self.parked_targets is None:
            # The position error shrinks as the gain rises, so that each joint's torque is continuous.
            fraction = min(1.0, self._requested_kp / STIFF_GAIN) if self._label else 1.0
            self.parked_targets = self._positions + (targets - self._positions) * fraction
        kp = self._requested_kp
        if not self._label or self.parked_targets is not None:
            kp = max(kp, STIFF_GAIN)
        if self._crouch_start_time is not None:
            progress = min(1.0, (self._clock.perf_counter() - self._crouch_start_time) / _TUCK_SECONDS)
            targets = to_wire(_TUCK_POSE + progress * (_CROUCH_POSE - _TUCK_POSE), targets[MOUTH])
            kp = _CROUCH_GAIN
        elif self.parked_targets is not None:
            targets = self.parked_targets
        self.link.write(targets)
        if kp != self._written_kp:
            self.link.gain(kp)
            self._written_kp = kp

    def gain(self, kp: int) -> None:
        if self.parked_targets is None:
            self._requested_kp = kp

    def torque(self, on: bool) -> None:
        self.link.torque(on)

    def slow(self) -> float:
        return self.link.slow()

    def _override_policy(self) -> bool:
        """Returns whether a policy was driving. A seated robot is parked instead of crouched."""
        if self.park_requested or self.crouching or self._label in ("", *IDLE_LABELS):
            return False
        if self._label == "sit":
            self.park_requested = True
        else:
            self._crouch_start_time = self._clock.perf_counter()
        return True
