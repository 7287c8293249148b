"""The choice of a physics back end and a torch device."""

import contextlib
import importlib.util
import re
from dataclasses import dataclass

import torch

from waddler.errors import UsageError, make_unknown_name_error
from waddler.sim.backends.base import PhysicsBackend
from waddler.sim.backends.cpu import CpuPhysics
from waddler.sim.model_indices import RobotModel

NAMES = ("auto", "cpu", "cuda", "cuda:N", "warp-cpu")
_NO_WARP = "MuJoCo Warp is not installed (pip install '.[gpu]' in Waddler's source directory)"


@dataclass(frozen=True)
class Device:
    tensors: torch.device
    warp: bool = False
    reason: str = ""
    """What `auto` chose, and why."""

    @property
    def is_gpu(self) -> bool:
        return self.tensors.type == "cuda"

    @property
    def kind(self) -> str:
        return "cuda" if self.is_gpu else "warp-cpu" if self.warp else "cpu"

    def as_default(self) -> contextlib.AbstractContextManager:
        """Makes this torch's default device. On the CPU it does nothing, to avoid the overhead."""
        return contextlib.nullcontext() if self.tensors.type == "cpu" else self.tensors

    def generator(self, seed: int) -> torch.Generator:
        """On a GPU it is torch's default generator, which advances on each replay of a CUDA graph."""
        if not self.is_gpu:
            return torch.Generator().manual_seed(seed)
        return torch.cuda.default_generators[self.tensors.index].manual_seed(seed)

    def create_physics(self, model: RobotModel, num_envs: int, threads: int) -> PhysicsBackend:
        if not self.warp:
            return CpuPhysics(model, num_envs, threads)
        from waddler.sim.backends.warp import WarpPhysics

        return WarpPhysics(model, num_envs, self.tensors)


CPU = Device(torch.device("cpu"))


def choose_device(name: str, local_rank: int = 0, local_size: int = 1) -> Device:
    """Each of a machine's `local_size` workers takes a GPU of its own. It becomes torch's current one."""
    if name == "cpu":
        return CPU
    if name == "warp-cpu":
        if not _has_warp():
            raise UsageError(f"cannot train on {name}: {_NO_WARP}.")
        return Device(CPU.tensors, warp=True)
    if not (match := re.fullmatch(r"auto|cuda(?::([0-9]+))?", name)):
        raise make_unknown_name_error("device", name, NAMES)
    first_index = int(match[1] or 0)
    if problem := _find_gpu_problem(first_index + local_size):
        if name == "auto":
            return Device(CPU.tensors, reason=f"Using the CPU, since {problem}.")
        raise UsageError(f"cannot train on {name}: {problem}. Correct that, or use --device cpu.")
    gpu = torch.device("cuda", first_index + local_rank)
    torch.cuda.set_device(gpu)
    torch.cuda.init()
    reason = f"Using {torch.cuda.get_device_name(gpu)} ({gpu}), since torch and MuJoCo Warp both see it."
    return Device(gpu, warp=True, reason=reason if name == "auto" else "")


def _has_warp() -> bool:
    return importlib.util.find_spec("mujoco_warp") is not None


def _find_gpu_problem(gpu_count: int) -> str:
    """The reason why `gpu_count` GPUs cannot be used, or an empty string."""
    if not torch.cuda.is_available():
        return "torch sees no NVIDIA GPU" if torch.version.cuda else "this build of torch has no CUDA"
    if (visible_count := torch.cuda.device_count()) < gpu_count:
        return f"that requires {gpu_count} GPUs and torch sees {visible_count}"
    if not _has_warp():
        return _NO_WARP
    from waddler.sim.backends.warp import count_gpus

    return "" if count_gpus() >= gpu_count else "Warp cannot use the NVIDIA driver, which may be too old"
