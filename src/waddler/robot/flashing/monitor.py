"""Sitting the robot down, standing it up, and observing it while `flash` changes a policy."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from waddler.board.robotd import SIT_TOGGLE
from waddler.board.settings import SETTLE_SECONDS
from waddler.errors import WaddlerError
from waddler.robot.client import Robot
from waddler.robot.state import GAIT_LABELS, State, compute_leg_speed

SHAKING_SPEED = 1.0
"""The RMS leg joint speed, rad/s, over one second at zero twist, above which the robot is shaking."""
STATE_TIMEOUT_S = 3.0
TRANSITION_TIMEOUT_S = 6.0
_TOGGLE_ATTEMPTS = 4
_TOGGLE_TIMEOUT_S = 1.0


class RobotMonitor:
    """Reads every state frame, so that no fall is missed. Durations are on the robot's clock.

    The methods that move or watch the robot raise after a fall, and after a new entry in `signals`.
    """

    def __init__(self, robot: Robot, state: State, signals: Sequence[object]) -> None:
        self.state = state
        """The latest frame."""
        self.fall: str | None = None
        """A description of the first fall since `reset`."""
        self.observed_labels: set[str] = set()
        """The labels seen by `watch`."""
        self._robot = robot
        self._signals = signals
        self._handled_signal_count = 0
        self._connected = True
        self._activity = "during the load"

    def reset(self) -> None:
        """Forget the falls and signals so far, before a rollback."""
        self.fall = None
        self._handled_signal_count = len(self._signals)
        self._activity = "during the load"

    def poll(self) -> list[State]:
        """Wait for at least one frame."""
        self._connected = False
        if not (states := self._robot.states(STATE_TIMEOUT_S)):
            raise WaddlerError("the robot stopped reporting its state")
        self._connected = True
        for state in states:
            if state.down and not self.state.down and self.fall is None:
                homing = "homing" in (state.label, self.state.label)
                cause = "while robotd ramped it to HOME, with no policy running" if homing else self._activity
                self.fall = f"the robot fell {cause}"
            self.state = state
        return states

    def raise_if_failed(self) -> None:
        if self.fall:
            raise WaddlerError(self.fall)
        if len(self._signals) > self._handled_signal_count:
            raise WaddlerError("interrupted")

    def sit_down(self) -> None:
        """Returns once the robot has settled. One that is already seated is not moved."""
        self._activity = "while sitting down"
        self.poll()
        if self.state.label != "sit":
            self._toggle_seat("sit down", lambda state: state.label == "sit")
            self._wait_until(lambda state: False, SETTLE_SECONDS + 0.3)
        if self.state.label != "sit":
            raise WaddlerError(f"the robot did not stay seated ({self.state.label})")
        self._activity = "while seated"

    def stand_up(self) -> None:
        self._activity = "while standing up"
        self.poll()
        if self.state.label == "sit":
            self._toggle_seat("stand up", lambda state: state.label != "sit")
        if not self._wait_until(lambda state: state.label in GAIT_LABELS, TRANSITION_TIMEOUT_S):
            raise WaddlerError(f"the robot did not stand up ({self.state.label})")

    def watch(self, seconds: float) -> None:
        """Raises if the robot falls or shakes, or its policy stops."""
        self._activity = "under the loaded policy"
        standing_states: deque[State] = deque(maxlen=50)
        start_time = self.state.time
        while self.state.time - start_time < seconds:
            states = self.poll()
            self.raise_if_failed()
            for state in states:
                if state.picked_up:
                    raise WaddlerError("the robot's pick-up detector paused the policy")
                if not state.driving and state.label != "homing":
                    raise WaddlerError("the policy stopped driving")
                self.observed_labels.add(state.label)
                if state.standing:
                    standing_states.append(state)
                else:
                    standing_states.clear()
            if len(standing_states) == standing_states.maxlen:
                speed = compute_leg_speed(list(standing_states))
                if speed > SHAKING_SPEED:
                    raise WaddlerError(
                        f"the robot is shaking: its legs move at {speed:.1f} rad/s at zero twist"
                    )

    def describe_posture(self) -> str:
        if not self._connected:
            return "out of reach"
        if self.state.down:
            return "down: stand it up"
        if not self.state.driving:
            return "not driven by a policy"
        return "seated" if self.state.label == "sit" else "standing"

    def _toggle_seat(self, action: str, has_started: Callable[[State], bool]) -> None:
        """robotd accepts and drops a toggle that arrives during another move, so it is repeated."""
        for _ in range(_TOGGLE_ATTEMPTS):
            self.raise_if_failed()
            self._robot.do(SIT_TOGGLE)
            if self._wait_until(has_started, _TOGGLE_TIMEOUT_S):
                return
        raise WaddlerError(f"the robot did not {action} ({self.state.label})")

    def _wait_until(self, condition: Callable[[State], bool], timeout_s: float) -> bool:
        """A signal does not end the wait, which would leave the robot between two postures."""
        start_time = self.state.time
        deadline = time.monotonic() + 10 * timeout_s  # In case the robot's clock has stopped.
        while self.state.time - start_time < timeout_s and time.monotonic() < deadline:
            self.poll()
            if self.fall:
                raise WaddlerError(self.fall)
            if condition(self.state):
                return True
        return False
