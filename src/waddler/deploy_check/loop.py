"""The real-time loop: the controller and the bank, on a fixed schedule, over a link to one robot."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from waddler.board.arrays import Array
from waddler.board.controller import Controller
from waddler.board.pickup import PickupClassifier
from waddler.board.signals import Output, Request, Sensors
from waddler.board.wire import MOUTH, from_wire, to_wire
from waddler.deploy_check.bank import PolicyBank
from waddler.deploy_check.link import Link, LinkError, Sample
from waddler.deploy_check.timing import REAL_CLOCK, Clock, Latencies

MIN_RATE_FRACTION = 0.9
"""The board reports itself unhealthy below 45 Hz of 50."""
STALL_PERIODS, MAX_READ_ERRORS = 25, 10


@dataclass(frozen=True)
class LoopReport:
    """Latencies are p50, p95, p99 and max in ms, or None if there were none."""

    ticks: int
    missed: int
    """Scheduled ticks that were skipped."""
    target_hz: int
    achieved_hz: float
    inference_ms: dict[str, float] | None
    tick_ms: dict[str, float] | None
    """From the start of the read to the end of the last write."""
    own_ms: dict[str, float] | None
    """The tick without the inference and the link."""
    inference_errors: int
    link_errors: int
    last_error: str

    def as_json(self) -> dict[str, Any]:
        return {
            "ticks": self.ticks,
            "missed": self.missed,
            "target_hz": self.target_hz,
            "achieved_hz": self.achieved_hz,
            "inference_ms": self.inference_ms,
            "tick_ms": self.tick_ms,
            "own_ms": self.own_ms,
            "inference_errors": self.inference_errors,
            "link_errors": self.link_errors,
            "last_error": self.last_error,
        }


@dataclass(slots=True)
class Frame:
    """What one tick saw and did. The controller's arrays have one row."""

    time: float
    """Seconds since the first tick."""
    sample: Sample | None
    request: Request
    failed: bool
    output: Output


