"""One simulated robot, or two under the same commands and pushes. It draws nothing."""

import threading
from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from waddler.board.robotd import RobotdConfig
from waddler.board.settings import CONTROL_HZ
from waddler.errors import UsageError
from waddler.evaluate.resolution import RobotChoice
from waddler.robot.sets import SHIPPED_SET
from waddler.robot.viewer.policy_set import PolicySet
from waddler.robot.viewer.simulated_robot import SimulatedRobot, Status


class Playground:
    """Time passes only in `tick`. Every method is thread-safe, and `lock` guards `robots`."""

    def __init__(
        self,
        policy: str | Path | None = None,
        others: Mapping[str, str | Path] | None = None,
        config: RobotdConfig | None = None,
        robot: RobotChoice = None,
        *,
        mode: str | None = None,
        compare: str | Path | None = None,
    ) -> None:
        """`policy` defaults to the shipped gait of the board's mode. `others` maps slots to policies.

        `compare` adds a second, identical robot that has that policy in place of `policy`.
        """
        if config and config.hz != CONTROL_HZ:
            raise UsageError(f"control.hz is {config.hz}, and the simulation runs only at {CONTROL_HZ}.")
        others = dict(others or {})
        if policy is None:
            policy = SHIPPED_SET[mode or (config.policy.mode if config else "walk")]["walk"]
        policy_sets = [PolicySet(policy, others, config, robot, mode)]
        first = policy_sets[0].deployment
        if compare is not None:
            neighbors = {slot: name for slot, name in others.items() if slot != first.slot}
            mode = first.bench.board.policy.mode
            policy_sets.append(PolicySet(compare, neighbors, config, first.bench.robot, mode, first.slot))
        self.lock = threading.RLock()
        self.robots = [SimulatedRobot(policy_set) for policy_set in policy_sets]

    @property
    def skates(self) -> bool:
        return self.robots[0].policy_set.bank.config.policy.on_skates

    @property
    def status(self) -> Status:
        """The first robot's."""
        return self.robots[0].status

    @property
    def moves(self) -> list[str]:
        """What `do` takes: the skills and moves whose networks are loaded."""
        with self.lock:
            return list(self.robots[0].moves)

    def restart(self) -> None:
        """Stand every robot at the origin, with a new controller."""
        with self.lock:
            for robot in self.robots:
                robot.restart()

    def steer(self, twist: ArrayLike, head: ArrayLike = 0.0, body: ArrayLike | None = None) -> None:
        """Resend it, or the deadman zeroes the twist. So does a `body` pose: height, roll and pitch."""
        with self.lock:
            for robot in self.robots:
                robot.steer(twist, head, body)

    def do(self, move: str) -> None:
        """Request one of `moves`. A kick also gets the ball in front of its foot."""
        with self.lock:
            for robot in self.robots:
                robot.do(move)

    def push(self, speed: float, angle: float) -> None:
        """Add `speed` in m/s, at `angle` in rad to the left of each robot's heading."""
        with self.lock:
            for robot in self.robots:
                robot.push(speed, angle)

    def place_ball(self, forward: float = 0.2, left: float = 0.0) -> None:
        """Put each robot's ball at rest at this offset from its trunk, in m."""
        with self.lock:
            for robot in self.robots:
                robot.place_ball(forward, left)

    def tick(self) -> Status:
        """Advance every robot by one control period, and return the first one's status."""
        with self.lock:
            for robot in self.robots:
                robot.tick()
            return self.status

    def follow(self) -> bool:
        """Restart if a policy's file has been replaced by a good one, and return whether it has."""
        with self.lock:
            changes = [robot.policy_set.reload_if_changed() for robot in self.robots]
            if any(changes):
                self.restart()
            return any(changes)
