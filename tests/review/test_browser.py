"""The review page, by mouse at a laptop's width and by touch at a phone's."""

import csv
import datetime
import json
import re
import shutil

import pandas as pd
import pytest

import sparkvlm
from sparkvlm.jobs.claim import digest
from sparkvlm.tasks.parse import PAGE_COLUMNS
from tests.cli.helpers import invoke, lines
from tests.invoices import TUNED, invoice
from tests.review import browsers
from tests.support import DATA, checkpoint, encoded, picture

pytestmark = pytest.mark.slow
MARKUP = "</script></div>'\"><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
FORMULA = '=HYPERLINK("x", "a,b")'
KINDS, NONE = ["food", "furniture", "toy"], "none of these"


def chosen(name, answer, choices, confidence=0.6):
    scores = {choice: confidence if choice == answer else 0.1 / at for at, choice in enumerate(choices, 1)}
    return {name: answer, f"{name}_confidence": confidence, f"{name}_scores": scores}


def tagged(*tags):
    return {"tags": list(tags), "tags_confidence": 0.9, "tags_scores": {"red": 0.6, "big": 0.5, "old": 0.1}}


def billed(total):
    return {"bill": {"total": total, "day": datetime.date(2018, 4, 3)}, "bill_confidence": 0.9}


def opened(user, folder, rows, *flags):
    """Each row gets an image of its own. Rows that are equally confident come in the order given."""
    for at in range(len(rows)):
        (folder / f"{at:02}.png").write_bytes(encoded(picture(at, (300, 400))))
    named = [{"path": str(folder / f"{at:02}.png"), **row} for at, row in enumerate(rows)]
    pd.DataFrame(named).to_parquet(out := folder / "out.parquet")
    invoke("report", out, *flags)
    user.open(folder / "out.html")
    return out


def exported(user):
    dropped = ("path", "sparkvlm_mark")
    return {line["path"][-6:]: {k: v for k, v in line.items() if k not in dropped} for line in lines(user.export())}


def test_a_mark_belongs_to_an_images_content_and_a_question(user, tmp_path):
    def run(*flags):
        model = ["-m", checkpoint("tiny_siglip"), "--precision", "fp32", "--no-spark"]
        invoke("run", photos, *model, "-o", tmp_path / "out.csv", *flags)
        invoke("report", tmp_path / "out.csv")
        user.open(tmp_path / "out.html")

    (photos := tmp_path / "in").mkdir()
    for at in range(5):
        (photos / f"{at}.png").write_bytes(encoded(picture(at)))
    run("--choices", "a,b")
    for at in range(5):
        user.act(f"/{at}.png", "Accept")
    shutil.move(user.export(), before := tmp_path / "before.jsonl")

    run("--choices", "a,b,c", "--overwrite")
    assert (user.states(), user.page.is_enabled("#export"), user.page.text_content("#others-count")) == ({}, False, "5")
    user.agrees = False
    assert user.import_(before) == "Imported 0 label(s). Left out 5 that were made for another question."
    user.agrees = True
    assert (user.import_(before), len(user.states())) == ("Imported 5 label(s).", 5)
    user.in_menu("#clear-all")
    assert user.states() == {}

    (photos / "0.png").write_bytes(encoded(picture(9)))
    (photos / "2.png").rename(photos / "moved.png")
    run("--choices", "a,b", "--overwrite")
    (photos / "1.png").unlink()
    run("--choices", "a,b", "--prune")
    kept = dict.fromkeys(["3.png", "4.png", "moved.png"], "accepted")
    assert user.states() == kept
    assert {line["path"] for line in lines(user.export())} == {str(photos / name) for name in kept}
    assert sorted(line["path"][-5:] for line in lines(user.export("#export-others"))) == ["0.png", "1.png"]
    user.in_menu("#clear-all")
    said = user.import_(before)
    assert user.states() == kept
    assert "1 that are of an image that has changed" in said and "1 that fit no row" in said


