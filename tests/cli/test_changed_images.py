"""A label stays with its own row, and with the image that the review page showed."""

import json
import re

import pandas as pd
import pytest
from PIL import Image

import sparkvlm
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader
from sparkvlm.jobs.changed_images import split_by_change
from sparkvlm.jobs.labels import Label
from sparkvlm.review.pictures import pictures_of
from tests.cli.helpers import invoke
from tests.invoices import TUNED, invoice
from tests.mock_server import tinted
from tests.support import checkpoint, encoded, picture

pytestmark = pytest.mark.slow
MODEL = ["-m", checkpoint("tiny_clip"), "--precision", "fp32", "--choices", "yes,no"]


def exported(output, *flags, **cells):
    """A labels file for every row, with the keys and hashes that the page would export."""
    invoke("report", output, "--zoom-rows", 0, *flags)
    rows = re.findall(r"data-key='(.*?)' data-image=\"(.*?)\"", output.with_suffix(".html").read_text("utf-8"))
    records = [{**json.loads(key), **cells, "sparkvlm_mark": f"v2 image={image} questions=0"} for key, image in rows]
    (labels := output.with_name("labels.jsonl")).write_text("\n".join(map(json.dumps, records)))
    return labels


def test_evaluate_and_learn_leave_out_the_label_of_a_replaced_image(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for at, data in enumerate(tinted(4)):
        (folder / f"{at}.png").write_bytes(data)
    picture(1).save(folder / "pages.tif", save_all=True, append_images=[picture(2)])
    run = ["run", folder, *MODEL, "--no-spark", "--resume", "-o", output := tmp_path / "out.csv"]
    invoke(*run)
    labels = exported(output, answer="yes")
    assert sparkvlm.evaluate(output, labels).scores["answer"].rows == 6

    picture(3).save(folder / "0.png")
    invoke(*run)
    said = invoke("learn", folder, *MODEL, "--labels", labels, "-o", tmp_path / "learnt")
    assert "Learnt from 5 labelled" in said and re.search(r"image has changed, such as \S+0.png", said)
    (folder / "1.png").unlink()  # so nothing says that it has changed
    found = sparkvlm.evaluate(output, labels)
    assert (found.scores["answer"].rows, found.changed) == (5, [f"{(folder / '0.png').as_posix()} 1"])
    assert "1 label(s) are left out, since their image has changed" in str(found)

    labels.write_text(next(line for line in labels.read_text().splitlines() if "0.png" in line))
    assert "remove the labels' column sparkvlm_mark" in invoke("evaluate", output, "--labels", labels, ok=False)


def test_learning_fields_leaves_out_the_label_of_a_replaced_document(tmp_path):
    pytest.importorskip("sklearn")
    (folder := tmp_path / "in").mkdir()
    for seed in range(2):
        (folder / f"{seed}.pdf").write_bytes(invoice(TUNED["harbour"], seed)[0])
    flags = [folder, "--schema", "total DECIMAL(9,2)", "--ocr", "none"]
    invoke("extract", *flags, "--no-spark", "-o", tmp_path / "out.jsonl")
    labels = exported(tmp_path / "out.jsonl", total="1")
    (folder / "1.pdf").write_bytes(invoice(TUNED["harbour"], 2)[0])
    said = invoke("learn", *flags, "--labels", labels, "-o", tmp_path / "learnt")
    assert "Learnt from 1 labelled" in said
    assert re.search(r"1 label\(s\) are left out, since their image has changed, such as \S+1.pdf", said)


def test_decoded_pixels_are_compared_only_with_pixels():
    red, blue = (Pixels(2, 2, 3, Image.new("RGB", (2, 2), colour).tobytes()) for colour in ("red", "blue"))
    now = {"same": red, "other": blue, "file": encoded(picture())}
    labels = [Label((name,), images={pictures_of(red, None, Reader()).content}) for name in now]
    images = [(label, now[str(label)], None, None) for label in labels]
    assert split_by_change(labels, images, Reader())[1] == ["other"]


def test_a_wrong_answers_label_is_shown_on_its_row_alone(tmp_path):
    rows = {"file": ["a.png", "b.png"], "answer": ["cat", "dog"], "finish_reason": "stop", "error": None}
    pd.DataFrame(rows).to_parquet(output := tmp_path / "out.parquet")
    (labels := tmp_path / "labels.csv").write_text("file,label\na.png,fish\nb.png,dog\n")
    invoke("report", output, "--labels", labels, "-o", page := tmp_path / "new/page.html")
    assert page.read_text(encoding="utf-8").count("labelled fish") == 1
    for source in output, labels:
        assert "made from" in invoke("report", output, "--labels", labels, "-o", source, "--overwrite", ok=False)
