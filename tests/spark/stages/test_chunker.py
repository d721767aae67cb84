"""DocumentChunker in a pipeline, and in a nightly `write`."""

import shutil

import pytest
from pyspark.ml import PipelineModel

import sparkvlm
from sparkvlm.annotator import DocumentChunker, DocumentParser, TextEmbeddings
from sparkvlm.base import ImageAssembler
from tests import pdfs
from tests.cli.helpers import invoke
from tests.cli.test_chunk import BERT, PLAIN, chunks_in, vector
from tests.parsed_pages import failed, manual, write_pages


def chunker(**params):
    return DocumentChunker.pretrained(BERT).setParams(**params)


def embedder():
    return TextEmbeddings.pretrained(BERT).setInputCols("chunk").setOutputCol("vec")


@pytest.fixture
def table(spark, tmp_path):
    return lambda name, *rows: spark.read.parquet(str(write_pages(tmp_path / f"{name}.parquet", rows)))


def test_a_saved_pipeline_gives_the_commands_chunks(table, tmp_path):
    pages = table("pages", *manual([1, 2]), failed(3), *manual([1], "b.pdf"))
    PipelineModel([chunker(maxTokens=50, keepCols=["route"]), embedder()]).save(str(tmp_path / "saved"))
    loaded = PipelineModel.load(str(tmp_path / "saved"))
    rows = loaded.transform(pages).orderBy("path", "chunk_index").collect()
    invoke("chunk", tmp_path / "pages.parquet", "-o", tmp_path / "out", *PLAIN, "--max-tokens", 50)
    names = ["path", "page", "chunk_id", "text", "tokens", "error", "error_kind", "missing_pages"]
    assert [[row[name] for name in names] for row in rows] == [
        [r[n] for n in names] for r in chunks_in(tmp_path / "out")
    ]
    assert loaded.stages[0].getMaxTokens() == 50 and rows[0].route == "text_layer"
    assert rows[0].vec_embedding == vector(rows[0]) and rows[0].vec[0].metadata["chunk_id"] == rows[0].chunk_id
    assert (rows[2].chunk, rows[2].vec_embedding, rows[2].error_kind) == ([], None, "missing_page")


def test_bad_wiring_is_refused(spark, table, tmp_path):
    pages = table("pages", *manual([1]))
    for stage, given, message in [
        (chunker(), pages.drop("tables"), "no column 'tables'"),
        (chunker(), spark.readStream.schema(pages.schema).parquet(str(tmp_path)), "A stream's batch"),
        (chunker(keyCols=["name"]), pages, "keyCols of"),
        (chunker(pageCol="number"), pages, "pageCol of"),
        (chunker(outputCol="text"), pages, "Set another outputCol"),
        (chunker(maxTokens=65), pages, "reads no more than 64"),
    ]:
        with pytest.raises(ValueError, match=message):
            stage.transform(given)
    with pytest.raises(ValueError, match="must be the chunker's keyCols"):
        sparkvlm.write(chunker(keyCols=["route"]), pages, str(tmp_path / "out"), key="path")
    with pytest.raises(ValueError, match="runs only the model's tokenizer"):
        chunker(precision="int8")


def test_write_replaces_a_changed_documents_chunks_and_embeds_only_the_new_ones(spark, tmp_path):
    check_chunk_nights(spark, tmp_path)


def check_chunk_nights(spark, folder):
    """Spark Connect's scenario runs this too."""
    model, output = PipelineModel([chunker(), embedder()]), str(folder / "chunks")

    def night(name, *rows):
        pages = spark.read.parquet(str(write_pages(folder / f"{name}.parquet", rows)))
        stats = sparkvlm.write(model, pages, output, key="path", keep="route", prune=True)
        return stats, spark.read.parquet(output).orderBy("path", "chunk_index").collect()

    stats, first = night("first", *manual(range(40)), *manual([50], "b.pdf"), *manual([60], "c.pdf"))
    assert stats.rows == len(first) == 42 and stats.prompt_tokens == sum(row.tokens for row in first)
    stats, second = night("second", *manual([99, 0, 1]), failed(4), *manual([50], "b.pdf"))
    assert (stats.rows, stats.skipped, stats.pruned, stats.errors_by_kind) == (4, 1, 1, {"missing_page": 1})
    assert stats.prompt_tokens == second[0].tokens
    assert [(row.path, row.page) for row in second] == [*(("a.pdf", n) for n in (1, 2, 3, 4)), ("b.pdf", 1)]
    assert [row.chunk_id for row in second[1:3]] == [row.chunk_id for row in first[:2]]
    assert all(row.vec_embedding == row.vec[0].embeddings == vector(row) for row in second if not row.error)


@pytest.mark.only_on(4)
def test_from_files_to_chunks_in_one_pipeline_or_through_the_parsers_outputs(spark, tmp_path):
    pytest.importorskip("docling_core")
    (folder := tmp_path / "files").mkdir()
    (folder / "a.pdf").write_bytes(pdfs.pdf(pdfs.prose(pdfs.PROSE[:1]), pdfs.prose(pdfs.PROSE[1:])))
    shutil.copy(folder / "a.pdf", folder / "gone.pdf")
    files = sparkvlm.list_images(spark, folder)
    files = spark.createDataFrame(files.collect(), files.schema)
    (folder / "gone.pdf").unlink()
    assembler = ImageAssembler(inputCol="path", outputCol="image", allowedRoots=[str(folder)], pages="each")
    parser = DocumentParser.pretrained(model := pdfs.doctags_checkpoint(tmp_path / "model"))
    parsing = [assembler, parser.setParams(inputCols="image", outputCol="parsed", textLayer="always", ocr="none")]

    def check(rows, kind="missing_page"):
        *good, bad = rows
        assert " ".join(row["text"] for row in good) == " ".join(pdfs.PROSE) and good[0]["confidence"] is not None
        assert {number for row in good for number in row["pages"]} == {1, 2}
        assert "(file_not_found)" in bad["error"] and bad["error_kind"] == kind
        return [row["chunk_id"] for row in good]

    whole = PipelineModel([*parsing, chunker()])
    ids = check(whole.transform(files).orderBy("path", "chunk_index").collect())
    # Here the job itself read the file, so the error stays a transient one, and the next run tries again.
    sparkvlm.write(whole, files, str(tmp_path / "whole"), key="path", version="version")
    assert check(chunks_in(tmp_path / "whole"), "file_not_found") == ids
    sparkvlm.write(PipelineModel(parsing), files, str(tmp_path / "pages"), key="path", version="version")
    sparkvlm.write(chunker(), spark.read.parquet(str(tmp_path / "pages")), str(tmp_path / "written"), key="path")
    invoke("chunk", tmp_path / "pages", "-o", tmp_path / "command", *PLAIN)
    assert check(chunks_in(tmp_path / "written")) == check(chunks_in(tmp_path / "command")) == ids
    invoke("parse", folder, "-o", tmp_path / "pages.jsonl", "-m", model, "--ocr", "none", "--no-spark")
    invoke("chunk", tmp_path / "pages.jsonl", "-o", tmp_path / "exported", *PLAIN)
    assert [row["chunk_id"] for row in chunks_in(tmp_path / "exported")] == ids
