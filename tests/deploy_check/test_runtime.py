import ctypes.util
import sys
from pathlib import Path

import onnxruntime
import pytest

from waddler.deploy_check import runtime
from waddler.errors import UsageError


def test_a_missing_runtime_names_the_minimum_version_and_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"not loadable.*need 1\.23.*pip install"):
        runtime.import_onnxruntime()


@pytest.mark.parametrize("version", ["1.22.9", "1.9.0"])
def test_an_old_runtime_names_both_versions(monkeypatch, version):
    monkeypatch.setattr(onnxruntime, "__version__", version)
    with pytest.raises(UsageError, match=f"is {version}, and 1.23 or later is needed"):
        runtime.import_onnxruntime()


def test_robotds_library_is_asked_for_its_version(monkeypatch):
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"), None)
    if library is None:
        pytest.skip("this wheel has no shared library")
    monkeypatch.setenv("ORT_DYLIB_PATH", str(library))
    assert runtime.probe_library() == {"library": str(library), "version": onnxruntime.__version__}
    monkeypatch.setattr(runtime, "MIN_RUNTIME_VERSION", "9.0")
    with pytest.raises(UsageError, match=r"9\.0 or later is needed.*ORT_DYLIB_PATH"):
        runtime.probe_library()


def test_an_absent_or_foreign_library_is_an_ordinary_error(monkeypatch, tmp_path):
    for library in filter(None, (str(tmp_path / "none.so"), ctypes.util.find_library("m"))):
        monkeypatch.setenv("ORT_DYLIB_PATH", library)
        with pytest.raises(UsageError, match="ONNX Runtime not loadable"):
            runtime.probe_library()


def test_the_default_library_is_probed_only_on_a_board(monkeypatch, tmp_path):
    def raise_missing(name):
        raise OSError("no such library")

    monkeypatch.delenv("ORT_DYLIB_PATH", raising=False)
    monkeypatch.setattr(runtime, "BOARD_CONFIG", tmp_path / "robotd.toml")
    monkeypatch.setattr(ctypes, "CDLL", raise_missing)
    assert runtime.probe_library() is None
    runtime.BOARD_CONFIG.touch()
    with pytest.raises(UsageError, match=r"\(libonnxruntime\.so\.1\)"):
        runtime.probe_library()
