"""The checkpoint format: tensors and plain values only, so that loading a checkpoint never runs code."""

import copy
import io
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from waddler.configs import Config
from waddler.configs.document import from_toml, to_toml
from waddler.errors import UsageError
from waddler.files import write_atomically
from waddler.networks.actor import Actor
from waddler.networks.checkpoint_migration import migrate_checkpoint
from waddler.networks.wrappers import WrapperSpec, WrapperSpecs, get_wrapper_specs

FORMAT = 3
STORED_KEYS = {
    "format",
    "config",
    "steps",
    "wrappers",
    "policy",
    "training_state",
    "observations",
    "resume_state",
    "input_hashes",
}
CHECKPOINT_NAMES = ("best", "latest")


def checkpoint_path(run_directory: Path, name: str) -> Path:
    return run_directory / "checkpoints" / f"{name}.pt"


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    steps: int
    """Environment steps from the start of the run."""
    policy: dict[str, torch.Tensor]
    """The state dict of the actor that is exported."""
    training_state: dict[str, Any]
    """The state dicts of the training actor, the critic, the state estimator and the optimizers."""
    observations: torch.Tensor
    """Observations from training, on which an export is compared with the actor."""
    resume_state: dict[str, Any] = field(default_factory=dict)
    """The state of the environments, the random generators and the checkpoint evaluator."""
    wrappers: WrapperSpecs = field(default_factory=dict)
    """The name, version and parameters of each wrapper. If empty, they are derived from `config`."""
    input_hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that the run read, by its config key."""

    def __post_init__(self) -> None:
        if not self.wrappers:
            object.__setattr__(self, "wrappers", get_wrapper_specs(self.config))

    def make_compact(self) -> "Checkpoint":
        """A deep copy with only what export and warm start need."""
        names = ("critic", "state_estimator")
        training_state = {name: state for name, state in self.training_state.items() if name in names}
        return copy.deepcopy(replace(self, training_state=training_state, resume_state={}))

    def build_actor(self) -> Actor:
        with torch.random.fork_rng(devices=[]):  # weight initialization must not advance a run's generator
            actor = Actor(self.config, self.wrappers)
        actor.load_state_dict(self.policy)
        return actor.requires_grad_(False).eval()

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "config": to_toml(self.config),
            "steps": self.steps,
            "wrappers": {role: spec.to_dict() for role, spec in self.wrappers.items()},
            "policy": self.policy,
            "training_state": self.training_state,
            "observations": self.observations,
            "resume_state": self.resume_state,
            "input_hashes": self.input_hashes,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Checkpoint":
        if (version := stored["format"]) not in range(1, FORMAT + 1):
            raise UsageError(
                f"it has format {version}, and this Waddler reads up to {FORMAT}. Upgrade Waddler."
            )
        if version < FORMAT:
            stored = migrate_checkpoint(stored)
        if stored.keys() != STORED_KEYS:
            raise KeyError(f"missing or unexpected keys: {sorted(stored.keys() ^ STORED_KEYS)}")
        return cls(
            config=from_toml(stored["config"]),
            steps=stored["steps"],
            policy=stored["policy"],
            training_state=stored["training_state"],
            observations=stored["observations"],
            resume_state=stored["resume_state"],
            wrappers={role: WrapperSpec.from_dict(spec) for role, spec in stored["wrappers"].items()},
            input_hashes=stored["input_hashes"],
        )

    def save(self, path: Path, backup: Path | None = None) -> None:
        content = io.BytesIO()
        torch.save(self.to_dict(), content)
        write_atomically(path, content.getvalue(), backup)


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise UsageError(f"there is no checkpoint at {path}. Give a directory that `waddler train` wrote.")
    try:
        content = io.BytesIO(path.read_bytes())  # torch cannot open a path that is not UTF-8
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check its permissions.") from error
    try:
        with zipfile.ZipFile(content) as archive:
            if archive.testzip():  # torch ignores a wrong checksum
                raise zipfile.BadZipFile
        content.seek(0)
        checkpoint = Checkpoint.from_dict(torch.load(content, weights_only=True))
        checkpoint.build_actor()
    except UsageError as error:
        raise UsageError(f"cannot load {path}: {error}") from error
    except Exception as error:  # A damaged file can fail anywhere in the zip and pickle readers.
        raise UsageError(
            f"{path} is damaged, or is not a Waddler checkpoint. Try another checkpoint of the run."
        ) from error
    return checkpoint
