"""Export: build the ONNX graph, check it against the network, and only then write it."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from waddler.deploy_check import Model, validate
from waddler.errors import UsageError
from waddler.export.fusion import FusedActor
from waddler.export.graph import build_onnx_model
from waddler.export.manifest import build_manifest
from waddler.export.ownership import check_replaceable, is_waddler_policy, read_waddler_manifest
from waddler.export.parity import check_parity
from waddler.files import make_directory, write_atomically
from waddler.networks.checkpoint import CHECKPOINT_NAMES, Checkpoint, checkpoint_path, load_checkpoint
from waddler.policies import MANIFEST_FILE, POLICY_FILE


@dataclass(frozen=True)
class ExportedPolicy:
    """The content of an ONNX file that has passed the parity check."""

    checkpoint: Checkpoint
    graph: bytes
    difference: float
    """The largest difference between its actions and the network's."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.graph).hexdigest()

    def compute_graph_sha256(self) -> str:
        """The hash of the nodes and the weights, without the metadata."""
        return hashlib.sha256(onnx.load_model_from_string(self.graph).graph.SerializeToString()).hexdigest()

    def model(self) -> Model:
        """The file as the board would load it."""
        with tempfile.TemporaryDirectory() as directory:
            self.write_with_manifest(Path(directory), None)
            return validate(Path(directory, POLICY_FILE))

    def write(self, path: Path) -> None:
        """Write the file, and a manifest beside it unless the one there describes another file."""
        check_replaceable(path, is_waddler_policy(path))
        manifest_path = path.with_name(MANIFEST_FILE)
        manifest = read_waddler_manifest(manifest_path)
        described_hash = manifest.get("sha256") if manifest else None
        describes_old_file = (
            path.is_file() and described_hash == hashlib.sha256(path.read_bytes()).hexdigest()
        )
        write_atomically(path, self.graph)
        if not os.path.lexists(manifest_path) or (describes_old_file and described_hash != self.sha256):
            self._write_manifest(manifest_path, None)

    def write_with_manifest(self, directory: Path, evaluation: dict[str, Any] | None) -> None:
        """Replace the policy and the manifest of a run directory or a bundle."""
        write_atomically(directory / POLICY_FILE, self.graph)
        self._write_manifest(directory / MANIFEST_FILE, evaluation)

    def _write_manifest(self, path: Path, evaluation: dict[str, Any] | None) -> None:
        checkpoint = self.checkpoint
        write_atomically(path, build_manifest(self.graph, checkpoint.config, checkpoint.steps, evaluation))


def export_checkpoint(checkpoint: Checkpoint) -> ExportedPolicy:
    actor = checkpoint.build_actor()
    state_size = actor.get_initial_state(1)[0].numel()
    graph = build_onnx_model(
        FusedActor(actor), checkpoint.config, checkpoint.steps, state_size, checkpoint.input_hashes
    )
    return ExportedPolicy(checkpoint, graph, check_parity(graph, actor, checkpoint.observations))


def find_checkpoint(run: str | Path, checkpoint: str | Path) -> Checkpoint:
    """A run's `best` or `latest` checkpoint, or the one at a path."""
    is_name = checkpoint in CHECKPOINT_NAMES
    return load_checkpoint(checkpoint_path(Path(run), str(checkpoint)) if is_name else Path(checkpoint))


def export(
    run: str | Path, checkpoint: str | Path = "best", out: str | Path | None = None
) -> tuple[Path, float]:
    """Export a checkpoint of a run. Returns the file, and its largest difference from the network.

    By default `best` is written to the run's `policy.onnx`, and any other to `exports/NAME/` in the run.
    """
    if out is not None and (Path(out).suffix != ".onnx" or Path(out).is_dir()):
        raise UsageError(f"--out is {out}, expected the name of a file that ends in .onnx")
    exported = export_checkpoint(find_checkpoint(run, checkpoint))
    directory = Path(run) if checkpoint == "best" else Path(run) / "exports" / Path(checkpoint).stem
    path = Path(out) if out is not None else directory / POLICY_FILE
    make_directory(path.parent)
    exported.write(path)
    return path, exported.difference
