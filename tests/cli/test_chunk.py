"""`sparkvlm chunk`, with Spark and without it."""

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.cli.helpers import invoke, lines, written
from tests.parsed_pages import SCHEMA, failed, heading, manual, page, sentence, write_pages
from tests.support import E5, checkpoint, tiny

BERT = checkpoint("tiny_bert")
EMBED, PLAIN = ["--embed", BERT], ["--tokenizer", BERT, "--no-spark"]


def chunks_in(path):
    return written(path, "path", "chunk_index")


def vector(row, model=None):
    (result,) = (model or tiny("tiny_bert")).embed(["\n".join([*row["headings"], row["text"]])])
    assert (result.finish_reason, result.prompt_tokens) == ("stop", row["tokens"])
    return pytest.approx(result.embedding, abs=1e-6)


def test_each_night_replaces_a_changed_documents_chunks_and_embeds_only_the_new_ones(tmp_path, mode):
    pages, output = tmp_path / "pages.parquet", tmp_path / "chunks.parquet"

    def night(*rows):
        said = invoke("chunk", write_pages(pages, rows), "-o", output, *EMBED, "--prune", *mode)
        return said, chunks_in(output)

    _, first = night(*manual(range(40)), *manual([50], "b.pdf"), *manual([60], "c.pdf"))
    assert len(first) == 42 and all(row["prompt_tokens"] for row in first)
    # Most of the chunks go, far more than --max-prune allows of keys, and the others move by a page.
    said, second = night(*manual([99, 0, 1]), failed(4), *manual([50], "b.pdf"))
    assert "after 1 done earlier. Pruned 1" in said and "missing_page: 1" in said
    assert [(row["path"], row["page"], row["error_kind"], row["missing_pages"]) for row in second] == [
        *(("a.pdf", number, None, 1) for number in (1, 2, 3)),
        ("a.pdf", 4, "missing_page", 1),
        ("b.pdf", 1, None, 0),
    ]
    assert [row["chunk_id"] for row in second[1:3]] == [row["chunk_id"] for row in first[:2]]
    assert [bool(row["prompt_tokens"]) for row in second[:3]] == [True, False, False]
    assert second[1]["boxes"][0]["page"] == 2 and second[4]["sparkvlm_time"] == first[40]["sparkvlm_time"]
    assert all(list(row["embedding"]) == vector(row) for row in second if not row["error"])


def test_vectors_from_a_redo_with_other_settings_are_not_used_again(tmp_path):
    def night(rows, *flags):
        pages = write_pages(tmp_path / "pages.parquet", rows)
        invoke("chunk", pages, "-o", tmp_path / "out", *EMBED, "--no-spark", *flags)
        return chunks_in(tmp_path / "out")[0]

    first = night([*manual([1]), failed(2)])
    redone = night([*manual([1]), failed(2)], "--redo", "missing_page", "--omit-headings")
    assert redone["chunk_id"] == first["chunk_id"] and list(redone["embedding"]) != vector(first)
    assert list(night(manual([1, 2]), "--resume")["embedding"]) == vector(first)


def test_an_export_is_in_reading_order_and_has_the_keys_and_kept_columns(tmp_path):
    rows = [
        page(1, *(item for n in range(12) for item in (heading(f"Part {n}"), sentence(n, 4))), path=p) for p in "ab"
    ]
    frame = pa.Table.from_pylist(rows, SCHEMA).append_column("shelf", pa.array([7, 8])).to_pandas()
    frame.assign(owner="Ann").to_parquet(pages := tmp_path / "pages.parquet")
    invoke("chunk", pages, "-o", tmp_path / "out.jsonl", *PLAIN, "--key", "shelf", "--key", "path", "--keep", "owner")
    found = lines(tmp_path / "out.jsonl")
    assert [(row["shelf"], row["text"]) for row in found] == [(s, sentence(n, 4)) for s in "78" for n in range(12)]
    assert found[0]["owner"] == "Ann" and "embedding" not in found[0]


def test_a_document_may_be_spread_over_a_delta_tables_files(tmp_path):
    for row in [*manual([1, 2]), *manual([3], "gone.pdf")]:
        write_deltalake(tmp_path / "pages", pa.Table.from_pylist([row], SCHEMA), mode="append")
    DeltaTable(tmp_path / "pages").delete("path = 'gone.pdf'")
    invoke("chunk", tmp_path / "pages", "-o", tmp_path / "out", *PLAIN)
    assert [(row["text"], row["error"]) for row in chunks_in(tmp_path / "out")] == [
        (sentence(n, 4), None) for n in (1, 2)
    ]


def test_the_guards_of_a_job_hold(tmp_path):
    pages, run = tmp_path / "pages.parquet", ["chunk", tmp_path / "pages.parquet", "-o", tmp_path / "out", *PLAIN]
    write_pages(pages, [row for n in range(20) for row in manual([n], f"{n}.pdf")])
    invoke(*run)
    assert "exists already" in invoke(*run, ok=False)
    assert "differ from this run in their settings" in invoke(*run, "--resume", "--max-tokens", 50, ok=False)
    write_pages(pages, manual([0], "0.pdf"))
    assert "prune would remove 19 of the 20 keys" in invoke(*run, "--prune", ok=False)
    assert len(chunks_in(tmp_path / "out")) == 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*PLAIN, "--max-tokens", 65], "reads no more than 64 tokens"),
        ([*PLAIN, "--max-tokens", 5], "must be from"),
        ([*PLAIN, *EMBED], "Remove --tokenizer"),
        ([*PLAIN, "--precision", "int8"], "Pass --embed"),
        ([*PLAIN, "--key", "name"], "has no column 'name'"),
        ([*PLAIN, "--keep", "confidence"], "has a column 'confidence' of its own"),
        (["--embed", checkpoint("tiny_siglip")], "is no text embedder"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, message):
    pages = write_pages(tmp_path / "pages.parquet", manual([1]))
    assert message in invoke("chunk", pages, "-o", tmp_path / "out", *flags, ok=False)


def test_an_input_that_is_not_parsed_pages_is_refused(tmp_path):
    pd.DataFrame({"path": ["a"], "text": ["b"]}).to_parquet(tmp_path / "ocr.parquet")
    assert "no column 'markdown'" in invoke("chunk", tmp_path / "ocr.parquet", "-o", tmp_path / "out", *PLAIN, ok=False)
    assert "Run `sparkvlm parse` first" in invoke("chunk", tmp_path / "a.pdf", "-o", tmp_path / "out", *PLAIN, ok=False)


@pytest.mark.real_weights(E5)
def test_chunks_fit_by_the_publishers_tokenizer_with_the_prefix_and_headings(tmp_path):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    reference = Tokenizer.from_file(hf_hub_download(E5, "tokenizer.json"))
    reference = reference.compile() if hasattr(reference, "compile") else reference
    rows = [page(1, heading("Antidisestablishmentarianism, 2024"), "3.14159 naïve 港湾 " * 200, sentence(1, 300))]
    pages = write_pages(tmp_path / "pages.parquet", rows)
    invoke("chunk", pages, "-o", tmp_path / "out", "--embed", E5, "--max-tokens", 64, "--no-spark")
    for row in chunks_in(tmp_path / "out"):
        ids = reference.encode(f"passage: {row['headings'][0]}\n{row['text']}", add_special_tokens=True).ids
        assert len(ids) == row["tokens"] == row["prompt_tokens"] <= 64
