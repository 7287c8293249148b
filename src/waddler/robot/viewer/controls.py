"""The control window and the keyboard: commands, pushes and skills."""

import math
from typing import NamedTuple

import numpy as np
from mujoco.studio.dear_imgui import dear_imgui as imgui

from waddler.board.intents import BODY_POSE
from waddler.board.observation import LOOK, TWIST
from waddler.board.robotd import SIT_TOGGLE
from waddler.robot.viewer.playground import Playground
from waddler.robot.viewer.policy_set import LoadedPolicy
from waddler.robot.viewer.widgets import disable_if, draw_buttons, draw_text, is_key_down, was_key_pressed


class Axis(NamedTuple):
    label: str
    unit: str
    limit: float
    keys: str = ""
    """The key for a positive value, then that for a negative one."""
    key_value: float = 0.0
    """The magnitude that a held key commands."""


WALK_AXES = (
    Axis("Forward", "m/s", 0.4, "WS", 0.3),
    Axis("Left", "m/s", 0.3, "QE", 0.15),
    Axis("Turn", "rad/s", 1.5, "AD", 1.0),
)
SKATE_AXES = (Axis("Throttle", "", 0.6, "WS", 0.6), WALK_AXES[1], Axis("Turn", "rad/s", 0.6, "AD", 0.6))
HEAD_AXES = (
    Axis("Neck", "rad", 0.6),
    Axis("Nod", "rad", 0.6, "KI", 0.3),
    Axis("Look", "rad", 1.2, "JL", 0.8),
    Axis("Tilt", "rad", 0.4),
)
BODY_AXES = (Axis("Height", "m", 0.03), Axis("Roll", "rad", 0.26), Axis("Pitch", "rad", 0.26))
ARROW_KEYS = {"W": "UpArrow", "S": "DownArrow", "A": "LeftArrow", "D": "RightArrow"}
PUSH_ANGLES = {"Left": math.pi / 2, "Back": math.pi, "Right": -math.pi / 2, "Ahead": 0.0}
MAX_PUSH_SPEED = 1.5
LABEL_WIDTH = 100


class SliderGroup:
    """A slider keeps its value. A key overrides it while held. An ignored axis is disabled, and zero."""

    def __init__(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes
        self.values = np.zeros(len(axes))
        self.enabled = np.ones(len(axes), bool)

    def get_command(self) -> np.ndarray:
        held = np.array([_read_axis_keys(axis) for axis in self.axes])
        return np.where(held, held, self.values) * self.enabled

    def draw(self) -> None:
        for index, (axis, value) in enumerate(zip(self.axes, self.get_command(), strict=True)):
            enabled = bool(self.enabled[index])
            label = f"{axis.label}  {' '.join(axis.keys)}" if enabled else axis.label
            text = f"%+.2f {axis.unit}" if enabled else "no effect"
            with disable_if(not enabled):
                moved, value = imgui.SliderFloat(label, value, -axis.limit, axis.limit, text)
            if moved and math.isfinite(value):  # Ctrl-click lets any number be typed.
                self.values[index] = np.clip(value, -axis.limit, axis.limit)


class Controls:
    def __init__(self, playground: Playground) -> None:
        self._playground = playground
        self.twist = SliderGroup(SKATE_AXES if playground.skates else WALK_AXES)
        self._head = SliderGroup(HEAD_AXES)
        self._body = SliderGroup(BODY_AXES)
        self._is_posing = False
        self._push_speed = 0.3
        self._push_count = 0

    def draw(self) -> None:
        effective = np.any([robot.effective_commands for robot in self._playground.robots], axis=0)
        for sliders, inputs in ((self.twist, TWIST), (self._head, LOOK), (self._body, BODY_POSE)):
            sliders.enabled = effective[inputs]
        imgui.PushItemWidth(-LABEL_WIDTH)
        self.twist.draw()
        clicked = draw_buttons(["Stop (Space)", "Restart (R)"])
        if clicked is not None:
            (self._reset_sliders, self._playground.restart)[clicked]()
        self._draw_skills()
        self._draw_pushes()
        imgui.SeparatorText("Head")
        self._head.draw()
        self._draw_body()
        imgui.PopItemWidth()

    def send_commands(self) -> None:
        """Act on the keyboard, then send the sliders' values."""
        playground = self._playground
        if was_key_pressed("Space"):
            self._reset_sliders()
        if was_key_pressed("R"):
            playground.restart()
        if was_key_pressed("B"):
            playground.place_ball()
        if was_key_pressed("P"):
            playground.push(self._push_speed, list(PUSH_ANGLES.values())[self._push_count % len(PUSH_ANGLES)])
            self._push_count += 1
        for number, move in enumerate(playground.moves[:9], 1):
            if was_key_pressed(f"N{number}"):
                playground.do(move)
        body = self._body.get_command() if self._is_posing else None
        playground.steer(self.twist.get_command(), self._head.get_command(), body)

    def _reset_sliders(self) -> None:
        for sliders in (self.twist, self._head, self._body):
            sliders.values[:] = 0
        self._is_posing = False

    def _draw_skills(self) -> None:
        imgui.SeparatorText("Skills")
        moves = self._playground.robots[0].moves
        labels = [
            get_move_label(move, policy) + (f" ({number})" if number <= 9 else "")
            for number, (move, policy) in enumerate(moves.items(), 1)
        ]
        if not moves:
            draw_text("None is loaded. Add one with --with.")
        clicked = draw_buttons(labels if self._playground.skates else [*labels, "Place ball (B)"])
        if clicked == len(moves):
            self._playground.place_ball()
        elif clicked is not None:
            self._playground.do(list(moves)[clicked])

    def _draw_pushes(self) -> None:
        imgui.SeparatorText("Push (P)")
        _, speed = imgui.SliderFloat("Strength", self._push_speed, 0.1, MAX_PUSH_SPEED, "%.1f m/s")
        if math.isfinite(speed):
            self._push_speed = float(np.clip(speed, 0, 2 * MAX_PUSH_SPEED))
        clicked = draw_buttons(list(PUSH_ANGLES))
        if clicked is not None:
            self._playground.push(self._push_speed, list(PUSH_ANGLES.values())[clicked])

    def _draw_body(self) -> None:
        imgui.SeparatorText("Body")
        if not self._body.enabled.any():
            self._is_posing = False
            with disable_if(True):
                draw_text("The loaded policies ignore the body pose.")
            return
        _, self._is_posing = imgui.Checkbox("Pose it, standing still", self._is_posing)
        if self._is_posing:
            self._body.draw()


def get_move_label(move: str, policy: LoadedPolicy) -> str:
    """Name a move by what it does. The `ground_pick` slot holds any periodic move, such as the spin."""
    if move == SIT_TOGGLE:
        return "sit or rise"
    return (policy.short_name if move == "ground_pick" else move)[:24]


def _read_axis_keys(axis: Axis) -> float:
    if not axis.keys:
        return 0.0
    positive, negative = (is_key_down(key) or is_key_down(ARROW_KEYS.get(key, key)) for key in axis.keys)
    return axis.key_value * (positive - negative)
