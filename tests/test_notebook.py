"""The example notebook, in a real kernel, and what a program's log gets."""

import json
import logging

import nbformat
import pytest
from absl import logging as absl_logging
from nbclient import NotebookClient
from support import DOCS, TINY

import seedbed

NOTEBOOK = DOCS.parent / "examples" / "arrays_to_report.ipynb"


def test_the_notebook_is_committed_without_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert {(len(cell.outputs), cell.execution_count) for cell in code} == {(0, None)}


@pytest.mark.slow
def test_the_notebook_goes_from_arrays_to_a_report(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    check = "import json, logging; print(json.dumps([scores, len(logging.root.handlers)]))"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert [x.text for each in outputs for x in each if x.get("name") == "stderr"] == []
    bar, run = (each.data["text/html"] for each in outputs[1])
    assert '<progress value="400" max="400"' in bar
    assert (run.count("<svg"), run.index("top1") < run.index("loss")) == (3, True)
    scores, log_handlers = json.loads(outputs[-1][0].text)
    assert (scores["top1"] > 0.95, scores["examples"], scores["overlap"]) == (True, 360, 0)
    assert log_handlers == 0, "a later logging.basicConfig would do nothing"
    page = (tmp_path / "report.html").read_text()
    assert "in the data in memory: all 360 examples" in page
    assert "results are missing" not in page


@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
def test_other_libraries_log_only_when_debugging(tmp_path, caplog, level):
    caplog.set_level(logging.INFO)
    caplog.set_level(level, "seedbed")

    def on_step(_):
        absl_logging.info("the user's own line")

    seedbed.train("digits", *TINY, out=tmp_path, stop_at=1, on_step=on_step)
    others = {x.getMessage() for x in caplog.records if not x.name.startswith("seedbed")}
    assert "the user's own line" in others
    assert (len(others) > 1) == (level == logging.DEBUG)
    assert not caplog.handler.filters


def test_a_runs_name_stays_text_in_a_notebook(tmp_path):
    run = seedbed.train("digits", *TINY, out=tmp_path / "<script>", stop_at=3)
    assert "&lt;script&gt;</b> at step 3 (stopped)" in run._repr_html_()
