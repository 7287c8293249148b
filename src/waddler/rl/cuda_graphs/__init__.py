"""Rollout collection and the PPO update as CUDA graphs, for training on MuJoCo Warp."""

from waddler.rl.cuda_graphs.collector import GraphCollector
from waddler.rl.cuda_graphs.ppo import GraphPPO

__all__ = ["GraphCollector", "GraphPPO"]
