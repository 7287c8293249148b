"""Typed settings for a training run. Every field is also a TOML key and a dotted flag."""

from waddler.configs.learner import NetworkConfig, PpoConfig
from waddler.configs.robot import NOMINAL, VARIED, DomainRandomizationConfig, RobotConfig
from waddler.configs.run import Config
from waddler.configs.walk import CommandLimits, WalkConfig

__all__ = [
    "NOMINAL",
    "VARIED",
    "CommandLimits",
    "Config",
    "DomainRandomizationConfig",
    "NetworkConfig",
    "PpoConfig",
    "RobotConfig",
    "WalkConfig",
]
