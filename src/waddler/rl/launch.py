"""Process group initialization under torchrun."""

import atexit
import functools
import os
import sys
import time
import uuid

import torch.distributed as dist

from waddler.errors import WaddlerError
from waddler.rl.distributed import SINGLE_PROCESS, DistributedContext


def are_restarts_enabled() -> bool:
    return int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) > 0


@functools.cache
def init_distributed() -> DistributedContext:
    """The context that torchrun's environment variables describe, or `SINGLE_PROCESS` without them."""
    if not (run_id := os.environ.get("TORCHELASTIC_RUN_ID")):
        return SINGLE_PROCESS
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    rank, world_size, local_rank, local_world_size = (int(os.environ[name]) for name in names)
    if world_size == local_world_size and (loopback := {"linux": "lo", "darwin": "lo0"}.get(sys.platform)):
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", loopback)
    if world_size > 1 and not dist.is_initialized():
        try:
            store = next(dist.rendezvous("env://"))[0]
            store = dist.PrefixStore(_agree_on_store_prefix(store, rank, world_size), store)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)
        except RuntimeError as error:
            raise WaddlerError(
                f"cannot reach the other workers: {str(error).splitlines()[0]} "
                "Name the network interface that they share in GLOO_SOCKET_IFNAME."
            ) from error
        atexit.register(dist.destroy_process_group)
    # Without --rdzv-id the run id is "none", so only torchrun's process id distinguishes launches.
    launch_id = f"none-{os.getppid()}" if run_id == "none" else run_id
    return DistributedContext(rank, world_size, local_rank, local_world_size, launch_id)


def _agree_on_store_prefix(store: dist.Store, rank: int, world_size: int) -> str:
    """A new key prefix, the same on all ranks.

    torchrun's store survives a restart with the addresses of the dead workers in it, and its restart count
    differs between machines. So rank 0 answers each rank's random token with its own.
    """
    token = uuid.uuid4().hex
    if rank:
        store.set(f"waddler/request/{rank}", token)
        prefix = store.get(f"waddler/response/{token}").decode()
        store.add(f"waddler/acknowledged/{prefix}", 1)
        return prefix
    while store.add(f"waddler/acknowledged/{token}", 0) < world_size - 1:
        for other_rank in range(1, world_size):
            store.set(f"waddler/response/{store.get(f'waddler/request/{other_rank}').decode()}", token)
        time.sleep(0.02)
    return token
