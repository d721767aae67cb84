import csv
import datetime
import json
from decimal import Decimal

import pandas as pd
import pytest

import sparkvlm
from sparkvlm.review.comparing import is_right, shown
from sparkvlm.review.scores import wilson_interval
from tests.support import DATA, object_store

PETS = [("cat", 0.99), ("dog", 0.95), ("dog", 0.92), ("cat", 0.6), (None, None)]
OUTPUT = [
    {"path": f"file:/data/pets/{at}.png", "answer": answer, "confidence": sure, "label": "copied from the input"}
    for at, (answer, sure) in enumerate(PETS)
]
LABELS = [{"file": f"{at}.png", "label": label} for at, label in enumerate(["Cat", "dog", "cat", "cat.", "dog", "cat"])]


def test_accuracy_confusions_coverage_and_unmatched_keys():
    found = sparkvlm.evaluate([*OUTPUT, {**OUTPUT[0], "path": "/data/other.png"}], LABELS)
    score = found.scores["answer"]
    assert (score.right, score.rows, found.unmatched, found.unlabelled) == (3, 5, ["5.png"], 1)
    assert score.confusions == {("cat", "dog"): 1, ("dog", "(error)"): 1}
    assert (score.above(0.9), score.above(0.999)) == ((0.9, 0.6, 2 / 3), None)
    assert "above 0.9: 60% of rows, 67% right" in str(found)


@pytest.mark.parametrize("column", ["label", "Expected"])
def test_labels_beside_an_outputs_answers_are_compared_and_the_answers_are_not(column):
    output = [{"id": at, "answer": "cat", "finish_reason": "stop"} for at in range(4)]
    labels = [{**row, column: label} for row, label in zip(output, ["cat", "dog", "dog", None], strict=True)]
    found = sparkvlm.evaluate(output, labels)
    assert (found.scores["answer"].right, found.scores["answer"].rows, found.unlabelled) == (1, 3, 1)
    assert sparkvlm.evaluate(output, [{**row, "labels": "cat"} for row in output]).scores["answer"].rows == 4
    joined = [{"id": 0, "answer": "cat"}, {"id": 1, column: "dog"}]
    assert sparkvlm.evaluate(output, joined).accuracy == 0.5
    for name, message in ("truth", "only repeat the output's answers"), ("labels", "answer and labels are for"):
        with pytest.raises(ValueError, match=message):
            sparkvlm.evaluate(output, [{**row, name: "dog"} for row in output])


def test_of_a_copied_output_the_fields_own_columns_are_the_labels():
    bill = {"shop": "A", "total": 9}
    row = {**bill, "answer": json.dumps(bill), "field_confidence": dict.fromkeys(bill, 0.5)}
    output = [{"id": at, **row} for at in range(3)]
    found = sparkvlm.evaluate(output, [{**one, "total": n} for one, n in zip(output, [9, 8, None], strict=True)])
    assert {name: (one.right, one.rows) for name, one in found.scores.items()} == {"shop": (3, 3), "total": (1, 2)}
    assert found.unused_columns == ["field_confidence"]


def test_a_row_counts_once_and_each_label_with_no_key_is_listed():
    twice = [{"file": name, "label": "cat"} for name in ("0.png", "/data/pets/0.png", "1.png", None, " ")]
    found = sparkvlm.evaluate(OUTPUT, twice)
    assert (found.scores["answer"].right, found.scores["answer"].rows, found.unlabelled) == (1, 2, 3)
    assert found.unmatched == ["(label 4, with no file)", "(label 5, with no file)"]
    with pytest.raises(ValueError, match="two labels for 'label': 'cat' and 'dog'"):
        sparkvlm.evaluate(OUTPUT, [*twice, {"file": "pets/0.png", "label": "dog"}])


