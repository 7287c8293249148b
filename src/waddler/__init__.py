"""Train Microduck policies, export them to ONNX and prove them before they reach the robot."""

__version__ = "0.1.0"
