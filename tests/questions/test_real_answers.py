"""Cases that real weights once got wrong through our way of asking."""

import functools
import json
import random
import typing

import pydantic
import pytest
from PIL import Image, ImageDraw

import sparkvlm
from sparkvlm import Request
from tests.support import DATA, EXAMPLES, SMOLVLM, SMOLVLM_500M, one, shared

pytestmark = pytest.mark.real_weights(SMOLVLM, SMOLVLM_500M)
CAT = Request(None, [EXAMPLES / "chelsea.png"])


@functools.cache
def smolvlm(size):
    """The 256M's cases are near ties, which in int8 fall differently from one processor to the next."""
    precision = "fp32" if size == "256M" else "int8"
    return sparkvlm.load(f"HuggingFaceTB/SmolVLM-{size}-Instruct", precision=precision, threads=1)


def test_a_receipt_is_read_as_printed_and_a_cat_has_no_total():
    scan = Image.new("RGB", (420, 420), "white")
    lines = "CORNER CAFE\nDate: 03/04/2018\nTea 4.50\nCatering 1,230.00\nTOTAL RM 1,234.50"
    ImageDraw.Draw(scan).multiline_text((20, 30), lines, "black", font_size=34, spacing=30)
    options = {"prompt": "Extract the total and the date as JSON.", "output_schema": "total DECIMAL(10,2), date DATE"}
    bill, cat = smolvlm("500M").generate([Request(None, [scan]), CAT], date_order="dmy", **options)
    assert (bill.value, bill.confidence > 0.5) == ({"total": 1234.5, "date": "2018-04-03"}, True)
    assert (cat.value, cat.field_reason["date"][:6]) == ({"total": None, "date": None}, "absent")


def test_tags_arrays_and_chat():
    class Tags(pydantic.BaseModel):
        tags: set[typing.Literal["cat", "rocket", "flag"]]

    model = smolvlm("500M")
    assert one(model, CAT, output_schema=Tags).value == {"tags": ["cat"]}
    assert one(model, CAT, choices=["rocket", "flag"], multi_label=True).value == []
    listing = {"type": "array", "items": {"type": "string"}, "maxItems": 2}
    schema = {"properties": {"objects": listing}, "required": ["objects"]}
    found = one(model, CAT, prompt="List the objects as JSON.", output_schema=schema, schema_mode="object")
    assert found.value["objects"][0] == "cat"
    assert one(model, CAT, prompt="What animal is this? Answer briefly.").text == "Cat."


def test_the_27th_choice_flips_nothing():
    folder = shared("quality")
    items = [json.loads(line) for line in (folder / "objects.jsonl").read_text(encoding="utf-8").splitlines()]
    label, request = items[20]["label"], Request("What is the main subject?", [folder / items[20]["file"]])
    others = random.Random(0).sample(sorted({item["label"] for item in items} - {label}), 26)
    assert [one(smolvlm("500M"), request, choices=[label, *others[:count]]).text for count in (25, 26)] == [label] * 2


def test_a_contents_page_that_runs_on_is_stopped():
    request = Request("Transcribe all the text.", [DATA / "files" / "contents_page.png"])
    result = one(smolvlm("256M"), request, on_loop="stop")
    assert (result.finish_reason, result.confidence, len(result.token_ids) < 130) == ("loop", 0, True)


def test_a_string_does_not_start_with_junk():
    request = Request("Extract the total from this receipt as JSON.", [shared("documents") / "receipt_590.jpg"])
    assert one(smolvlm("256M"), request, output_schema="total STRING", schema_mode="object").value == {"total": "28.30"}
