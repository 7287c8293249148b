"""One simulated robot behind the board's loop, with the history that the viewer plots."""

import cmath
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from waddler.board.observation import TWIST
from waddler.board.settings import CONTROL_HZ, TICK
from waddler.board.signals import NO_SLOT
from waddler.deploy_check import Loop
from waddler.errors import escape_control_characters
from waddler.robot.duck import SimDuck
from waddler.robot.links.local import TickClock
from waddler.robot.viewer.command_probe import find_effective_commands
from waddler.robot.viewer.policy_set import LoadedPolicy, PolicySet
from waddler.sim.model import BALL_RADIUS
from waddler.sim.model_indices import BASE_QUAT
from waddler.sim.rotations import compute_yaw
from waddler.sim.state import StateReader

HISTORY_SECONDS = 8
AVERAGING_TICKS = 35
"""A stride rocks the trunk by more than the command, so the achieved twist is a mean over a few strides."""
FALL_TICKS = 15
"""A robot has fallen once it is tilted for this long while no skill runs."""
KICK_BALL_POSITIONS = {"kick_left": (0.09, 0.042), "kick_right": (0.09, -0.042)}
"""Where each kick expects the ball: ahead of the trunk and to its left, in m."""
_BALL_QVEL = slice(-6, None)


class Status(NamedTuple):
    mode: str
    """The controller's label, such as `walk`, `limp_fall` or a skill's name."""
    upright: bool
    pose: np.ndarray
    """The trunk's position and quaternion, then the 14 joint angles."""
    commanded: np.ndarray
    """The twist after the board's smoothing and deadman."""
    achieved: np.ndarray
    slot: str | None
    """The slot whose network ran on this tick, if any did."""
    fallen: bool
    """It is down, and not because a skill such as the roll is under way."""
    ball: np.ndarray | None
    """The ball's position. There is none on skates."""


class SimulatedRobot:
    """Not thread-safe: `Playground` holds the lock."""

    def __init__(self, policy_set: PolicySet) -> None:
        self.policy_set = policy_set
        self.history: deque[Status] = deque(maxlen=HISTORY_SECONDS * CONTROL_HZ)
        self._clock = TickClock()
        self.restart()

    @property
    def status(self) -> Status:
        return self.history[-1]

    @property
    def active_policy(self) -> LoadedPolicy | None:
        """The file that produced the latest action."""
        return self.policy_set.policies.get(self.status.slot or "")

    @property
    def moves(self) -> dict[str, LoadedPolicy]:
        """The policy behind each name that `do` accepts."""
        scheduler = self._loop.controller.scheduler
        slots = self._loop.bank.slots
        policies = self.policy_set.policies
        return {move: policies[slots[scheduler.slots[mode]]] for move, mode in scheduler.available.items()}

    def restart(self) -> None:
        """Start again at the origin, standing, with a new controller."""
        bank = self.policy_set.bank
        skates = bank.config.policy.on_skates
        self._has_ball = not skates
        robot = self.policy_set.deployment.bench.robot
        self._body = SimDuck(robot, powered=True, skates=skates, ball=self._has_ball)
        bank.reset()
        self._loop = Loop(bank, self._body, self._clock, driving=True)
        self._state_reader = StateReader(self._body.simulation.model, self._body.simulation.physics)
        self._twists: deque[np.ndarray] = deque(maxlen=AVERAGING_TICKS)
        self._tilted_ticks = 0
        self.effective_commands = find_effective_commands(bank)
        self.fall_count = 0
        self.inference_error = ""
        self.tick()

    def steer(self, twist: ArrayLike, head: ArrayLike, body: ArrayLike | None) -> None:
        intents = self._loop.controller.intents
        intents.move(np.asarray(twist))
        intents.head(np.asarray(head))
        intents.pose(np.asarray(0.0 if body is None else body), body is not None)

    def do(self, move: str) -> None:
        self._loop.controller.do(move)
        if move in KICK_BALL_POSITIONS and self.status.mode in ("walk", "stand"):
            self.place_ball(*KICK_BALL_POSITIONS[move])

    def push(self, speed: float, angle: float) -> None:
        velocity = cmath.rect(speed, angle + self._get_heading())
        self._body.simulation.push(torch.tensor([[velocity.real, velocity.imag]]))

    def place_ball(self, forward: float, left: float) -> None:
        if not self._has_ball:
            return
        position = complex(*self.status.pose[:2]) + complex(forward, left) * cmath.rect(
            1, self._get_heading()
        )
        simulation = self._body.simulation
        simulation.ball_position.numpy()[0] = position.real, position.imag, BALL_RADIUS
        simulation.physics.qvel.numpy()[0, _BALL_QVEL] = 0.0

    def tick(self) -> Status:
        frame = self._loop.tick()
        self._clock.sleep(TICK)
        if frame.failed:
            self.inference_error = escape_control_characters(self._loop.bank.error)
        simulation = self._body.simulation
        self._twists.append(self._state_reader.advance().twist[0].numpy())
        slot_index = self._loop.bank.active[0] if self._loop.controller.driving[0] else NO_SLOT
        slot = None if slot_index == NO_SLOT else self._loop.bank.slots[slot_index]
        upright = bool(self._body.upright)
        is_tilted = not upright and slot in (None, "walk", "stand", "sitstand")
        self._tilted_ticks = self._tilted_ticks + 1 if is_tilted else 0
        self.fall_count += self._tilted_ticks == FALL_TICKS
        status = Status(
            mode=str(frame.output.labels[0]),
            upright=upright,
            pose=simulation.get_pose()[0].numpy(),
            commanded=self._loop.controller.tick.command[0, TWIST].copy(),
            achieved=np.sum(self._twists, axis=0) / AVERAGING_TICKS,
            slot=slot,
            fallen=self._tilted_ticks >= FALL_TICKS,
            ball=simulation.ball_position.numpy()[0].copy() if self._has_ball else None,
        )
        self.history.append(status)
        return status

    def _get_heading(self) -> float:
        return float(compute_yaw(self.status.pose[BASE_QUAT]))
