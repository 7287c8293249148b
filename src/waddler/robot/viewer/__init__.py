"""Simulated robots to drive in the browser, through MuJoCo Studio's web viewer."""

from waddler.robot.viewer.playground import Playground
from waddler.robot.viewer.server import play

__all__ = ["Playground", "play"]
