"""Command sources for a drive: a constant twist, the keyboard or a gamepad."""

import contextlib
import os
import re
import select
import termios
import tty
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from waddler.board.robotd import Twist
from waddler.deploy_check.timing import REAL_CLOCK, Clock
from waddler.errors import UsageError, WaddlerError

ZERO_TWIST: Twist = (0.0, 0.0, 0.0)
WALK_FULL_SCALE: Twist = (0.3, 0.15, 1.0)
"""The twist at full deflection, in m/s, m/s and rad/s. It is within the shipped walk's training range."""
ROLLER_FULL_SCALE: Twist = (0.6, 0.0, 0.6)
"""In roller mode the first value is a throttle."""
MAX_TWIST: Twist = (1.0, 1.0, 3.0)
MAX_HEAD_ANGLE = 0.6

# Each key's (index, sign), in the twist and in the head command.
_TWIST_KEYS = {"w": (0, 1), "s": (0, -1), "q": (1, 1), "e": (1, -1), "a": (2, 1), "d": (2, -1)}
_HEAD_KEYS = {"i": (1, -1), "k": (1, 1), "j": (2, 1), "l": (2, -1)}
_ARROW_KEYS = {"A": "w", "B": "s", "C": "d", "D": "a"}


class Command(NamedTuple):
    twist: Twist = ZERO_TWIST
    head: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    mouth: float = 0.0
    skill: int | None = None
    """An index into `Drive.skills`."""


class CommandSource(Protocol):
    def poll(self, seconds: float) -> Command | None:
        """The command at `seconds` into the drive, on the robot's clock. None ends the drive."""


class Steady:
    """A constant twist for a fixed duration."""

    def __init__(self, twist: Sequence[float], seconds: float) -> None:
        if not all(abs(value) <= limit for value, limit in zip(twist, MAX_TWIST, strict=True)):
            raise UsageError(
                "--twist takes VX and VY within ±{0:g} m/s and VYAW within ±{2:g} rad/s".format(*MAX_TWIST)
            )
        if not 0 < seconds <= 3600:
            raise UsageError(f"--seconds is {seconds:g}, expected above 0 and up to 3600")
        self.command = Command((twist[0], twist[1], twist[2]))
        self.seconds = seconds

    def poll(self, seconds: float) -> Command | None:
        return self.command if seconds < self.seconds - 1e-6 else None


class Keyboard:
    """A terminal reports no key release, so a key is active only while it auto-repeats."""

    HELP = "hold w/s: walk  a/d: turn  q/e: sidestep  |  space: stop  ijkl: head  m: mouth  x: quit"
    INITIAL_REPEAT_TIMEOUT_S = 0.6
    REPEAT_TIMEOUT_S = 0.2

    def __init__(self, terminal: int, full_scale: Twist = WALK_FULL_SCALE, clock: Clock = REAL_CLOCK) -> None:
        self.terminal = terminal
        self.full_scale = full_scale
        self.clock = clock
        self._active_key = ""
        self._key_deadline = 0.0
        self._head = [0.0] * 4
        self._mouth = 0.0
        self._last_poll_time: float | None = None

    @contextlib.contextmanager
    def capture_terminal(self) -> Iterator["Keyboard"]:
        if not os.isatty(self.terminal):
            raise UsageError(
                "standard input is not a terminal. Use one, --gamepad, or --twist with --seconds."
            )
        attributes = termios.tcgetattr(self.terminal)
        tty.setcbreak(self.terminal)
        try:
            yield self
        finally:
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self.terminal, termios.TCSAFLUSH, attributes)

    def poll(self, seconds: float) -> Command | None:
        now = self.clock.perf_counter()
        keys = self._read_keys()
        # Keys that were buffered during homing or a stalled link no longer reflect the user's intent.
        stale = self._last_poll_time is None or now - self._last_poll_time > self.INITIAL_REPEAT_TIMEOUT_S
        self._last_poll_time = now
        if now >= self._key_deadline:
            self._active_key = ""
        skill = None
        for key in keys:
            if key in "x\x04":
                return None
            if stale:
                continue
            if key in _TWIST_KEYS:
                repeated = key == self._active_key
                self._key_deadline = now + (
                    self.REPEAT_TIMEOUT_S if repeated else self.INITIAL_REPEAT_TIMEOUT_S
                )
                self._active_key = key
            elif key in _HEAD_KEYS:
                joint, sign = _HEAD_KEYS[key]
                self._head[joint] = max(-MAX_HEAD_ANGLE, min(MAX_HEAD_ANGLE, self._head[joint] + 0.1 * sign))
            elif key == "m":
                self._mouth = 1.0 - self._mouth
            else:
                self._active_key = ""
                skill = int(key) - 1 if key in "123456789" else skill
        axis, sign = _TWIST_KEYS.get(self._active_key, (0, 0))
        vx, vy, vyaw = (sign * limit if index == axis else 0.0 for index, limit in enumerate(self.full_scale))
        return Command((vx, vy, vyaw), tuple(self._head), self._mouth, skill)

    def _read_keys(self) -> str:
        if not select.select([self.terminal], [], [], 0)[0]:
            return ""
        try:
            text = os.read(self.terminal, 4096).decode("ascii", "replace")
        except OSError:
            text = ""
        if not text:
            raise WaddlerError("the terminal was closed")
        # An escape sequence other than an arrow acts as a space, so its characters are not read as keys.
        return re.sub(r"\x1b[\[O]?[0-9;]*(.?)", lambda match: _ARROW_KEYS.get(match[1], " "), text).lower()