class Loop:
    """Send intents to `controller`, from `on_tick` or, holding `lock`, from another thread.

    The robot starts as the board finds it, untouched until `controller.enable()`. With `driving`, it is
    taken to be powered and at HOME. When the loop ends the servos keep their last goal.
    """

    def __init__(
        self,
        bank: PolicyBank,
        link: Link,
        clock: Clock = REAL_CLOCK,
        driving: bool = False,
        pickup_classifier: PickupClassifier | None = None,
    ) -> None:
        self.bank = bank
        self.link = link
        self.clock = clock
        self.controller = Controller(bank.config, 1, bank.networks, driving, pickup_classifier)
        self.period = 1 / bank.config.hz
        self.lock = threading.RLock()
        self.ticks = self.missed = self.inference_errors = self.link_errors = 0
        self.last_error = ""
        self.recent_hz: float | None = None
        """The rate over the last whole second."""
        self._inference_latencies = Latencies()
        self._tick_latencies = Latencies()
        self._overhead_latencies = Latencies()
        self._stopping = threading.Event()
        self._gain: int | None = None
        self._torque: bool | None = None
        self._first_tick_time = self._last_tick_time = self._window_start_time = 0.0
        """The start times of the first tick, the latest tick and the current one-second window."""
        self._scheduled_s = 0.0
        self._ticks_before_window = 0

    def run(self, seconds: float = math.inf, on_tick: Callable[[Frame], object] | None = None) -> LoopReport:
        """Tick until `seconds` have passed or `stop` is called. A late tick is dropped, never made up."""
        start, index = self.clock.perf_counter(), 0
        tick_count = seconds if seconds == math.inf else self.controller.config.ticks(seconds)
        try:
            while index < tick_count and not self._stopping.is_set():
                frame = self.tick()
                if on_tick:
                    on_tick(frame)
                # Deadlines count from the start, so that errors in sleeping do not accumulate.
                now = self.clock.perf_counter() - start
                next_index = int(min(max(index + 1, math.ceil(now / self.period - 1e-9)), tick_count))
                self.missed += next_index - index - 1
                self._scheduled_s += (next_index - index) * self.period
                index = next_index
                self.clock.sleep(max(0.0, index * self.period - now))
        finally:
            self._stopping.clear()
        return self.report()

    def stop(self) -> None:
        """End `run` after the current tick."""
        self._stopping.set()

    def tick(self) -> Frame:
        """One tick, now."""
        now = self.clock.perf_counter
        start = now()
        if not self.ticks:
            self._first_tick_time = self._last_tick_time = self._window_start_time = start
        sample, volts = self._read(start)
        with self.lock:
            compute_start = now()
            if volts is not None:
                self.controller.sample_battery(volts)
            request = self.controller.observe(_to_sensors(sample), start - self._last_tick_time)
            inference_start = now()
            actions, failed = self.bank.run(request)
            inference_end = now()
            output = self.controller.act(actions, failed)
            targets = to_wire(output.targets[0], output.mouth[0])
            torque = None if self.controller.torque_as_found[0] else bool(output.torque[0])
            if failed[0]:
                self.inference_errors, self.last_error = self.inference_errors + 1, self.bank.error
        compute_end = now()
        self._write(targets, int(output.gains[0]), torque)
        self._tick_latencies.add(now() - start)
        self._overhead_latencies.add(compute_end - compute_start - (inference_end - inference_start))
        if self.controller.driving[0]:
            self._inference_latencies.add(inference_end - inference_start)
        self.ticks, self._last_tick_time = self.ticks + 1, start
        return Frame(start - self._first_tick_time, sample, request, bool(failed[0]), output)

    def swap(self, bank: PolicyBank, reload: bool = False) -> None:
        """Change to a bank that is already loaded, so that a bad file never distick_count a good one."""
        with self.lock:
            old, new = ({slot: n.model.path for slot, n in b.networks.items()} for b in (self.bank, bank))
            changed = None if reload else [slot for slot in old | new if old.get(slot) != new.get(slot)]
            self.controller.swap(bank.config, bank.networks, changed)
            bank.carry_over(self.bank)
            self.bank = bank

    def get_health_fault(self) -> str | None:
        """Why the board would report itself unhealthy now, if it would."""
        if (errors := self.controller.read_errors[0]) >= MAX_READ_ERRORS:
            return f"{errors} failed reads in a row"
        if not self.ticks or self.clock.perf_counter() - self._last_tick_time > STALL_PERIODS * self.period:
            return f"no tick for {STALL_PERIODS} periods"
        if self.recent_hz is not None and self.recent_hz < MIN_RATE_FRACTION / self.period:
            return f"the loop runs at {self.recent_hz:.1f} Hz"
        return None

    def report(self) -> LoopReport:
        seconds = max(self._scheduled_s, self._last_tick_time - self._first_tick_time + self.period)
        return LoopReport(
            ticks=self.ticks,
            missed=self.missed,
            target_hz=self.controller.config.hz,
            achieved_hz=round(self.ticks / seconds, 3),
            inference_ms=self._inference_latencies.summarize(),
            tick_ms=self._tick_latencies.summarize(),
            own_ms=self._overhead_latencies.summarize(),
            inference_errors=self.inference_errors,
            link_errors=self.link_errors,
            last_error=self.last_error,
        )

    def _read(self, now: float) -> tuple[Sample | None, float | None]:
        sample = volts = None
        new_second = now - self._window_start_time >= 1 - 1e-9
        if new_second:
            self.recent_hz = (self.ticks - self._ticks_before_window) / (now - self._window_start_time)
            self._window_start_time, self._ticks_before_window = now, self.ticks
        try:
            sample = self.link.read()
            if new_second or not self.ticks:
                volts = self.link.slow()
        except LinkError as error:
            self._record_link_error(error)
        return sample, volts

    def _write(self, targets: Array, gain: int, torque: bool | None) -> None:
        """Gain and torque go out when they change, and again on each tick until that succeeds."""
        if torque is False and self._torque is not False and self._send(self.link.torque, False):
            self._torque = False
        if not self.controller.has_pose[0]:
            return
        if gain != self._gain and self._send(self.link.gain, gain):
            self._gain = gain
        # Targets go first: torque on a stale goal would snap the joints to it.
        if self._send(self.link.write, targets) and torque and not self._torque:
            self._torque = self._send(self.link.torque, True) or None  # None: some servos may be on.

    def _send(self, method: Callable[..., None], value: object) -> bool:
        try:
            method(value)
        except LinkError as error:
            self._record_link_error(error)
            return False
        return True

    def _record_link_error(self, error: LinkError) -> None:
        self.link_errors, self.last_error = self.link_errors + 1, str(error)


def _to_sensors(sample: Sample | None) -> Sensors | None:
    if sample is None:
        return None
    return Sensors(
        imu=sample.imu,
        positions=from_wire(sample.positions),
        velocities=from_wire(sample.velocities),
        mouth=sample.positions[MOUTH],
        imu_ready=sample.imu_ready,
        height=sample.height,
        mouth_velocity=sample.velocities[MOUTH],
    )
