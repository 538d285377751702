"""Every notebook runs from top to bottom in a real kernel, and shows a figure."""

import importlib.util
import json
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import jax
import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path, monkeypatch):
    kernel = tmp_path / "kernels" / "this-python"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "test", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, kernel_name=kernel.name, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def install_cell(path):
    return next(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code")


@pytest.mark.parametrize("upload", ["sleepjax-0.1.0-py3-none-any.whl", "sleepjax/", "my-copy/", None])
def test_the_first_cell_installs_what_was_uploaded_or_says_what_to_do(upload, tmp_path, monkeypatch):
    (cell,) = set(map(install_cell, NOTEBOOKS))
    folder, commands = tmp_path / "content", []
    folder.mkdir()
    names = [f"{upload}pyproject.toml", f"{upload}sleepjax/__init__.pyi"] if str(upload).endswith("/") else [upload]
    for name in filter(None, names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    find_spec = importlib.util.find_spec
    monkeypatch.chdir(folder)
    monkeypatch.setattr("subprocess.run", lambda command, check: commands.append(command))
    monkeypatch.setattr(
        "importlib.util.find_spec",
        lambda name: PathFinder.find_spec(name, [str(folder)]) if name == "sleepjax" else find_spec(name),
    )
    if upload is None:
        with pytest.raises(SystemExit, match="Upload sleepjax's wheel"):
            exec(cell, {})
    else:
        exec(cell, {})
        assert commands[0][5:7] == [(folder / upload).resolve(), f"jax=={jax.__version__}"]
