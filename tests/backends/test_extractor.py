import json
from dataclasses import replace

import pytest

from sparkvlm.backends.answers import answer
from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.backends.extractor.descriptor import Extractor
from sparkvlm.core.options import Loading
from sparkvlm.core.request import Request
from sparkvlm.core.serving import Serving
from tests import pdfs
from tests.invoices import SCHEMA, TUNED, invoice
from tests.mock_server import MODEL, chat_server, completion, error
from tests.ocr_models import publishers_layout
from tests.support import checkpoint, encoded, printed_page, shared

LETTER = pdfs.pdf(pdfs.prose(["Total 12.50", "Date: 03/04/2025", "Signed on 7 May 2025 by Ada Lind"]))
SCAN = encoded(printed_page((600, 400), 24))


def extract(data, schema, model=None, **options):
    model = model or Extractor(ocr=None)
    task = model.task({"output_schema": schema, **options})
    model.check(task, False)
    return next(answer(model.deployed(THIS_MACHINE).open(WorkerContext()), task, [Request(None, [data])]))


def served(mock):
    return Extractor(ocr=None, model=ServedModel.of(mock.url, MODEL, Serving(request_retries=0)))


@pytest.mark.parametrize("name", sorted(TUNED.keys() - {"traiteur", "counsel"}))  # these each miss a field
def test_an_invoice_of_two_pages_is_one_result_and_needs_no_model(name, monkeypatch):
    monkeypatch.delattr("sparkvlm.backends.extractor.descriptor.LocalModel")
    data, wanted = invoice(TUNED[name], 7, lines=23)
    result = extract(data, SCHEMA, checks=["sum(items.amount) <= total", "total < 0"])
    assert json.loads(result.text, parse_float=str) == wanted
    assert [result.payload.field_source[path]["page"] for path in ("date", "items[22].amount")] == [1, 2]
    assert (result.payload.failed_checks, result.payload.accepted, result.confidence) == (["total < 0"], False, 0)


def test_a_document_with_none_of_the_fields_has_no_confidence():
    result = extract(pdfs.pdf(pdfs.prose()), "total DOUBLE")
    assert (result.value, result.confidence) == ({"total": None}, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["AzureInterior", "QualityHosting", "FlipkartInvoice", "NetpresseInvoice", "coolblue1"]
)
def test_real_invoices(name):
    (wanted,) = json.loads(shared(f"quality/invoices/{name}.json").read_bytes())
    schema = "number STRING, date DATE, total DOUBLE, lines ARRAY<STRUCT<name: STRING, qty: DOUBLE, amount: DOUBLE>>"
    *head, lines = extract(shared(f"quality/invoices/{name}.pdf").read_bytes(), schema).value.values()
    assert head == [wanted["invoice_number"].lstrip("#"), wanted["date"], wanted["amount"]]
    labelled = [
        (row["qty"], row.get("price_subtotal", row.get("price"))) for row in wanted.get("lines", ()) if "qty" in row
    ]
    assert not labelled or sorted((row["qty"], row["amount"]) for row in lines) == sorted(labelled)


@pytest.mark.slow
def test_a_sideways_scan_is_read_by_ocr_and_boxed_as_it_lies(tmp_path):
    import pypdfium2

    pytest.importorskip("cv2")
    data, wanted = invoice(TUNED["harbour"])
    scan = encoded(pypdfium2.PdfDocument(data)[0].render(2).to_pil().rotate(90, expand=True))
    model = Extractor.of(str(publishers_layout(tmp_path)), Loading())
    result, upright = extract(scan, SCHEMA, model), extract(data, SCHEMA).payload.field_source["total"]
    assert json.loads(result.text, parse_float=str) == wanted
    box = result.payload.field_source["total"]
    assert (box["left"], box["top"]) == pytest.approx((upright["top"], 1 - upright["right"]), abs=0.015)


def test_a_model_is_asked_only_where_unsure_and_believed_only_where_the_page_agrees():
    with chat_server(lambda _: {"total": "99.00", "date": said}) as mock:
        assert extract(LETTER, "total DOUBLE", served(mock)).value == {"total": 12.5} and not mock.seen
        said = "7 May 2025"
        result = extract(LETTER, "total DOUBLE, date DATE", served(mock))
        assert result.value == {"total": 12.5, "date": "2025-05-07"} and result.served_requests == 1
        assert result.payload.field_source["date"]["text"] == "7 May 2025" and "by Ada Lind" in mock.seen[0].text
        said = "8 May 2025"
        result = extract(LETTER, "total DOUBLE, date DATE", served(mock))
        assert result.value["date"] is None and result.field_reason["date"].startswith("ambiguous")


@pytest.mark.parametrize(("limit", "sent", "total"), [(None, [2048, 4096], 99), (200, [200], None)])
def test_a_model_that_reasons_gets_room_unless_the_user_set_a_limit(limit, sent, total):
    def reply(seen):
        is_cut = seen.body["max_tokens"] < 3000
        return completion("" if is_cut else {"total": "99"}, finish="length" if is_cut else "stop", reasoning="Hmm.")

    with chat_server(reply) as mock:
        result = extract(SCAN, "total DOUBLE", replace(served(mock), model_keywords={"max_new_tokens": limit}))
    assert ([seen.body["max_tokens"] for seen in mock.seen], (result.value or {}).get("total")) == (sent, total)


@pytest.mark.parametrize("limit", [None, 200])
def test_a_local_fallback_stages_default_limit_is_not_the_users(limit):
    from sparkvlm.annotator import FieldExtractorModel, Qwen2VLTransformer

    fallback = Qwen2VLTransformer.pretrained(checkpoint("qwen2vl")).setParams(maxOutputLength=limit)
    model = FieldExtractorModel(fallback=fallback, ocr="none")._backend()
    assert model._asking(model.task({"output_schema": "total DOUBLE"})).most_new_tokens == (limit or 2048)


def test_a_server_that_is_down_leaves_the_row_to_be_tried_again():
    with chat_server(lambda _: error(503)) as mock:
        assert extract(LETTER, "date DATE", served(mock)).error_kind == "server_error"


def test_without_ocr_a_scan_goes_to_the_model_and_is_not_located():
    with chat_server(lambda _: {"total": "99.00", "date": None}) as mock:
        result = extract(SCAN, "total DOUBLE, date DATE", served(mock))
    assert result.value == {"total": 99, "date": None} and len(mock.seen[0].images) == 1
    assert {name: source["located"] for name, source in result.payload.field_source.items()} == {"total": False}


@pytest.mark.slow
def test_the_default_model_is_fetched_for_such_a_scan(monkeypatch):
    monkeypatch.setattr("sparkvlm.backends.extractor.descriptor.DEFAULT_MODEL", checkpoint("tiny_smolvlm"))
    result = extract(SCAN, "total DOUBLE")
    assert result.prompt_tokens and not result.payload.accepted


def test_a_bad_file_is_that_rows_error_and_a_useless_option_is_refused():
    assert extract(b"no document", "total DOUBLE").error_kind
    with pytest.raises(ValueError, match="temperature has no effect on extraction"):
        extract(LETTER, "total DOUBLE", temperature=0.5)
