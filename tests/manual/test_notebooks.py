import socket

import nbformat
import pytest
from nbclient import NotebookClient
from pages import ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_a_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@each_notebook
def test_a_notebook_runs_and_draws_its_pictures(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    if "serve_robotd" in str(notebook) and not hasattr(socket, "AF_UNIX"):
        pytest.skip("robotd needs Unix sockets")
    monkeypatch.setenv("WADDLER_QUICK", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    drawing = [cell for cell in notebook.cells if cell.cell_type == "code" and "plt." in cell.source]
    assert drawing
    assert all(any("image/png" in out.get("data", {}) for out in cell.outputs) for cell in drawing)