class Gamepad:
    """The first gamepad for which SDL has a mapping."""

    HELP = "left stick: walk  right stick: turn  right trigger: mouth  A, B, X, Y: 1 to 4  start: quit"
    DEAD_ZONE = 0.15

    def __init__(self, full_scale: Twist = WALK_FULL_SCALE) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        # Without a focused window SDL would stop reporting, and the last command would stay in effect.
        os.environ["SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS"] = os.environ["SDL_NO_SIGNAL_HANDLERS"] = "1"
        try:
            import pygame
            from pygame._sdl2 import controller
        except ImportError as error:
            raise UsageError("a gamepad needs pygame: pip install '.[gamepad]'") from error
        pygame.display.init()
        controller.init()
        indices = [index for index in range(controller.get_count()) if controller.is_controller(index)]
        if not indices:
            raise UsageError("no gamepad was found. Plug one in, or pair it with this computer.")
        self.full_scale = full_scale
        self._sdl = pygame
        self._controller = controller.Controller(indices[0])
        self._pressed_buttons = set(range(4))
        self._was_centered = False

    def poll(self, seconds: float) -> Command | None:
        sdl = self._sdl
        sdl.event.get()
        if not self._controller.attached():
            raise WaddlerError("the gamepad was unplugged")
        if self._controller.get_button(sdl.CONTROLLER_BUTTON_START):
            return None
        axes = sdl.CONTROLLER_AXIS_LEFTY, sdl.CONTROLLER_AXIS_LEFTX, sdl.CONTROLLER_AXIS_RIGHTX
        deflections = [-self._read_axis(axis) for axis in axes]
        self._was_centered |= not any(deflections)  # A stick that is deflected at startup is ignored.
        vx, vy, vyaw = (value * limit for value, limit in zip(deflections, self.full_scale, strict=True))
        pressed = {
            index for index in range(4) if self._controller.get_button(sdl.CONTROLLER_BUTTON_A + index)
        }
        skill = min(pressed - self._pressed_buttons, default=None)
        self._pressed_buttons = pressed
        mouth = max(0.0, self._read_axis(sdl.CONTROLLER_AXIS_TRIGGERRIGHT))
        return Command((vx, vy, vyaw) if self._was_centered else ZERO_TWIST, mouth=mouth, skill=skill)

    def _read_axis(self, axis: int) -> float:
        value = self._controller.get_axis(axis) / 32768
        return (value - max(-self.DEAD_ZONE, min(self.DEAD_ZONE, value))) / (1 - self.DEAD_ZONE)