def test_marks_and_labels_of_the_first_page_are_kept_but_attached_only_by_an_import(user, tmp_path):
    stored, labels = json.loads((DATA / "labels_1/storage.json").read_text()), DATA / "labels_1/out.labels.jsonl"
    answers = [("food", ["red"]), ("food", ["red", "big"]), ("toy", [])]
    rows = [
        {"path": f"/photos/{at}.png", **chosen("kind", kind, KINDS), **tagged(*tags), **billed(1.5 + at)}
        for at, (kind, tags) in enumerate(answers)
    ]
    out = opened(user, tmp_path, rows)
    ours = {re.sub(r" \w+ ", f" {digest(str(out))} ", name, count=1): text for name, text in stored.items()}
    user.page.evaluate("items => Object.assign(localStorage, items) && null", ours)
    user.page.reload()
    assert user.states() == {}
    assert sorted(lines(user.export("#export-others")), key=lambda line: line["path"]) == lines(labels)
    assert user.import_(labels).startswith("Imported 11 label(s). Left out 1 that are not among the choices")
    assert user.states() == {"0.png": "accepted", "1.png": "corrected", "2.png": "partly checked"}
    user.in_menu("#clear-all")
    assert user.page.evaluate("({...localStorage})") == ours
    user.press("#delete-others")
    assert user.page.evaluate("localStorage.length") == 0 and user.page.is_hidden("#others")


def test_every_action_works_without_a_key(user, tmp_path):
    many = [*KINDS, *(f"more {at}" for at in range(9))]
    opened(user, tmp_path, [*[chosen("kind", "food", many)] * 5, chosen("kind", NONE, [*many, NONE])])
    user.act("00.png", "Accept")
    user.pick("01.png", "toy")
    user.press(user.row("02.png").locator(".answer"))
    user.pick("02.png", "more 8")
    user.act("03.png", "Other…")
    user.pick("03.png", "null")
    user.act("04.png", "Accept")
    user.act("04.png", "Clear")
    user.pick("05.png", "null")
    wanted = {"00.png": "food", "01.png": "toy", "02.png": "more 8", "03.png": "null", "05.png": "null"}
    assert exported(user) == {name: {"kind": kind} for name, kind in wanted.items()}
    assert (user.states()["03.png"], user.states()["05.png"]) == ("corrected", "accepted")
    user.press("#undo")
    user.press("#undo")
    assert (user.states()["04.png"], "05.png" in user.states()) == ("accepted", False)

    user.press(user.row("00.png").locator(".picture"))
    image = user.page.locator("#zoom img")
    width = image.bounding_box()["width"]
    user.press("#zoom-in")
    user.press("#zoom-next")
    assert image.bounding_box()["width"] > width > 200 and image.get_attribute("alt").endswith("01.png")
    assert user.is_on_screen(user.row("01.png").locator(".answer"))
    user.press("#zoom-close")
    assert user.page.is_hidden("#zoom")


def test_search_finds_answers_corrections_and_names_but_no_suggestions(user, tmp_path):
    opened(user, tmp_path, [chosen("kind", "food" if at in (3, 7) else "toy", KINDS) for at in range(41)])
    user.pick("00.png", "furniture")
    for text, found in (" Food ", ["03", "07"]), ("furniture", ["00"]), ("40.png", ["40"]), ("60%", []):
        user.page.fill("#search", text)
        assert [name[-6:-4] for name in user.texts(".name")] == found


def test_a_key_marks_only_a_visible_row_once_and_u_undoes_the_last_mark(user, tmp_path):
    opened(user, tmp_path, [chosen("kind", "food", KINDS)] * 40)
    for _ in range(5):
        user.page.keyboard.down("a")
    user.page.keyboard.up("a")
    assert user.states() == {"00.png": "accepted"}
    user.keys("u")

    def filtered():
        user.page.fill("#search", "png")
        user.keys("Enter")

    for step in (lambda: None), filtered, user.page.reload:
        step()
        user.page.evaluate("scrollTo(0, document.body.scrollHeight / 2)")
        user.keys("a")
        assert user.states() == {} and user.is_on_screen(user.page.locator(".current .name"))
        name = user.page.text_content(".current .name")[-6:]
        user.keys("a")
        assert user.states() == {name: "accepted"} and name > "10"
        user.keys("u")

    user.page.evaluate("scrollTo(0, 0)")
    user.page.reload()
    user.keys("a", "2", "j", "j")
    user.page.reload()
    user.keys("u")
    assert user.states() == {"00.png": "accepted"} and user.page.text_content(".current .name").endswith("01.png")


