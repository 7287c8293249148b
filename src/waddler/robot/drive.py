"""One drive: enable the robot, forward commands, and stop it in balance whatever ends the drive."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from waddler.board.reading import get_nested
from waddler.board.robotd import SIT_TOGGLE
from waddler.board.settings import SETTLE_SECONDS
from waddler.deploy_check import LinkError
from waddler.errors import WaddlerError
from waddler.robot.client import Refused, Robot
from waddler.robot.faults import FELL, Fault, FaultError, FaultKind
from waddler.robot.health import MAX_TEMP_C, find_health_fault
from waddler.robot.links.json_lines import Json, ProtocolError, sanitize_text
from waddler.robot.signals import capture_stop_signals
from waddler.robot.state import CROUCH, GAIT_LABELS, STILL_SPEED, State, compute_leg_speed, get_number
from waddler.robot.stick import ZERO_TWIST, Command, CommandSource

START_TIMEOUT_S = 8.0
STOP_TIMEOUT_S = 6.0
STILL_FRAME_COUNT = 25
HEALTH_INTERVAL_FRAMES = 5
OVERRIDE_FRAME_COUNT = 10
"""How many of the last 50 frames must echo another client's twist to trigger a warning."""


class Ending(StrEnum):
    """The robot's condition after a drive."""

    NOT_MOVED = "not moved"
    STANDING = "standing"
    SEATED = "seated"
    DOWN = "down"
    CROUCHED = "crouched on the floor"
    CROUCHED_WITHOUT_IMU = "crouched on the floor, unless it fell unseen"
    STILL_WITHOUT_IMU = "still, but may have fallen unseen: take hold of it"
    NOT_STILL = "not still: take hold of it"
    UNREACHABLE = "out of reach: its servos hold their last goal"
    UNREACHABLE_WITH_DEADMAN = "out of reach: robotd's deadman stops it"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass
class DriveResult:
    fault: str = ""
    """The message of the first fault, or empty."""
    fault_kind: FaultKind | None = None
    signal: int = 0
    ending: Ending = Ending.NOT_MOVED
    seconds: float = 0.0
    """Time under command, on the robot's clock."""
    distance: float | None = None
    """Meters from start to standstill, if the robot has odometry."""
    warnings: list[str] = field(default_factory=list)

    def as_json(self) -> Json:
        return {
            "ok": self.fault_kind is None,
            "fault": self.fault,
            "fault_kind": self.fault_kind,
            "signal": self.signal,
            "ending": self.ending,
            "seconds": self.seconds,
            "distance": self.distance,
            "warnings": self.warnings,
        }


