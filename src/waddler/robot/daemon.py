"""Waddler's control loop behind robotd's methods: the simulated robotd, and `drive` without robotd."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from waddler import __version__
from waddler.board.controller import COAST_TICKS
from waddler.board.joints import HEAD_JOINTS
from waddler.board.manifest import MODEL_API
from waddler.board.robotd import NETWORKS
from waddler.deploy_check import Frame, Loop, PolicyBank, load_pickup_classifier
from waddler.deploy_check.timing import REAL_CLOCK, Clock
from waddler.errors import UsageError
from waddler.robot.client import API_VERSION, DAEMON_VERSION, SIMULATED_REVISION, TWIST_NAMES, Refused
from waddler.robot.emulation.reports import build_health_report, build_state_frame
from waddler.robot.emulation.slots import SlotManager
from waddler.robot.faults import Fault, FaultKind
from waddler.robot.links.hardware import HardwareLink
from waddler.robot.links.json_lines import Json
from waddler.robot.service import Service


class Daemon:
    """With `driving`, the robot is assumed to be powered and at HOME.

    `on_tick` receives every tick, and each of `listeners` the state frame of every tick that read a sample.
    Neither may block. `pickup_model` is robotd's pick-up classifier; without it nothing pauses the policy.
    """

    def __init__(
        self,
        bank: PolicyBank,
        body: HardwareLink,
        clock: Clock = REAL_CLOCK,
        driving: bool = False,
        on_tick: Callable[[Frame], None] = lambda frame: None,
        pickup_model: str | Path | None = None,
    ) -> None:
        self.body = body
        classifier = load_pickup_classifier(pickup_model) if pickup_model else None
        self.loop = Loop(bank, body, clock, driving, pickup_classifier=classifier)
        self.slots = SlotManager(self.loop)
        self.listeners: list[Callable[[Json], None]] = []
        self._on_tick = on_tick
        self._fault: Fault | None = None
        self._imu_ready = False
        self._stale_imu_count = 0
        self._last_tick_time = clock.perf_counter()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run the loop on its own thread, where no client can block it. Exiting leaves the torque on."""

        def run_loop(stop_event: threading.Event) -> None:
            def finish_tick(frame: Frame) -> None:
                self.publish_state(frame)
                if stop_event.is_set():
                    self.loop.stop()

            while not stop_event.is_set():
                try:
                    self.loop.run(on_tick=finish_tick)
                except Exception as error:  # Ending the loop in mid-stride would drop the robot.
                    self._fault = Fault(FaultKind.OTHER, f"a tick failed: {error!r}")
                    stop_event.wait(self.loop.period)

        with Service(run_loop):
            yield

    def handle(self, method: str, params: Json) -> Json:
        """The result of a call whose `params` have been validated."""
        try:
            result = self._dispatch_policy_change(method, params)
            if result is NotImplemented:
                with self.loop.lock:
                    result = self._dispatch(method, params)
        except Refused as refusal:
            return {"accepted": False, "reason": str(refusal)}
        if isinstance(result, dict):
            return result
        return {"accepted": True} | ({"reason": result} if result else {})

    def publish_state(self, frame: Frame) -> None:
        """Must be called after each tick."""
        self._last_tick_time = self.loop.clock.perf_counter()
        self._on_tick(frame)
        if frame.failed:
            self._fault = Fault(FaultKind.INFERENCE_FAILED, self.loop.bank.error)
        if frame.sample is None:
            return
        self._stale_imu_count += self.body.telemetry.imu_repeat_count > 0
        self._imu_ready = bool(frame.sample.imu_ready)
        state = build_state_frame(self.loop, frame, frame.sample, self.body.telemetry)
        for listener in list(self.listeners):
            listener(state)

    def pop_fault(self) -> Fault | None:
        """The link's or the loop's fault, which robotd's health report has no field for."""
        fault = self.body.telemetry.fault or self._fault
        self._fault = None
        if fault is None and self.loop.controller.read_errors[0] > COAST_TICKS:
            return Fault(FaultKind.LINK_LOST, self.loop.last_error)
        return fault

    def _dispatch_policy_change(self, method: str, params: Json) -> Json | str | None:
        """These methods open files, so they run without the loop's lock."""
        match method:
            case "robot.loadPolicy":
                return self.slots.load_policy(params.get("slot"), params.get("path"))
            case "robot.reloadPolicies":
                self.slots.reload_policies()
                return None
            case "robot.setSkill":
                self.slots.set_skill(params.get("name", ""), params)
                return None
            case "robot.removeSkill":
                return self.slots.remove_skill(params["name"])
        return NotImplemented

    def _dispatch(self, method: str, params: Json) -> Json | str | None:
        def get_values(*names: str) -> list[float]:
            return [params.get(name, 0.0) for name in names]

        controller = self.loop.controller
        intents = controller.intents
        mode = controller.config.policy.mode
        match method.removeprefix("robot."):
            case "hello":
                revision = f"{SIMULATED_REVISION}{__version__}"
                return {"api_version": API_VERSION, "daemon_version": DAEMON_VERSION, "revision": revision}
            case "move":
                intents.move(get_values(*TWIST_NAMES))
            case "head":
                intents.head(get_values(*HEAD_JOINTS), alpha=params.get("alpha"))
            case "pose":
                intents.pose(get_values("z", "roll", "pitch"), params.get("active", True))
            case "mouth":
                intents.mouth(params.get("open", 0.0))
            case "stop":
                intents.stop()
            case "enable":
                on = not controller.enabled[0] if params.get("toggle") else params["on"]
                (controller.enable if on else controller.disable)()
                return "enabled" if on else "disabled"
            case "init":
                controller.init()
            case "relax":
                controller.relax()
            case "do":
                try:
                    reason = controller.get_refusal(params["skill"], params.get("command"))
                except UsageError as error:  # An unknown skill.
                    reason = str(error)
                if reason:
                    raise Refused(reason)
                controller.do(params["skill"], command=params.get("command"))
            case "subscribe":
                loaded = self.slots.loaded_paths
                files = {slot: Path(path).name for slot, path in loaded.items() if slot in NETWORKS}
                skills = self.slots.get_loaded_skills()
                return {"accepted": True, **files} | ({"skills": skills} if skills else {})
            case "health":
                tick_age_s = self.loop.clock.perf_counter() - self._last_tick_time
                return build_health_report(
                    self.loop, self.body.telemetry, tick_age_s, self._imu_ready, self._stale_imu_count
                )
            case "modelApi":
                return {"model_api": MODEL_API}
            case "mode":
                return {"mode": mode}
            case "setMode":
                if params["mode"] != mode:
                    raise Refused(f"this simulated robot is built for {mode} mode: start another with --mode")
            case "policies":
                return self.slots.report_policies()
            case "skills":
                return self.slots.report_skills()
            case _:
                raise Refused("the simulated robot has no camera and no speaker")
        return None
