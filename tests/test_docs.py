"""Every Python example in the manual runs, on tiny checkpoints and a mock server, and every link leads somewhere."""

import json
import logging
import re
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.mock_server import MODEL, chat_server
from tests.ocr_models import publishers_layout
from tests.pdfs import DUES, PROSE, doctags_checkpoint
from tests.support import E5, GRANITE, ROOT, SIGLIP, SMOLVLM, SMOLVLM2, SMOLVLM_500M, VIT, checkpoint

PAGES = {path.name: path for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
# The examples that are not run: a page, a text that only that example has, and the reason.
NOT_RUN = [
    ("documents.md", "SentenceDetector", "It needs Spark NLP's jar, which the session would have to download."),
]
PHOTOS = 4  # in examples/images


def tokens_in(page):
    return MarkdownIt("commonmark").enable("table").parse(PAGES[page].read_text(encoding="utf-8"))


def examples_in(page):
    """Blank lines keep each example at its place in the page, so that a traceback gives the right line."""
    fences = [token for token in tokens_in(page) if token.type == "fence" and token.info.strip() in ("python", "py")]
    return ["\n" * (fence.map[0] + 1) + fence.content for fence in fences]


def reply_to(request):
    """A valid reply to any of the examples' questions."""
    if request.schema is None:
        return "A photo."
    fields = request.schema["properties"]
    return {
        name: rule["enum"][0] if "enum" in rule else 1 if "integer" in json.dumps(rule) else "a cat"
        for name, rule in fields.items()
    }


@pytest.fixture(scope="module")
def tiny_models(tmp_path_factory):
    return {
        SMOLVLM: checkpoint("tiny_smolvlm"),
        SMOLVLM_500M: checkpoint("tiny_smolvlm"),
        SMOLVLM2: checkpoint("tiny_smolvlm"),
        SIGLIP: checkpoint("tiny_siglip"),
        VIT: checkpoint("tiny_vit"),
        E5: checkpoint("tiny_bert"),
        GRANITE: doctags_checkpoint(tmp_path_factory.mktemp("parser") / "model"),
    }


@pytest.fixture
def tiny_hub(tiny_models, tmp_path_factory, monkeypatch):
    """The hub serves tiny checkpoints under the real names. A cache of their own keeps them from the other tests."""

    def download(name, **_):
        if "PP-OCR" in name:  # which is small enough to run as it is
            return str(publishers_layout(tmp_path_factory.mktemp("ocr")) / name.partition("/")[2])
        return str(tiny_models[name])

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path_factory.getbasetemp() / "docs_cache"))


@pytest.fixture
def run_page(spark, tiny_hub, tmp_path, monkeypatch, capsys):
    """Return a function that runs a page's examples in order, and gives their variables and what they printed."""
    # Starting a session again would apply the default settings to the one that all tests share.
    monkeypatch.setattr("sparkvlm.start", lambda: spark, raising=False)
    monkeypatch.setattr(logging, "basicConfig", lambda: None)
    logger = logging.getLogger("sparkvlm")
    level = logger.level

    def run(page):
        variables = {}
        stand_ins = {
            # The JVM has its own working directory, so the paths are made absolute.
            '"examples/': f'"{ROOT.as_posix()}/examples/',
            '"out/': f'"{tmp_path.as_posix()}/',
            "http://localhost:8000/v1": server.url,
            "Qwen/Qwen2.5-VL-72B-Instruct": MODEL,
        }
        for code in examples_in(page):
            if not any(page == name and text in code for name, text, _ in NOT_RUN):
                code = re.sub("|".join(map(re.escape, stand_ins)), lambda found: stand_ins[found[0]], code)
                exec(compile(code, str(PAGES[page]), "exec"), variables)
        return SimpleNamespace(**variables, printed=capsys.readouterr().out, out=tmp_path, requests=server.seen)

    with chat_server(reply_to) as server:
        yield run
    logger.setLevel(level)
    spark.catalog.dropTempView("photos")


def assert_answered(df, column="answer"):
    """Each photo has an answer, whether `column` holds annotations or the column function's struct."""
    cells = [row[0] for row in df.select(column).collect()]
    errors = [cell[0].metadata.get("error") if isinstance(cell, list) else cell.error for cell in cells]
    assert errors == [None] * PHOTOS


def check_readme(page):
    assert len(re.findall(r"(?m)^\|.*\|\s*\[[^\]]", page.printed)) == PHOTOS


def check_video(page):
    found = [(row.seconds, row.label[0].metadata.get("error")) for row in page.frames.collect()]
    assert found == [(second, None) for second in range(8)]
    assert not page.result.error and page.result.prompt_tokens > 4 * 81


def check_cascades(page):
    assert page.model.summary.cutoff is None and "Every row goes to the second model" in page.printed
    assert [tuple(row) for row in page.answers.collect()] == [(["a drink"], "second")] * PHOTOS
    rows = page.by_hand.collect()
    assert len(rows) == PHOTOS and all(bool(row.answer) == row.unsure for row in rows)


def check_checking(page):
    score = page.found.scores["answer"]
    assert score.rows == PHOTOS and score.curve and not page.found.unmatched
    assert len(page.tuned.validationMetrics) == 2


def check_classifiers(page):
    assert_answered(page.answers, "kind")
    assert list(page.result.scores) == page.stage.getClasses()


def check_documents(page):
    rows = page.pages.orderBy("page").collect()
    assert [(row.route, row.error) for row in rows] == [("text_layer", None)] * 2
    assert [table.rows for table in rows[1].tables] == [DUES]
    (document,) = page.documents.collect()
    assert " ".join(PROSE) in document.text


