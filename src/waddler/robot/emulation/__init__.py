"""Emulated parts of the robot, for use without hardware."""