def test_what_is_typed_is_kept(user, tmp_path):
    opened(user, tmp_path, [billed(1.5)] * 4)

    def type_total(row, text):
        user.press(user.field(row, "bill.total").locator(".answer"))
        user.type(text)

    type_total("00.png", "7.25")
    user.press(user.row("00.png").locator(".picture"))
    user.press("#zoom img")
    user.keys("a", "Escape")
    type_total("01.png", "8")
    type_total("02.png", "9,5")
    user.press(user.row("03.png").locator(".name"))
    user.act("02.png", "Accept")
    assert user.page.input_value(".editor.invalid input") == "9,5" and "02.png" not in user.states()
    user.type("9.5")
    user.page.reload()
    assert exported(user) == {
        "00.png": {"bill.total": "7.25", "bill.day": "2018-04-03"},
        "01.png": {"bill.total": "8"},
        "02.png": {"bill.total": "9.5"},
    }


def test_values_are_checked_by_type(user, tmp_path):
    moment = datetime.datetime(2018, 4, 3, 8, tzinfo=datetime.timezone.utc)
    bill = {"day": datetime.date(2018, 4, 3), "at": moment, "count": 2, "size": "S", "due": None}
    row = {**chosen("kind", "food", KINDS), **tagged("red"), "bill": bill, "bill_confidence": 0.9}
    schema = {"properties": {"size": {"enum": ["S", "M"]}, "due": {"type": "string", "format": "date"}}}
    out = opened(user, tmp_path, [row], "--schema", json.dumps({"type": "object", **schema}))
    tries = {
        "kind": ("furnature", "FURNITURE"),
        "tags": ("blue", "big"),
        "bill.day": ("2018-21-02", "2018-02-30", "2018-02-21"),
        "bill.at": ("2018-04-03 25:00", "2018-04-03 08:00"),
        "bill.count": ("2.5", "3"),
        "bill.size": ("XL", "m"),
        "bill.due": ("soon", ""),
    }
    for done, (name, (*wrong, right)) in enumerate(tries.items()):
        field = user.field("00.png", name)
        user.press(field.locator(".answer"))
        for text in [*wrong, right]:
            assert user.page.evaluate("localStorage.length") == done
            field.locator("input").fill(text)
            user.press(field.get_by_role("button", name="Save"))
            assert field.locator(".invalid").count() == (text != right)
    assert user.texts(".correction")[:3] == ["furniture", "big, red", "2018-02-21"]
    user.pick("00.png", "big")
    user.pick("00.png", "red")
    assert exported(user)["00.png"]["tags"] == "[]"
    found = sparkvlm.evaluate(out, user.export())
    assert [name for name, score in found.scores.items() if score.right] == ["bill.at", "bill.due"]
    assert (len(found.scores), found.unused_columns, found.unknown_labels) == (7, [], [])


def test_digits_do_what_the_row_shows(user, tmp_path):
    row = {**chosen("kind", "food", KINDS), **tagged("red"), **chosen("place", "in", ["in", "out"])}
    opened(user, tmp_path, [row] * 2)
    digits = {text.split()[1]: text.split()[0] for text in user.row("00.png").locator(".choice").all_text_contents()}
    assert len(set(digits.values())) == 8
    user.keys(digits["out"])
    assert exported(user) == {"00.png": {"place": "out"}}
    user.keys(digits["big"], digits["old"], digits["red"], digits["toy"], digits["old"])
    assert exported(user) == {
        "00.png": {"kind": "toy", "tags": '["big","old"]', "place": "out"},
        "01.png": {"tags": '["old","red"]'},
    }


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    """An invoice of three pages, with its total on the last."""
    folder, (data, wanted) = tmp_path_factory.mktemp("extracted"), invoice(TUNED["harbour"], lines=45)
    (folder / "a.pdf").write_bytes(data)
    schema = "vendor STRING, date DATE, total DECIMAL(12,2), items ARRAY<STRUCT<description: STRING, quantity: INT>>"
    invoke("extract", folder / "a.pdf", "--schema", schema, "--ocr", "none", "--no-spark", "-o", folder / "out.csv")
    invoke("report", folder / "out.csv", "--ocr", "none")
    return folder, wanted


