"""The part of a flash that can move the robot: sit, load, stand up, watch, and roll back on failure."""

import contextlib
from collections.abc import Callable, Sequence

from waddler.errors import WaddlerError
from waddler.robot.client import Robot
from waddler.robot.flashing.loader import PolicyLoader
from waddler.robot.flashing.monitor import RobotMonitor
from waddler.robot.flashing.planner import Plan
from waddler.robot.flashing.preconditions import LoadMethod, choose_load_method
from waddler.robot.state import GAIT_LABELS, State

RESTORED_WATCH_SECONDS = 3.0
"""How long a restored policy is watched. It has run on this robot before."""
_SUPPORT_REQUEST = "HOLD THE ROBOT UPRIGHT: nothing balances it for the next 2 s"


class LoadTransaction:
    """A robot that is seated at the start is seated at the end."""

    def __init__(
        self,
        robot: Robot,
        state: State,
        signals: Sequence[object],
        log: Callable[[str], None],
        watch_seconds: float,
    ) -> None:
        self._robot = robot
        self._log = log
        self._watch_seconds = watch_seconds
        self._restored_watch_seconds = min(watch_seconds, RESTORED_WATCH_SECONDS)
        self._started_seated = state.label == "sit"
        self._load_requested = False
        self._monitor = RobotMonitor(robot, state, signals)
        self._loader = PolicyLoader(robot, self._monitor)

    def flash(self, plan: Plan, method: LoadMethod, on_rollback: Callable[[], None]) -> str:
        try:
            self._load_new_setting(plan, method)
            self._verify_posture(method, self._watch_seconds)
        except Exception as error:
            raise self._roll_back(error, plan, on_rollback) from error
        if method == LoadMethod.IDLE:
            return "loaded, but not seen running, since the robot is not enabled"
        result = f"loaded, and the robot stayed steady for {self._watch_seconds:g} s"
        label = "sit" if plan.new.name == "sitstand" else plan.new.name
        if label not in self._monitor.observed_labels and not (label == "sit" and self._started_seated):
            result += f"; {plan.new.name} itself has not run yet"
        return result

    def undo(self, plan: Plan, method: LoadMethod, on_loaded: Callable[[], None]) -> str:
        """An undo is rolled back only if it fails to load."""
        try:
            self._load_new_setting(plan, method)
        except Exception as error:
            raise self._roll_back(error, plan, lambda: None) from error
        on_loaded()
        try:
            self._verify_posture(method, self._restored_watch_seconds)
        except WaddlerError as error:
            raise WaddlerError(
                f"the previous policy is back, but {_describe_error(error)}. "
                f"The robot is {self._monitor.describe_posture()}."
            ) from error
        return f"the previous policy is back, and the robot is {self._monitor.describe_posture()}"

    def _load_new_setting(self, plan: Plan, method: LoadMethod) -> None:
        self._prepare_posture(method)
        self._monitor.raise_if_failed()
        self._log("loading the policy")
        self._load_requested = True
        self._loader.load(plan.new)

    def _prepare_posture(self, method: LoadMethod) -> None:
        if method == LoadMethod.SEATED and self._monitor.state.label != "sit":
            self._log("sitting the robot down")
            self._monitor.sit_down()
        elif method == LoadMethod.SUPPORTED:
            self._log(_SUPPORT_REQUEST)

    def _verify_posture(self, method: LoadMethod, watch_seconds: float) -> None:
        monitor = self._monitor
        monitor.raise_if_failed()
        if method == LoadMethod.IDLE:
            return
        if method == LoadMethod.SEATED:
            self._log("standing the robot up")
            monitor.stand_up()
        self._log(f"watching the robot for {watch_seconds:g} s")
        monitor.watch(watch_seconds)
        if self._started_seated and monitor.state.label in GAIT_LABELS:
            self._log("sitting the robot down again")
            monitor.sit_down()

    def _roll_back(self, error: Exception, plan: Plan, on_restored: Callable[[], None]) -> WaddlerError:
        """Returns the error to raise, which states every fall and the robot's final condition."""
        monitor = self._monitor
        cause = _describe_error(error)
        if monitor.fall and monitor.fall != cause:
            cause += f", and {monitor.fall}"
        if not self._load_requested:
            on_restored()
            return WaddlerError(f"{cause}. Nothing was loaded. The robot is {monitor.describe_posture()}.")
        self._log("restoring the previous policy")
        monitor.reset()
        try:
            monitor.poll()
            method = choose_load_method(self._robot, monitor.state, plan.old)
            try:
                self._prepare_posture(method)
            except WaddlerError:  # The failed policy must be replaced even if the robot cannot sit.
                method = LoadMethod.IDLE if monitor.state.down else LoadMethod.SUPPORTED
                self._prepare_posture(method)
            self._loader.load(plan.old)
        except WaddlerError as failure:
            return WaddlerError(
                f"{cause}. The previous policy could NOT be restored ({failure}). "
                "Hold the robot, then use --undo."
            )
        on_restored()
        outcome = "The previous policy is back"
        if monitor.state.label == "sit" and not monitor.state.down:
            method = LoadMethod.IDLE if self._started_seated else LoadMethod.SEATED
        try:
            self._verify_posture(method, self._restored_watch_seconds)
        except WaddlerError as failure:
            outcome += f", but {_describe_error(failure)}"
        with contextlib.suppress(WaddlerError):
            monitor.poll()
        return WaddlerError(f"{cause}. {outcome}. The robot is {monitor.describe_posture()}.")


def _describe_error(error: Exception) -> str:
    return str(error).rstrip(".") if isinstance(error, WaddlerError) else f"unexpected {error!r}"