@dataclass
class Drive:
    """`unattended` means that no policy balances the robot after the drive, so that it must always sit."""

    robot: Robot
    stick: CommandSource
    unattended: bool = False
    max_temp_c: float = MAX_TEMP_C
    on_state: Callable[[State, Json], None] = lambda state, health: None
    """Receives every frame, with the latest health report."""
    on_warning: Callable[[str], None] = lambda message: None
    state_timeout_s: float = 2.0
    """Time without a frame after which the link counts as lost."""

    def __post_init__(self) -> None:
        self.result = DriveResult()
        self._previous_command = Command()
        self._health: Json = {}
        self._imu_valid = True
        self._recent_states: deque[State] = deque(maxlen=STILL_FRAME_COUNT)
        self._sent_twists: deque[tuple[float, ...]] = deque([ZERO_TWIST], maxlen=100)
        self._overridden: deque[bool] = deque(maxlen=50)
        self.skills = self._list_skills()
        """The skills that the number keys select, in order."""
        self.mode = self.robot.get_mode()

    def run(self) -> DriveResult:
        """Raises only before the robot has moved. Later faults and signals are in the result."""
        first = self.robot.get_latest_state()
        self._recent_states.append(first)
        if fault := self._poll_health():
            raise WaddlerError(f"not starting: {fault.message}.")
        if first.down:
            raise WaddlerError("not starting: the robot is not upright. Stand it up.")
        if notice := self.robot.get_api_notice():
            self.warn(notice)
        with capture_stop_signals() as self._signals:
            try:
                self._enable_robot()
                self._forward_commands()
            except Exception as error:
                self._record_fault(_convert_to_fault(error))
            self.result.ending = self._stop_with_retries()
        last = self._recent_states[-1]
        if first.position is not None and last.position is not None:
            self.result.distance = float(np.linalg.norm(last.position - first.position))
        return self.result

    def warn(self, message: str) -> None:
        if message not in self.result.warnings:
            self.result.warnings.append(message)
            self.on_warning(message)

    def _list_skills(self) -> list[str]:
        loaded = self.robot.subscribe()
        names = [str(name) for name in loaded["skills"]] if isinstance(loaded.get("skills"), list) else []
        with contextlib.suppress(Refused):  # The reply also lists emotions, which `robot.skills` omits.
            configured = self.robot.get_skills()
            names = [name for name in names if name in configured]
        built_in = {"sitstand": SIT_TOGGLE, "ground_pick": "ground_pick"}
        return [name for slot, name in built_in.items() if loaded.get(slot)] + names

    def _record_fault(self, fault: Fault) -> None:
        self._imu_valid &= not fault.kind.invalidates_imu
        if self.result.fault_kind is None:
            self.result.fault = fault.message
            self.result.fault_kind = fault.kind

    def _poll_health(self) -> Fault | None:
        self._health = self.robot.health()
        return self.robot.pop_fault() or find_health_fault(self._health, self.max_temp_c)

    def _enable_robot(self) -> None:
        if not self._recent_states[-1].driving:
            self.warn("hold the robot upright: it ramps to HOME for 2 s before the policy balances it")
        self.robot.stop()
        self.robot.enable()
        for state in self._iterate_states(START_TIMEOUT_S):
            if state.driving:
                if state.label == "sit":
                    self.warn("the robot is seated, and will not walk until it is told to stand")
                return
        imu_ready = get_nested(self._health, "imu.ready") is not False
        reason = self._health.get("reason") or (
            "it is held" if imu_ready else "the IMU is not ready, or frozen"
        )
        message = f"no policy started driving in {START_TIMEOUT_S:g} s: {sanitize_text(reason)}"
        raise FaultError(Fault(FaultKind.POLICY_STOPPED, message))

    def _forward_commands(self) -> None:
        start_time = self._recent_states[-1].time
        for state in self._iterate_states():
            if not state.driving:
                raise FaultError(self._poll_health() or self._explain_stopped_policy(state))
            self.result.seconds = state.time - start_time
            if (command := self.stick.poll(self.result.seconds)) is None:
                return
            self._send_command(command)
            if sum(self._overridden) >= OVERRIDE_FRAME_COUNT:
                self.warn(
                    "another client is overriding the commands, probably a gamepad paired with the robot"
                )
            if (
                self._health.get("healthy") is False
                and (get_number(self._health, "control_loop.ticks") or 0) > 1
            ):
                self.warn("the robot reports that it is unhealthy; check its control loop's rate")

    def _explain_stopped_policy(self, state: State) -> Fault:
        if state.picked_up:
            return Fault(FaultKind.PICKED_UP, "the robot's pick-up detector paused the policy")
        reason = sanitize_text(self._health.get("reason") or state.label)
        return Fault(FaultKind.POLICY_STOPPED, f"the policy stopped driving: {reason}")

    def _send_command(self, command: Command) -> None:
        """The twist is sent once per frame, so the deadman triggers if frames stop arriving."""
        self.robot.move(command.twist)
        self._sent_twists.append(command.twist)
        if command.head != self._previous_command.head:
            self.robot.head(command.head)
        if command.mouth != self._previous_command.mouth:
            self.robot.mouth(command.mouth)
        self._previous_command = command
        if command.skill is not None and command.skill < len(self.skills):
            try:
                self.robot.do(self.skills[command.skill])
            except Refused as refusal:
                self.warn(str(refusal))

    def _iterate_states(self, seconds: float = math.inf, stopping: bool = False) -> Iterator[State]:
        """Yields the newest frame of each batch. Unless `stopping`, any fault raises `FaultError`."""
        start_time = self._recent_states[-1].time
        last_frame_time = time.monotonic()
        deadline = last_frame_time + 5 * seconds  # In case the robot's clock has stopped.
        frames_since_health = 0
        while self._recent_states[-1].time - start_time < seconds and time.monotonic() < deadline:
            states = self.robot.states(0.1)
            frames_since_health += len(states)
            health_fault = None
            if not stopping and (not states or frames_since_health >= HEALTH_INTERVAL_FRAMES):
                health_fault = self._poll_health()
                frames_since_health = 0
            for state in states:
                self._record_state(state, stopping)
            if not stopping:
                self._raise_faults(health_fault, states)
            if states:
                yield states[-1]
                last_frame_time = time.monotonic()
            elif time.monotonic() - last_frame_time > self.state_timeout_s:
                raise LinkError(f"the robot has sent no state for {self.state_timeout_s:g} s")

    def _record_state(self, state: State, stopping: bool) -> None:
        self._recent_states.append(state)
        echoed = (np.abs(np.subtract(self._sent_twists, state.requested)).max(axis=1) < 1e-4).any()
        zeroed = not state.requested.any() and all(any(twist) for twist in list(self._sent_twists)[-25:])
        self._overridden.append(not state.deadman and (zeroed or not echoed))
        try:
            self.on_state(state, self._health)
        except Exception:
            if not stopping:  # A failing callback must not interrupt the stop.
                raise

    def _raise_faults(self, health_fault: Fault | None, states: list[State]) -> None:
        if self._signals:
            self.result.signal = self._signals[0]
            raise FaultError(Fault(FaultKind.SIGNAL, f"stopped by {self._signals[0].name}"))
        if health_fault:
            raise FaultError(health_fault)
        if any(state.down for state in states):
            raise FaultError(FELL)

    def _stop_with_retries(self) -> Ending:
        for _ in range(3):
            try:
                return self._stop_robot()
            except ProtocolError:
                continue
            except WaddlerError as error:
                self._record_fault(_convert_to_fault(error))
                break
        return Ending.UNREACHABLE if self.unattended else Ending.UNREACHABLE_WITH_DEADMAN

    def _stop_robot(self) -> Ending:
        """Freezing the joints in mid-stride topples the robot, so the policy runs until it is still."""
        self.robot.stop()
        self._send_command(Command())
        for count, state in enumerate(self._iterate_states(STOP_TIMEOUT_S, stopping=True)):
            if state.down:
                self._record_fault(FELL)
                if state.label not in ("limp_fall", "limp_pose"):  # These must end, or the gain stays low.
                    return Ending.DOWN
            if count >= 5 and self._is_still(state):
                break
        else:
            self._record_fault(
                Fault(FaultKind.NOT_STILL, f"the robot was not still after {STOP_TIMEOUT_S:g} s")
            )
            return Ending.NOT_STILL
        if fault := self.robot.pop_fault():  # The IMU can also fail while the robot is stopping.
            self._record_fault(fault)
        if state.label == CROUCH:
            return Ending.CROUCHED if self._imu_valid else Ending.CROUCHED_WITHOUT_IMU
        if not self._imu_valid:
            self.robot.park()
            return Ending.STILL_WITHOUT_IMU
        should_sit = self.unattended or self.result.fault_kind is not None
        if should_sit and self.mode == "walk" and state.label in GAIT_LABELS and SIT_TOGGLE in self.skills:
            with contextlib.suppress(Refused):
                self.robot.do(SIT_TOGGLE)
                *_, state = state, *self._iterate_states(SETTLE_SECONDS + 0.5, stopping=True)
        if state.down:
            self._record_fault(FELL)
            return Ending.DOWN
        if state.label == "sit":
            return Ending.SEATED
        self.robot.park()
        return Ending.STANDING

    def _is_still(self, state: State) -> bool:
        return (
            len(self._recent_states) == STILL_FRAME_COUNT
            and np.abs(state.applied).max() < 0.005
            and state.label in (*GAIT_LABELS, "sit", "held", CROUCH)
            and compute_leg_speed(list(self._recent_states)) < STILL_SPEED
        )


def _convert_to_fault(error: Exception) -> Fault:
    if isinstance(error, FaultError):
        return error.fault
    if isinstance(error, LinkError):
        return Fault(FaultKind.LINK_LOST, str(error))
    return Fault(FaultKind.OTHER, str(error) if isinstance(error, WaddlerError) else f"unexpected {error!r}")
