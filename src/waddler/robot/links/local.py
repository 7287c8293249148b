"""Waddler's control loop, in this process, behind the `Robot` interface."""

import contextlib
import queue
from dataclasses import replace
from pathlib import Path

from waddler.deploy_check import PolicyBank
from waddler.deploy_check.timing import REAL_CLOCK, Clock
from waddler.robot.client import MAX_BUFFERED_STATES, Robot
from waddler.robot.daemon import Daemon
from waddler.robot.faults import Fault
from waddler.robot.links.hardware import HardwareLink
from waddler.robot.links.json_lines import Json
from waddler.robot.links.supervisor import SafetySupervisor
from waddler.robot.state import CROUCH, State, parse_state


class TickClock:
    """A virtual clock that advances only in `sleep`."""

    def __init__(self) -> None:
        self.now = 0.0

    def perf_counter(self) -> float:
        return self.now

    def sleep(self, seconds: float, /) -> None:
        self.now += seconds


class LocalRobot(Robot):
    """Use it inside `daemon.running()`. With `lockstep`, each call of `states` runs one tick instead."""

    def __init__(
        self,
        bank: PolicyBank,
        body: HardwareLink,
        driving: bool = False,
        lockstep: bool = False,
        pickup_model: Path | None = None,
    ) -> None:
        clock: Clock = TickClock() if lockstep else REAL_CLOCK
        self.lockstep = lockstep
        self._supervisor = SafetySupervisor(body, clock, armed=driving)
        # Without a sit policy, the low-battery shutdown cuts the torque at once. `Drive` stops before that.
        bank.config = replace(bank.config, safety=replace(bank.config.safety, battery_empty_shutdown=False))
        self.daemon = Daemon(
            bank, self._supervisor, clock, driving, self._supervisor.record_tick, pickup_model
        )
        self._frames: queue.Queue[Json] = queue.Queue(MAX_BUFFERED_STATES)
        self.daemon.listeners.append(self._enqueue_frame)

    def request(self, method: str, params: Json | None) -> Json:
        self._supervisor.armed |= method in ("robot.enable", "robot.init")
        return self.daemon.handle(method, params or {})

    def notify(self, method: str, params: Json) -> None:
        self.daemon.handle(method, params)

    def pop_fault(self) -> Fault | None:
        return self.daemon.pop_fault()

    def states(self, timeout: float) -> list[State]:
        if self.lockstep:
            self.daemon.loop.run(self.daemon.loop.period, self.daemon.publish_state)
        frames = []
        with contextlib.suppress(queue.Empty):
            frames.append(self._frames.get(not self.lockstep, timeout))
            while True:
                frames.append(self._frames.get_nowait())
        return [parse_state(frame) for frame in frames]

    def park(self) -> None:
        self._supervisor.park_requested = True
        for _ in range(10):
            self.states(0.2)
            if self._supervisor.parked_targets is not None:
                return

    def _enqueue_frame(self, frame: Json) -> None:
        with contextlib.suppress(queue.Full):
            self._frames.put_nowait(frame | {"policy": CROUCH} if self._supervisor.crouching else frame)