def check_duplicates(page):
    assert page.drinks.count() == 3 and page.cats.first().path.endswith("chelsea.png")
    assert 1 <= page.distinct.count() <= PHOTOS


def check_embedders(page):
    assert page.label.text in ("a cat", "a dog") and -1 <= page.similarity <= 1
    vectors = page.vectors.select("photo.embedding", "words.embedding").collect()
    assert len(vectors) == PHOTOS and all(photo and words for photo, words in vectors)
    assert sorted(map(tuple, vectors)) == sorted(map(tuple, page.in_sql.collect()))
    assert page.best.text in page.passages and -1 <= page.best.similarity <= 1


def check_endpoints(page):
    assert page.result.text == "A photo."
    assert [(row.subject, row.people) for row in page.facts.collect()] == [("a cat", 1)] * PHOTOS
    assert_answered(page.captions, "said")
    assert len(page.requests) == 1 + 2 * PHOTOS


def check_errors(page):
    counts = dict(re.findall(r"\|\s*(\w+)\|\s*(\d+)\|", page.printed))
    assert counts == {"NULL": "1", "file_not_found": "1", "missing_image": "1"}


def check_fields(page):
    row = page.invoices.where("path LIKE '%harbour_01.pdf'").first()
    assert (str(row.invoice_parsed.total), row.invoice_field_source["total"].text) == ("9200.17", "£9,200.17")


def check_images(page):
    errors = {row.page: row.image[0].metadata.get("error") for row in page.pages.collect()}
    assert errors == {1: None, 2: None}


def check_learning(page):
    assert page.model.summary.after.rows == 3 and page.model.summary.unlabelled_rows == 1
    assert "Before, by zero-shot" in page.printed
    assert_answered(page.answers, "kind")


def check_long_jobs(page):
    assert (page.stats.rows, page.stats.errors) == (page.measured.rows, page.measured.errors) == (PHOTOS, 0)
    assert (page.tonight.rows, page.tonight.skipped) == (0, PHOTOS)
    assert page.redone.rows and not page.redone.errors  # a tiny model seldom stops before the length limit
    assert [row.error for row in page.spark.read.parquet(str(page.out / "answers.parquet")).collect()] == [
        None
    ] * PHOTOS
    assert_answered(page.spark.read.parquet(str(page.out / "streamed")))
    assert page.loaded.stages[1].getPrompt() == "What is this?"


def check_models(page):
    assert page.result.token_ids and page.result.error is None


def check_ocr(page):
    first, _ = page.pages.orderBy("page").collect()
    assert first.ocr_text == page.result.text == "\n".join(["Harbour dues", *PROSE])
    assert first.ocr_words[0].text == "Harbour"


def check_parameters(page):
    assert_answered(page.answers)
    assert_answered(page.checked, "said")
    assert page.result.token_ids and "NULL" not in page.printed


def check_retrieval(page):
    rows = page.spark.read.parquet(str(page.out / "index")).where("path LIKE '%.pdf'").collect()
    assert {tuple(row.headings) for row in rows} == {("Mooring",), ("Fuel",), ("Waste",), ("Animals",)}
    assert all(row.vec_embedding and "Saltness" not in row.text for row in rows) and page.best.text in page.printed


def check_spark_nlp(page):
    assert_answered(page.answers)


def check_typed_answers(page):
    assert sum(page.picked.scores.values()) == pytest.approx(1) and page.coded.text in ("A1", "B7")
    assert set(page.tagged.value) <= set(page.tagged.scores) == {"a cup", "a spoon", "a dog"}
    assert list(page.read.value) == ["main_subject", "people", "date"]
    rows = page.answers.collect()
    assert len(rows) == PHOTOS and all(row.as_listed in ("yes", "no") for row in rows)
    assert not any(answer.metadata.get("error") for row in rows for answer in row.answer)


# A page that is not here still runs.
CHECKS = {
    "README.md": check_readme,
    "cascades.md": check_cascades,
    "checking.md": check_checking,
    "classifiers.md": check_classifiers,
    "documents.md": check_documents,
    "duplicates.md": check_duplicates,
    "embedders.md": check_embedders,
    "endpoints.md": check_endpoints,
    "errors.md": check_errors,
    "fields.md": check_fields,
    "images.md": check_images,
    "learning.md": check_learning,
    "long-jobs.md": check_long_jobs,
    "models.md": check_models,
    "ocr.md": check_ocr,
    "parameters.md": check_parameters,
    "retrieval.md": check_retrieval,
    "spark-nlp.md": check_spark_nlp,
    "typed-answers.md": check_typed_answers,
    "video.md": check_video,
}


@pytest.mark.only_on(4)
@pytest.mark.parametrize("page", [page for page in PAGES if page in CHECKS or examples_in(page)])
def test_the_examples_run(page, run_page):
    if any("DocumentParser" in code for code in examples_in(page)):
        pytest.importorskip("docling_core")
    outcome = run_page(page)
    if page in CHECKS:
        CHECKS[page](outcome)


@pytest.mark.parametrize(("page", "text"), [entry[:2] for entry in NOT_RUN])
def test_each_entry_of_not_run_names_one_example(page, text):
    assert sum(text in code for code in examples_in(page)) == 1


def anchors_in(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_in(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    parts = [part for token in tokens_in(page) for part in token.children or ()]
    links = [urlsplit(address) for part in parts if (address := part.attrGet("href") or part.attrGet("src"))]
    for link in (link for link in links if not link.scheme):
        target = PAGES[page].parent / link.path if link.path else PAGES[page]
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors_in(target.name), link.geturl()
