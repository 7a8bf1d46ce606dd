"""Each notebook runs from top to bottom, and shows a picture."""

from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
NotebookClient = pytest.importorskip("nbclient").NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb"))
OF_A_MODEL = NOTEBOOKS.pop(4)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/svg+xml" in output.get("data", {}) for output in outputs)


def test_the_notebook_of_a_model_on_a_small_one(tmp_path):
    from tests.support.models import tiny_transformer

    notebook = nbformat.read(OF_A_MODEL, as_version=4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    names = {}
    exec(code.replace("distilbert/distilgpt2", str(tiny_transformer(tmp_path, "llama"))), names)
    assert names["report"].complete and names["unmasked"].complete
    assert list(names["differing"].values()) == [0, 0, 0]
    assert any("not rounding" in each.causes for each in names["unmasked"].sources)