def test_text_stays_readable_and_buttons_large_enough(user, tmp_path, extracted):
    page = {**dict.fromkeys(PAGE_COLUMNS), "markdown": "A long line of prose. " * 9, "confidence": 0.5}
    for rows in [{**chosen("kind", "food", KINDS), **billed(1.5)}], [page], None:
        opened(user, tmp_path, rows) if rows else user.open(extracted[0] / "out.html")
        user.press(user.rows.first.locator(".picture"))
        assert user.rows.first.locator(".value").first.bounding_box()["width"] > 180
        assert user.is_on_screen(user.page.locator("#zoom-close"))
        sizes = "all => all.map(node => Math.min(node.offsetHeight, node.offsetWidth))"
        assert min(user.page.locator("button:visible:not(.word)").evaluate_all(sizes)) >= (38 if user.is_touch else 22)
        assert user.page.evaluate("document.documentElement.scrollWidth") <= user.page.viewport_size["width"]


def test_values_are_outlined_and_a_click_on_a_word_corrects_a_field(user, extracted):
    folder, wanted = extracted
    user.open(folder / "out.html")

    def word(text):
        return user.page.locator(f".word[title={json.dumps(text, ensure_ascii=False)}]")

    user.press(user.field("a.pdf", "total").locator(".answer"))
    outline, printed = user.page.locator(".outline.active"), word(f"£{float(wanted['total']):,.2f}").last
    assert user.is_on_screen(outline) and outline.bounding_box() == pytest.approx(printed.bounding_box(), abs=1)
    assert user.page.locator(".outline").count() == 3 + 2 * 45
    other = user.page.locator(".sheet").last.locator('.word[title^="£"]').first
    user.press(other)

    user.page.select_option("#zoom-field", "date")
    due = datetime.date.fromisoformat(wanted["due_date"])
    user.press(word(f"{due:%b}").first)
    user.page.select_option("#zoom-field", "vendor")
    for text in "Supplies", "Ltd", "Marine", "Ltd":
        user.press(word(text).first)

    user.page.select_option("#zoom-field", "items")
    user.press('[aria-label="items[44].quantity"]')
    assert user.is_on_screen(outline)
    user.type("many\n")
    assert "whole number" in user.page.text_content(".invalid .hint")
    user.type("77")
    user.press('[aria-label="items[0].description"]')
    user.press(word("Leith").first)
    user.act("a.pdf", "Accept")
    (line,) = lines(labels := user.export())
    amount = other.get_attribute("title").strip("£").replace(",", "")
    assert (line["vendor"], line["date"], float(line["total"])) == ("Marine Supplies", str(due), float(amount))
    items = json.loads(line["items"])
    assert (items[0]["description"], items[44]["quantity"]) == ("Leith", "77")
    assert sparkvlm.evaluate(folder / "out.csv", labels).scores["items"].line_items.right == 43


def test_users_text_stays_text_in_the_page_and_in_its_csv(user, tmp_path):
    rows = [{**chosen("kind", kind, [MARKUP, FORMULA]), **billed(-1.5)} for kind in (MARKUP, MARKUP, FORMULA)]
    out = opened(user, tmp_path, rows)
    user.press(user.row("01.png").locator(".choice", has_text="HYPERLINK"))
    for name in "00.png", "01.png", "02.png":
        user.act(name, "Accept")
    assert (user.texts(".correction"), user.texts(".answer")[0], user.page.title()) == ([FORMULA], MARKUP, out.name)
    with (labels := user.export("#export-csv")).open(encoding="utf-8-sig", newline="") as file:
        cells = [(line["kind"], line["bill.total"]) for line in csv.DictReader(file)]
    assert cells == [(MARKUP, "-1.5"), (f"'{FORMULA}", "-1.5"), (f"'{FORMULA}", "-1.5")]
    assert "kind: 2 of 3 right" in invoke("evaluate", out, "--labels", labels)
    before = exported(user)
    user.in_menu("#clear-all")
    assert (user.import_(labels), exported(user)) == ("Imported 9 label(s).", before)

    opened(user, tmp_path, rows, "--labels", labels)
    assert user.page.locator(".score circle title").first.text_content() == "above 0.600: 100% of rows, 67% right"
    user.page.select_option("#problem", "wrong")
    assert user.texts(".fault") == [f"labelled {FORMULA}"]


