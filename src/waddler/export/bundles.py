"""A bundle: a policy with its manifest, config and compact checkpoint, like each shipped policy."""

from dataclasses import replace
from pathlib import Path

from waddler.configs import Config
from waddler.configs.document import read_config, to_toml
from waddler.errors import UsageError
from waddler.export.local_paths import redact_local_paths, remove_local_paths
from waddler.export.ownership import check_replaceable, is_waddler_policy, read_waddler_manifest
from waddler.export.policy import export_checkpoint, find_checkpoint
from waddler.files import make_directory, write_atomically
from waddler.networks.checkpoint import checkpoint_path, load_checkpoint
from waddler.policies import CHECKPOINT_FILE, CONFIG_FILE, MANIFEST_FILE, POLICY_FILE


def export_bundle(run: str | Path, out: str | Path, checkpoint: str | Path = "best") -> bool:
    """Write a bundle into the directory `out`, replacing only an earlier bundle.

    Returns whether it includes the run's evaluation, which it does only if that is of the identical file.
    """
    directory = Path(out)
    _check_destination(directory)
    source = find_checkpoint(run, checkpoint)
    exported = export_checkpoint(replace(source.make_compact(), config=remove_local_paths(source.config)))
    manifest = read_waddler_manifest(Path(run, MANIFEST_FILE))
    evaluation = manifest.get("eval") if manifest and manifest.get("sha256") == exported.sha256 else None
    make_directory(directory)
    exported.checkpoint.save(directory / CHECKPOINT_FILE)
    write_atomically(directory / CONFIG_FILE, to_toml(exported.checkpoint.config).encode())
    exported.write_with_manifest(directory, redact_local_paths(evaluation, source.config))
    return evaluation is not None


def _check_destination(directory: Path) -> None:
    if any(checkpoint_path(directory, name).exists() for name in ("best", "latest")):
        raise UsageError(f"{directory} is a run directory, which a bundle would overwrite. Choose another.")
    stored_config = _read_bundled_config(directory / CHECKPOINT_FILE)
    is_bundle = stored_config is not None
    check_replaceable(directory / CHECKPOINT_FILE, is_bundle)
    check_replaceable(directory / CONFIG_FILE, is_bundle and _holds_config(directory, stored_config))
    check_replaceable(directory / POLICY_FILE, is_waddler_policy(directory / POLICY_FILE))
    check_replaceable(directory / MANIFEST_FILE, read_waddler_manifest(directory / MANIFEST_FILE) is not None)


def _read_bundled_config(path: Path) -> Config | None:
    """None unless `path` is a compact checkpoint. One with a resume state was copied there by the user."""
    try:
        checkpoint = load_checkpoint(path)
    except UsageError:
        return None
    return None if checkpoint.resume_state else checkpoint.config


def _holds_config(directory: Path, config: Config | None) -> bool:
    try:
        return read_config(directory / CONFIG_FILE) == config
    except UsageError:
        return False
