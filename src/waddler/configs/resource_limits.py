"""Limits on the size of the batch and the networks, which are checked before training starts."""

import os
from itertools import pairwise
from pathlib import Path

from waddler.board.joints import JOINTS
from waddler.board.observation import OBSERVATIONS
from waddler.board.reading import MIB
from waddler.configs.learner import NetworkConfig
from waddler.configs.run import Config
from waddler.errors import UsageError

MIN_MINIBATCH_SIZE = 8
MAX_BATCH_SIZE = 2**22
MAX_ACTOR_MIB = 60
"""`check` reads an ONNX file of up to 64 MiB, which also holds the wrapper and any recovery policy."""
FLOAT_BYTES = 4
FEATURE_COUNT = OBSERVATIONS + 10
"""An upper bound on the inputs that any wrapper gives the actor."""
PRIVILEGED_COUNT = 140
"""About the width of the critic's input."""
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_resource_limits(config: Config) -> None:
    """Raise a `UsageError` for a batch or a network that cannot be trained or exported."""
    ppo = config.ppo
    if ppo.num_envs and ppo.num_envs * min(ppo.num_steps_per_env) < MIN_MINIBATCH_SIZE * ppo.num_minibatches:
        raise UsageError(
            f"ppo.num_minibatches is {ppo.num_minibatches}, too many for {ppo.num_envs} environments of "
            f"{min(ppo.num_steps_per_env)} steps: each needs {MIN_MINIBATCH_SIZE} samples. "
            "Lower it, or raise ppo.num_envs or ppo.num_steps_per_env."
        )
    if ppo.num_envs * max(ppo.num_steps_per_env) > MAX_BATCH_SIZE:
        raise UsageError(
            f"ppo.num_envs times ppo.num_steps_per_env is over the limit of {MAX_BATCH_SIZE}. Lower either."
        )
    if (actor_mib := estimate_actor_bytes(config.network) / MIB) > MAX_ACTOR_MIB:
        raise UsageError(
            f"network.actor {list(config.network.actor)} is too large to export: {actor_mib:.0f} MiB of "
            f"weights, and the limit is {MAX_ACTOR_MIB} MiB. Use fewer or narrower layers, or less memory."
        )
    # A GPU has memory of its own, and each worker under torchrun holds only a part of the batch.
    uses_host_memory = not config.device.startswith("cuda") and "WORLD_SIZE" not in os.environ
    if uses_host_memory and (required := estimate_training_bytes(config)) > (available := get_memory_bytes()):
        raise UsageError(
            f"training needs at least {required / 2**30:.1f} GiB of memory, and this machine has "
            f"{available / 2**30:.1f} GiB. Lower network.actor, network.critic or ppo.num_envs, raise "
            "ppo.num_minibatches, or give --device cuda."
        )


def estimate_actor_bytes(network: NetworkConfig) -> int:
    """The size of the exported weights."""
    lstm_weights = 4 * network.lstm * (FEATURE_COUNT + network.lstm) if network.memory == "lstm" else 0
    return FLOAT_BYTES * (_count_weights(_get_actor_widths(network)) + lstm_weights)


def estimate_training_bytes(config: Config) -> int:
    """A lower bound on the memory of the networks, the optimizers, the rollout and one minibatch."""
    network, ppo = config.network, config.ppo
    actor_widths, critic_widths = _get_actor_widths(network), (PRIVILEGED_COUNT, *network.critic, 1)
    # Weights, gradients and two moments, and a copy of each in the checkpoint that is being written.
    float_count = 8 * (_count_weights(actor_widths) + _count_weights(critic_widths))
    if ppo.optimizer == "soap":  # a covariance and a basis on each side of a layer, and their copies
        layers = (*pairwise(actor_widths), *pairwise(critic_widths))
        float_count += 4 * sum(rows**2 + columns**2 for rows, columns in layers)
    batch_size = ppo.num_envs * max(ppo.num_steps_per_env)
    activation_count = 2 * ((2 if network.symmetric else 1) * sum(actor_widths) + sum(critic_widths))
    float_count += batch_size * (3 * FEATURE_COUNT + 2 * PRIVILEGED_COUNT)
    float_count += batch_size // ppo.num_minibatches * activation_count
    return FLOAT_BYTES * float_count


def get_memory_bytes() -> float:
    """The machine's memory, or its container's limit. Infinite where the platform does not report it."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(physical_bytes, int(CGROUP_MEMORY_LIMIT.read_text()))
    except (OSError, ValueError):  # no cgroup, or the limit "max"
        return physical_bytes


def _get_actor_widths(network: NetworkConfig) -> tuple[int, ...]:
    memory_width = {"none": 0, "lstm": network.lstm, "history": FEATURE_COUNT * (network.frames - 1)}
    return FEATURE_COUNT + memory_width[network.memory], *network.actor, JOINTS


def _count_weights(widths: tuple[int, ...]) -> int:
    return sum((input_width + 1) * output_width for input_width, output_width in pairwise(widths))