def test_a_spreadsheets_labels_are_imported_by_the_ends_of_their_paths(user, tmp_path):
    opened(user, tmp_path, [chosen("kind", "food", KINDS)] * 3)
    (labels := tmp_path / "mine.csv").write_text('File;Label\r\n00.png;Food\r\n./01.png;"toy"\r\n02.png;\r\n9.png;toy')
    assert user.import_(labels) == (
        "Imported 2 label(s). Left out 1 that have no value under an answer's name; 1 that fit no row."
    )
    assert user.states() == {"00.png": "accepted", "01.png": "corrected"}
    (labels := tmp_path / "mine.jsonl").write_text("path,label")
    assert user.import_(labels) == "mine.jsonl was not imported. Each line must be a JSON object."
    (labels := tmp_path / "mine.csv").write_text("file,label\n00.png,caf\u00e9", encoding="cp1252")
    assert "It is not UTF-8" in user.import_(labels)


@pytest.mark.parametrize("user", ["laptop"], indirect=True)
def test_an_import_takes_the_labels_beside_an_outputs_answers(user, tmp_path):
    opened(user, tmp_path, [chosen("kind", "food", KINDS)] * 3)
    (labels := tmp_path / "mine.csv").write_text("path,kind,label\n00.png,food,toy\n01.png,food,\n02.png,food,food")
    user.import_(labels)
    assert user.states() == {"00.png": "corrected", "02.png": "accepted"}


@pytest.mark.parametrize("user", ["laptop"], indirect=True)
def test_the_order_stays_and_the_filters_say_what_is_shown_after_a_reload_or_back(user, tmp_path):
    opened(user, tmp_path, [chosen("kind", kind, KINDS) for kind in KINDS * 4])
    first = user.texts(".name")
    user.page.select_option("#order", "random")
    assert (sample := user.texts(".name")) != first
    user.page.reload()
    assert user.texts(".name") == sample
    user.page.select_option("#label", "kind: toy")
    user.open(tmp_path / "00.png")
    user.page.go_back()
    shown = user.page.input_value("#order"), user.page.input_value("#label"), user.texts(".name")
    assert shown == ("random", "", sample)


@pytest.mark.parametrize("user", ["laptop"], indirect=True)
def test_paging_orders_and_errors_among_ten_thousand_rows(user, tmp_path):
    blank = {"answer": None, "logprob": None, "error": None, "error_kind": None}
    rows = [{**blank, "path": f"{at}.png", "answer": f"row {at}", "logprob": -at / 1e4} for at in range(10_000)]
    rows += [{**blank, "path": "b", "error": "Gone", "error_kind": kind} for kind in ("timeout", *["html_page"] * 2)]
    pd.DataFrame(rows).to_parquet(tmp_path / "out.parquet")
    invoke("report", tmp_path / "out.parquet")
    user.open(tmp_path / "out.html")
    assert user.texts(".answer") == [f"row {9999 - at}" for at in range(100)]
    user.press("#next")
    assert user.texts(".answer")[0] == "row 9899"
    user.page.select_option("#order", "random")
    assert 4000 < sum(int(text[4:]) for text in user.texts(".answer")) / 100 < 6000
    user.press("text=html_page: 2")
    assert user.texts(".fault") == ["Gone"] * 2


def test_marks_survive_a_reload_and_a_restart_of_firefox(tmp_path):
    def states():
        return [row.get_attribute("data-state") for row in driver.find_elements("css selector", ".entry")]

    class Opener:
        def open(self, path):
            driver.navigate(path.as_uri())

    rows = [{**chosen("kind", "food", KINDS), **billed(1.5)}] * 3
    with browsers.firefox(tmp_path / "profile") as driver:
        opened(Opener(), tmp_path, rows)
        driver.find_element("css selector", "body").send_keys("a2c")
        driver.find_element("css selector", ".editor input").send_keys("7.25")
        driver.find_elements("css selector", "[data-action=accept]")[1].click()
        driver.refresh()
        assert states() == ["accepted", "corrected", ""]
    with browsers.firefox(tmp_path / "profile") as driver:
        opened(Opener(), tmp_path, rows)
        corrections = [node.text for node in driver.find_elements("css selector", ".correction") if node.text]
        assert (states(), corrections) == (["accepted", "corrected", ""], ["furniture", "7.25"])