def test_a_label_is_the_choice_that_it_spells():
    scores = {"Cardigan": 0.6, "cardigan": 0.3, "top hat": 0.1}
    output = [{"id": at, "answer": "Cardigan", "confidence": 0.6, "scores": scores} for at in range(4)]
    labels = [{"id": at, "label": text} for at, text in enumerate(["Cardigan", "cardigan", "TOP HAT ", "Top\xa0hat"])]
    score = sparkvlm.evaluate(output, labels).scores["answer"]
    assert (score.right, score.confusions) == (1, {("top hat", "Cardigan"): 2, ("cardigan", "Cardigan"): 1})


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (",", ["007", "4006381333931", "2018-04-03", "9.50", "True", "0.75"]),
        (",", ["7", "4.00638E+12", "4/3/2018", "9.5", "TRUE", "75%"]),
        (";", ["7", "4,00638E+12", "03.04.2018", "9,5", "WAHR", "0,75"]),
        ("\t", ["7", "4006381333931", "03-04-2018", "9,5", "WAAR", "75,0 %"]),
    ],
)
def test_an_output_that_a_spreadsheet_saved_again(tmp_path, delimiter, cells):
    bill = {"code": "007", "ean": "4006381333931", "day": "2018-04-03", "total": 9.5, "paid": True}
    header = ["path", "answer", *bill, "confidence", "finish_reason"]
    with (out := tmp_path / "out.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, ["a", json.dumps(bill), *cells, "stop"], [""] * 9])
    found = sparkvlm.evaluate(out, [{"path": "a", **bill}])
    assert ([score.curve for score in found.scores.values()], found.unlabelled) == ([[(0.75, 1, 1)]] * 5, 0)


def test_an_output_in_json_lines_that_an_editor_saved_again(tmp_path):
    (out := tmp_path / "out.jsonl").write_text(json.dumps(OUTPUT[0]), encoding="utf-8-sig")
    assert sparkvlm.evaluate(out, LABELS).accuracy == 1
    out.write_text(json.dumps(OUTPUT, indent=1))
    with pytest.raises(ValueError, match=r"Line 1 of .* is not a JSON object"):
        sparkvlm.evaluate(out, LABELS)


@pytest.mark.parametrize(("count", "total", "expected"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_the_interval_is_as_newcombe_1998_gives_it(count, total, expected):
    assert wilson_interval(count, total) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        (Decimal("1234.50"), "RM 1,234.5", "1234.05"),
        (0.10000000149011612, "0.1", "0.11"),
        (datetime.date(2018, 4, 3), "03/04/18", "04/03/18"),
        (datetime.datetime(2018, 4, 3, 8, tzinfo=datetime.timezone.utc), "3 April 2018 10:00+02:00", "3/4/2018 10:00"),
        (True, "Yes", "0"),
        (["a", "b"], "b, a", "a"),
        ([], "[]", "a"),
        ({"n": 1, "m": None}, '{"n": "1.0"}', '{"n": 2}'),
        ("007", " 007. ", "7"),
        ([], "null", "a"),
        ("none of these", "null", "a"),
        ("2018-04-03 08:00:00+00:00", "2018-04-03T10:00+02:00", "2018-04-03 10:00"),
        (None, "null", "0"),
    ],
)
def test_answers_are_compared_by_type(value, right, wrong):
    assert [is_right(value, label, "dmy") for label in (right, shown(value), wrong)] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("plain.csv", b"file,label\n0.png,cat\n1.png,cat\n2.png,\n"),
        (
            "excel.csv",
            "\ufeffMy labels;\r\n\r\n File ;LABEL\r\npets\\0.png;cat\r\n./1.png; cat \r\n2.png;\r\n".encode(),
        ),
        ("wide.tsv", "path\tanswer\n/data/pets/0.png\tcat\n1.png\tcat\n".encode("utf-16")),
        ("lines.jsonl", b'{"image": "0.png", "label": "cat"}\n\n{"image": "1.png", "label": "cat"}'),
        ("table.parquet", pd.DataFrame({"path": ["0.png", "1.png"], "label": ["cat", "cat"]}).to_parquet()),
    ],
)
def test_labels_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert sparkvlm.evaluate(pd.DataFrame(OUTPUT), tmp_path / name).scores["answer"].curve == [
        (0.99, 0.5, 1),
        (0.95, 1, 0.5),
    ]


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        ("AEON CO. (M) BHD", "Aeon Co M Bhd", "Aeon Co Bhd"),
        ("No.8,Jalan 10/7", "NO. 8, JALAN 10-7.", "No.8,Jalan 10/1"),
        ("Caf\u00e9!", "cafe\u0301", "cafe"),
        ("किताब!", "किताब", "कतब"),
        ([{"name": "A-1", "price": 1.5}], '[{"name": "a 1", "price": 1.5}]', '[{"name": "a 1", "price": 15}]'),
    ],
)
def test_loose_text_is_compared_by_its_letters_and_digits(value, right, wrong):
    assert [is_right(value, label, None, True) for label in (right, wrong)] == [True, False]
    assert not is_right(value, right, None) and not is_right("-", "+", None, True)


