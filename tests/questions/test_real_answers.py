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


def about_the_examples(size, properties):
    names = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png")
    requests = [Request("What is shown in the image?", [EXAMPLES / name]) for name in names]
    results = list(smolvlm(size).generate(requests, output_schema={"properties": properties}, image_detail="low"))
    return {name: [result.value[name] for result in results] for name in properties}


@pytest.mark.parametrize("size", ["256M", "500M"])
def test_people_are_counted(size):
    people = {"type": "integer", "minimum": 0, "maximum": 9}
    found = about_the_examples(size, {"subject": {"type": "string"}, "outdoors": {"type": "boolean"}, "people": people})
    assert found["people"] == [0, 0, 0, 1] if size == "500M" else set(found["people"]) <= set(range(10))


def test_fields_of_each_type_without_a_description():
    properties = {
        "cups": {"type": "integer"},
        "cat_count": {"type": "integer"},
        "page": {"type": "integer"},
        "sharpness": {"type": "integer", "minimum": 1, "maximum": 5},
        "price": {"type": "number"},
        "date": {"type": "string", "format": "date"},
        "flags": {"type": "boolean"},
        "subject": {"type": "string"},
        "objects": {"type": "array", "items": {"type": "string"}, "maxItems": 1},
    }
    found = about_the_examples("500M", properties)
    assert (found["cups"], found["cat_count"], found["flags"]) == ([0, 1, 0, 0], [1, 0, 0, 0], [False] * 3 + [True])
    assert found["page"] == found["price"] == found["date"] == [None] * 4
    assert set(found["sharpness"]) <= {1, 2, 3, 4, 5} and (found["subject"][0], found["objects"][0]) == ("Cat", ["Cat"])


def test_a_question_that_gets_no_number_is_asked_again():
    result = one(smolvlm("500M"), CAT, prompt="What animal is this?", output_schema="cats INT", image_detail="low")
    assert result.value == {"cats": 1}


def test_an_invoice_number_under_another_name_is_kept():
    request = Request(None, [shared("quality") / "invoices" / "oyo.pdf"])
    result = one(smolvlm("500M"), request, output_schema="invoice_number STRING, due_date DATE", date_order="dmy")
    assert result.value == {"invoice_number": "IBZY2087", "due_date": None}
