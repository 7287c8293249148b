"""The terrain parameters that a task or a trial passes to the simulation."""

from waddler.sim.ground import Terrain

__all__ = ["Terrain"]