def test_line_items_are_compared_row_by_row():
    tea, jam, bun = ({"name": name, "price": price} for name, price in (("Tea", 1.5), ("Jam", 2.0), ("Bun", 3.0)))
    answers = [[{**jam, "price": 1.5}, tea, tea], [{**bun, "name": "B-u-n"}], None]
    output = [{"id": at, "answer": lines, "confidence": 0.5} for at, lines in enumerate(answers)]
    labels = [{"id": at, "label": json.dumps(lines)} for at, lines in enumerate([[tea, jam], [bun], [jam]])]
    found = sparkvlm.evaluate(output, labels)
    assert "line by line: 1 of 4 right, with 4 answered; by column: name 2, price 2" in str(found)
    loose = sparkvlm.evaluate(output, labels, loose_text=True).scores["answer"]
    assert (found.scores["answer"].right, loose.right, loose.line_items.right) == (0, 1, 2)
    assert sparkvlm.evaluate(OUTPUT, LABELS).scores["answer"].line_items is None


def test_labels_match_paths_in_either_normal_form():
    found = sparkvlm.evaluate(DATA / "reported" / "nfd-answers.jsonl", DATA / "reported" / "nfc-labels.csv")
    assert "3 of 3 right" in str(found) and not found.unmatched
    output = [{"path": "/caf\u00e9/a.png", "answer": "x"}]
    assert sparkvlm.evaluate(output, [{"path": "cafe\u0301/a.png", "label": "x"}]).accuracy == 1


def test_fields_are_told_from_the_inputs_columns_of_their_name():
    def row(at, total, day):
        value = {"total": total, "day": day}
        sure = dict.fromkeys(value, 0.5)
        return {
            "id": at,
            "total": "9",
            "answer": json.dumps(value, default=str),
            "answer_total": total,
            "day": day,
            "field_confidence": sure,
        }

    failed = {"id": 3, "total": "9", "answer": None, "error": "Gone"}
    output = [row(1, 9.0, datetime.date(2018, 4, 3)), row(2, 8.0, None), failed]
    labels = [{"id": at, "Total": 9, "day": day} for at, day in ((1, "03/04/2018"), (2, "null"), (3, "null"))]
    scores = sparkvlm.evaluate(output, labels, date_order="dmy").scores
    assert {name: (score.right, score.rows) for name, score in scores.items()} == {"total": (1, 3), "day": (2, 3)}
    with pytest.raises(ValueError, match=r"The label 'day' of 1 cannot be read.*date_order"):
        sparkvlm.evaluate(output, labels)


@pytest.mark.parametrize(
    ("output", "labels", "message"),
    [
        ([*OUTPUT, {**OUTPUT[0], "path": "/data/more/0.png"}], LABELS, "0.png fits 2 rows"),
        (OUTPUT, [*LABELS, {"file": "0.png", "label": "dog"}], "0.png has two labels"),
        (OUTPUT, [{"file": "9.png", "label": "dog"}], "No label's key is in the output"),
        (OUTPUT, [{"sku": 1, "label": "dog"}], "do not share a path or an id"),
        (OUTPUT, [{"file": "0.png", "colour": "red"}], r"\(colour\) is named like an answer"),
        (OUTPUT, "labels.xlsx", "Save them as .csv"),
        (OUTPUT, "absent.csv", "no file of labels at absent.csv"),
        (OUTPUT, "http://localhost/labels.csv?key=secret", "not fetched from the web. Download [^?]*$"),
        (OUTPUT, [{"file": "0.png", "label": "dog", "sparkvlm_mark": "v3 more"}], "newer release"),
        ([], LABELS, "no rows"),
    ],
)
def test_what_cannot_be_matched_is_named(output, labels, message):
    with pytest.raises(ValueError, match=message):
        sparkvlm.evaluate(output, labels)


