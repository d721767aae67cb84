import pytest
from pyspark.ml import Pipeline

import sparkvlm
from sparkvlm import annotator, functions
from sparkvlm.base import DocumentAssembler, ImageAssembler
from tests.support import checkpoint, encoded, picture, tiny

# Compiling each small query took a quarter of a job's time. The README's job and a few others still do it.
INTERPRETED = {"spark.sql.codegen.wholeStage": "false", "spark.sql.codegen.factoryMode": "NO_CODEGEN"}
# For sessions of many small queries.
MANY_QUERIES = {
    **INTERPRETED,
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": 1,
    "spark.ui.retainedJobs": 50,
    "spark.ui.retainedStages": 50,
}
STAGES = {
    "tiny_smolvlm": annotator.SmolVLMTransformer,
    "qwen2vl": annotator.Qwen2VLTransformer,
    "phi3v": annotator.Phi3Vision,
    "evabyte": annotator.EvaByteTransformer,
    "tiny_qwen25vl": annotator.Qwen2VLTransformer,
    "tiny_qwen3vl": annotator.Qwen3VLTransformer,
    "tiny_gpt2": annotator.GPT2Transformer,
}


def stage(family="qwen2vl", **params):
    defaults = {"inputCols": "input", "outputCol": "answer", "precision": "fp32", "maxOutputLength": 6}
    return STAGES[family].pretrained(checkpoint(family)).setParams(**{**defaults, **params})


def embeddings(**params):
    made = annotator.ImageEmbeddings.pretrained(checkpoint("tiny_clip"))
    return made.setParams(**{"inputCols": "input", "outputCol": "vec", "precision": "fp32", **params})


def classifier(**params):
    made = annotator.CLIPForZeroShotClassification.pretrained(checkpoint("tiny_clip"))
    return made.setParams(**{"inputCols": "input", "outputCol": "label", "precision": "fp32", **params})


def assembler(**params):
    return ImageAssembler(**{"inputCol": "content", "outputCol": "input", **params})


def documents(**params):
    return DocumentAssembler(**{"inputCol": "text", "outputCol": "input", **params})


def fitted(df, *stages):
    return Pipeline(stages=list(stages)).fit(df)


def run(df, *stages):
    """The rows, in the order of their `id`."""
    return sorted(fitted(df, *stages).transform(df).collect(), key=lambda row: row.id)


def images(count):
    return [encoded(picture(seed, (56, 56))) for seed in range(count)]


def table(spark, files, prompts=None):
    rows = [(at, f"file{at}", data, prompts[at] if prompts else "What?") for at, data in enumerate(files)]
    return spark.createDataFrame(rows, "id int, path string, content binary, text string")


def texts(rows, column="answer"):
    return [row[column][0].result for row in rows]


def expected(files, precision="fp32"):
    requests = [sparkvlm.Request("What?", [data]) for data in files]
    return [result.text for result in tiny("qwen2vl", precision=precision).generate(requests, max_new_tokens=6)]


def embedded(item):
    (result,) = tiny("tiny_clip").embed([item if isinstance(item, str) else sparkvlm.Request(None, [item])])
    return pytest.approx(result.embedding, abs=1e-6)


def generated(image="content", **options):
    return functions.generate(
        image, "What?", checkpoint("qwen2vl"), **{"precision": "fp32", "max_new_tokens": 6, **options}
    )


def read(spark, path):
    return spark.read.parquet(str(path)).orderBy("id").collect()
