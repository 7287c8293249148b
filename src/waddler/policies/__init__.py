"""The shipped policies, one directory each, and the lookup behind every POLICY argument."""

from pathlib import Path

from waddler.errors import UsageError

POLICY_FILE = "policy.onnx"
MANIFEST_FILE = "manifest.json"
CONFIG_FILE = "config.toml"
CHECKPOINT_FILE = "checkpoint.pt"


def shipped() -> dict[str, Path]:
    """The ONNX file of each shipped policy, by name."""
    return {file.parent.name: file for file in sorted(Path(__file__).parent.glob(f"*/{POLICY_FILE}"))}


def find_policy(policy: str | Path) -> Path:
    """The ONNX file meant by a path, a run directory or the name of a shipped policy. Paths win."""
    path, names = Path(policy), shipped()
    if (path / POLICY_FILE).is_file():
        return path / POLICY_FILE
    if path.exists() and not path.is_dir():
        return path
    if str(policy) in names:
        return names[str(policy)]
    problem = f"is a directory with no {POLICY_FILE}" if path.is_dir() else "does not exist"
    raise UsageError(
        f"{policy} {problem}. Give an ONNX file, a run directory or a shipped policy: {', '.join(names)}"
    )