@pytest.mark.parametrize(("answer", "cell"), [(0.0, "#DIV/0!"), (502, "Err:502"), ("cat", "#N/A")])
def test_a_spreadsheets_error_is_no_label(answer, cell):
    with pytest.raises(ValueError, match="is a spreadsheet's error"):
        sparkvlm.evaluate([{"id": 1, "answer": answer}], [{"id": 1, "label": cell}], key="id")


def test_a_delta_table_is_never_read_with_its_replaced_rows(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    pd.DataFrame(OUTPUT).to_parquet(tmp_path / "a.parquet")
    objects = {"out/a.parquet": (tmp_path / "a.parquet").read_bytes(), "out/_delta_log/0.json": b"{}"}
    with object_store(objects) as options:
        for output in tmp_path, f"s3://bucket/out{options}":
            with pytest.raises(ValueError, match="is in the Delta format"):
                sparkvlm.evaluate(output, LABELS)


def test_labels_at_a_uri(tmp_path):
    (tmp_path / "my labels.csv").write_bytes(data := b"file,label\n0.png,cat\n1.png,cat\n")
    with object_store({"labels.csv": data}) as options:
        for labels in f"s3://bucket/labels.csv{options}", (tmp_path / "my labels.csv").as_uri():
            assert "1 of 2 right" in str(sparkvlm.evaluate(OUTPUT, labels))
        with pytest.raises(ValueError, match=r"no file of labels at s3://bucket/absent\.csv"):
            sparkvlm.evaluate(OUTPUT, f"s3://bucket/absent.csv{options}")


@pytest.mark.parametrize(
    ("labels", "unknown"),
    [
        ("labels_1/out.labels.jsonl", ["furnature"]),
        ("labels_2/out.labels.jsonl", []),
        ("labels_2/out.labels.csv", []),
    ],
)
def test_each_version_of_the_review_pages_labels(labels, unknown):
    """Row 0 was accepted. Row 1 got another kind, no tags and another total. Row 2 got another kind."""
    scores = {"kind_scores": {"food": 0.6, "furniture": 0.1, "toy": 0.3}, "tags_scores": {"red": 0.5, "big": 0.5}}
    sure = dict.fromkeys(["kind_confidence", "tags_confidence", "bill_confidence"], 0.6)
    output = [
        {"path": f"/photos/{at}.png", "kind": kind, "tags": tags, "bill": bill, **scores, **sure}
        for at, (kind, tags) in enumerate([("food", ["red"]), ("food", ["red", "big"]), ("toy", [])])
        for bill in [{"total": 1.5 + at, "day": datetime.date(2018, 4, 3)}]
    ]
    found = sparkvlm.evaluate(output, DATA / labels)
    right = {name: score.right for name, score in found.scores.items()}
    assert right == {"kind": 1, "tags": 2, "bill.total": 2, "bill.day": 3}
    assert (found.unknown_labels, found.unused_columns) == (unknown, [])
    assert ("none of the choices: furnature" in str(found)) == bool(unknown)


def test_labels_with_times_fit_the_frames_of_another_rate():
    frames = [{"path": "a.mp4", "page": at + 1, "seconds": float(at), "answer": name} for at, name in enumerate("xy")]
    output = [{"path": "b.pdf", "page": at + 1, "seconds": None, "answer": name} for at, name in enumerate("pq")]
    labels = [
        {"file": "a.mp4", "page": at + 1, "Seconds": time, "label": name}
        for at, (time, name) in enumerate([("0", "x"), ("0.5", "x"), ("1.0", "y")])
    ]
    found = sparkvlm.evaluate(output + frames, [*labels, {"file": "b.pdf", "page": 2, "label": "q"}])
    assert (found.scores["answer"].right, found.scores["answer"].rows, found.unmatched) == (3, 3, ["a.mp4 0.50"])


def test_a_whole_clips_answer_named_seconds_is_no_frames_time():
    failed = {"path": "a.mp4", "page": None, "answer": None, "seconds": None, "error": "damaged"}
    clip = {"path": "b.mp4", "page": None, "answer": '{"seconds": 4}', "seconds": 4, "error": None}
    score = sparkvlm.evaluate([failed, clip], [{"path": "b.mp4", "seconds": 4}]).scores["seconds"]
    assert (score.right, score.rows) == (1, 1)
