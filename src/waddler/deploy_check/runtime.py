"""ONNX Runtime: version checks for the Python module and for robotd's library, and the board's session."""

import ctypes
import importlib
import os
import re
from pathlib import Path
from typing import Any

from waddler.errors import UsageError

MIN_RUNTIME_VERSION = "1.23"
MAX_IR_VERSION = 11
MAX_OPSETS = {"ai.onnx": 23, "ai.onnx.ml": 5}
"""With `MAX_IR_VERSION`, the newest that the oldest supported runtime loads."""
BOARD_CONFIG = Path("/etc/robot/robotd.toml")
BOARD_LIBRARY = "libonnxruntime.so.1"
"""The `ORT_DYLIB_PATH` of robotd's systemd unit."""


def import_onnxruntime() -> Any:
    """The `onnxruntime` module, or an error that says how to get a usable one."""
    remedy = f"Run: pip install --upgrade 'onnxruntime>={MIN_RUNTIME_VERSION}'"
    try:
        module = importlib.import_module("onnxruntime")
    except (ImportError, OSError) as error:
        raise UsageError(
            f"ONNX Runtime not loadable (onnxruntime): {error}. "
            f"Found none, need {MIN_RUNTIME_VERSION} or later. {remedy}"
        ) from error
    _require_min_version("onnxruntime", module.__version__, remedy)
    return module


def create_session(source: str | bytes) -> Any:
    """A session with the board's settings, from a path or from a model's bytes."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Errors are raised as exceptions; the log would only repeat them.
    return runtime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=False)


def is_on_board() -> bool:
    return BOARD_CONFIG.exists()


def probe_library() -> dict[str, str] | None:
    """Name and version of robotd's library, which is not Python's.

    None on a machine that is not a board, unless `ORT_DYLIB_PATH` names a library.
    """
    name = os.environ.get("ORT_DYLIB_PATH") or (BOARD_LIBRARY if is_on_board() else None)
    if name is None:
        return None
    remedy = "Install a current libonnxruntime.so.1, or point ORT_DYLIB_PATH at one."
    try:
        get_api_base = ctypes.CDLL(name).OrtGetApiBase
    except (OSError, AttributeError) as error:
        raise UsageError(
            f"ONNX Runtime not loadable ({name}): {error}. "
            f"robotd needs {MIN_RUNTIME_VERSION} or later. {remedy}"
        ) from error
    # OrtApiBase is two function pointers, GetApi and then GetVersionString, in every release.
    get_api_base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_char_p))
    version = get_api_base()[1]().decode()
    _require_min_version(name, version, remedy)
    return {"library": name, "version": version}


def _require_min_version(name: str, version: str, remedy: str) -> None:
    found, minimum = (
        [int(part) for part in re.findall(r"\d+", text)[:2]] for text in (version, MIN_RUNTIME_VERSION)
    )
    if found < minimum:
        raise UsageError(
            f"ONNX Runtime ({name}) is {version}, and {MIN_RUNTIME_VERSION} or later is needed. {remedy}"
        )
