from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import capwise
from capwise.predict.embeddings import MINILM, Embedder

NOTEBOOK = Path(__file__).parents[1] / "experiments" / "walkthrough.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_no_outputs_are_kept():
    cells = code_cells(nbformat.read(NOTEBOOK, 4))
    assert not [cell.source for cell in cells if cell.outputs or cell.execution_count]


def test_it_runs_and_shows_its_results(monkeypatch):
    try:
        Embedder.of(MINILM)
    except capwise.CapwiseError as error:
        pytest.skip(str(error))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, resources={"metadata": {"path": NOTEBOOK.parent}}).execute()
    shown = [output.get("data", {}) for cell in code_cells(notebook) for output in cell.outputs]
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 3
    html = "".join(data.get("text/html", "") for data in shown)
    for expected in ("overtaker", "across domains", "LogisticRegression", "sure accepts it"):
        assert expected in html
    assert "Empty DataFrame" not in "".join(data.get("text/plain", "") for data in shown)


@pytest.mark.parametrize("name", capwise.__all__)
def test_each_public_name_can_be_imported(name):
    assert getattr(capwise, name).__name__ == name
