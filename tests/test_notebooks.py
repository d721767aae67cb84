"""Each notebook's cells run in an IPython shell, on tiny checkpoints."""

import contextlib
import json
import os
from pathlib import Path

import huggingface_hub
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from tests import pdfs
from tests.mock_server import MODEL, chat_server, is_warm
from tests.ocr_models import publishers_layout
from tests.support import GRANITE, MINILM, ROOT, checkpoint


def execute(name):
    """Return the notebook's variables, and all that it showed."""
    cells = json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text(encoding="utf-8"))["cells"]
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.chdir(ROOT / "notebooks")
        patch.setenv("SPARKVLM_MODEL", os.environ.get("SPARKVLM_MODEL", str(checkpoint("tiny_smolvlm"))))
        patch.setenv("SPARKVLM_EMBEDDER", os.environ.get("SPARKVLM_EMBEDDER", str(checkpoint("tiny_siglip"))))
        shell = InteractiveShell.instance(user_ns={})
        stack.callback(InteractiveShell.clear_instance)
        stack.callback(shell.restore_sys_module_state)
        with capture_output() as captured:
            for cell in cells:
                if cell["cell_type"] == "code":
                    shell.run_cell("".join(cell["source"])).raise_error()
    return shell.user_ns, captured.stdout + "".join(str(item.data) for item in captured.outputs)


@pytest.mark.parametrize(
    ("name", "rows", "shown"),
    [
        ("quick_start", 4, "data:image/webp"),
        pytest.param("receipts", 3, "of 3 right", marks=pytest.mark.only_on(4)),
        pytest.param("catalogue", 3, "department: ", marks=pytest.mark.only_on(3)),
        pytest.param("embeddings", 16, "|prediction|", marks=pytest.mark.only_on(3)),
        ("from_spark_nlp", 3, "Annotation(annotatorType='document'"),
        ("databricks", None, "data:image/webp"),
    ],
)
def test_notebook(spark, name, rows, shown):
    variables, output = execute(name)
    assert shown in output
    assert rows is None or variables["stats"].rows == rows


@pytest.mark.only_on(4)
def test_the_cascade_notebook(spark, monkeypatch):
    with chat_server(is_warm) as mock:
        monkeypatch.setenv("SPARKVLM_ENDPOINT", mock.url)
        monkeypatch.setenv("SPARKVLM_SERVED_MODEL", MODEL)
        variables, output = execute("cascade")
    assert "agreement with the second is at least" in output and "data:image/webp" in output
    assert variables["stats"].rows == 100 and variables["stats"].served_requests < 50
    assert "data:image/webp" in Path(variables["work"], "review.html").read_text(encoding="utf-8")


@pytest.mark.real_weights(GRANITE, MINILM)
def test_the_retrieval_notebook(spark, tmp_path, monkeypatch):
    pytest.importorskip("docling_core")
    ocr, download = publishers_layout(tmp_path / "ocr"), huggingface_hub.snapshot_download
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "cache"))  # so that no other test finds this OCR model
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda name, **more: str(ocr / name.partition("/")[2]) if "PP-OCR" in name else download(name, **more),
    )
    variables, output = execute("retrieval")
    spill, launch = variables["spill"], variables["launch"]
    assert (spill.headings, spill.pages) == (["Fuel"], [1, 2]) and "call the duty officer at once" in spill.text
    # The baselines of the paragraph's first line on each page, of 420 points, as make_handbook.py draws them.
    assert all(box.top < 1 - (y + 4) / 420 < box.bottom for box, y in zip(spill.boxes, (105, 330), strict=True))
    assert launch.path.endswith("notice.png") and "Creek" in launch.text and launch.boxes
    assert variables["stats"].rows == 5 and "image/png" in output


@pytest.mark.real_weights(GRANITE)
def test_the_documents_notebook(spark):
    pytest.importorskip("docling_core")
    variables, output = execute("documents")
    pages = variables["pages"].orderBy("page").collect()
    assert [(page.route, page.finish_reason) for page in pages] == [("text_layer", "stop")] * 2
    assert pages[1].tables[0].rows == pdfs.DUES and pages[1].tables[0].confidence == 1
    assert f"## Harbour dues\n\n{' '.join(pdfs.PROSE)}" in output and "| Leith | 9.5 | 120.40 |" in output


@pytest.mark.only_on(4)
def test_the_invoices_notebook(spark, monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    variables, output = execute("invoices")
    assert "A row is accepted" in output and variables["accepted"].count() > 40
    assert "Leith Marine" in Path(variables["work"], "review.html").read_text(encoding="utf-8")
