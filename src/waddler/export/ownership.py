"""Telling the files that Waddler wrote from the user's, which an export never overwrites."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from waddler.board.manifest import MAX_POLICY_MIB, Manifest, read_manifest
from waddler.board.reading import read_bytes
from waddler.errors import UsageError


def is_waddler_policy(path: Path) -> bool:
    try:
        model = onnx.load_model_from_string(read_bytes(path, "an ONNX model", MAX_POLICY_MIB))
    except (UsageError, DecodeError):
        return False
    return any(entry.key == "waddler_version" for entry in model.metadata_props)


def read_waddler_manifest(path: Path) -> Manifest | None:
    """None if the file is absent or unreadable, or if Waddler's export did not write it."""
    try:
        manifest = read_manifest(path)
    except UsageError:
        return None
    return manifest if manifest.get("training.waddler_version") else None


def check_replaceable(path: Path, is_waddler_file: bool) -> None:
    if os.path.lexists(path) and not is_waddler_file:
        raise UsageError(
            f"{path} exists and is not a file that Waddler exported, so nothing was written. "
            "Move it, or choose another destination."
        )
