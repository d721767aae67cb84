"""`sparkvlm.duplicates` and `sparkvlm.search`. The Connect scenario runs `check_shards` and `check_search` too."""

import numpy as np
import pytest

import sparkvlm
from tests.cli.helpers import invoke, lines
from tests.spark.helpers import assembler, classifier, embeddings, fitted, images, table
from tests.support import checkpoint, tiny
from tests.vectors import clustered, moved


def check_shards(spark):
    vectors = clustered(300)
    cells = [*vectors.tolist(), *moved(vectors[:100], 0.97).tolist(), None, [], [0.0] * 128, [None] * 128]
    rows = [(at // 2, at % 2, cell, at if at < 350 else None) for at, cell in enumerate(cells)]
    df = spark.createDataFrame(rows, "`a.b` int, part int, v array<double>, rank int")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparkvlm.spark.vectors._ONE_TASK_ROWS", 100)
        patch.setattr("sparkvlm.spark.vectors._SHARD_ROWS", 150)
        found = sparkvlm.duplicates(df, ["a.b", "part"], threshold=0.9, prefer="rank").drop("v").collect()
    found.sort(key=lambda row: row[:2])
    kept = [*range(300, 350), *range(50, 350), *range(50, 100), *range(400, 404)]
    assert [row.duplicate_group for row in found] == [f"{at // 2}#{at % 2}" for at in kept]
    assert [row.keep for row in found] == [at == row for at, row in enumerate(kept)]
    assert [row.group_size for row in found] == [*[2] * 100, *[1] * 200, *[2] * 100, *[1] * 4]
    assert [row.similarity for row in found] == [
        pytest.approx(1 if at == row else 0.97, abs=1e-5) if at < 400 else None for at, row in enumerate(kept)
    ]


def check_search(spark):
    *vectors, query = (item.embedding for item in tiny("tiny_clip").embed(["a dog", "a cup", "a rocket", "a cat"]))
    rows = [*enumerate(vectors), (3, None), (4, [0.0] * len(query))]
    df = spark.createDataFrame(rows, "id int, embedding array<float>")
    right = sorted(((np.dot(vector, query), at) for at, vector in enumerate(vectors)), reverse=True)
    found = sparkvlm.search(df, "a cat", model=tiny("tiny_clip")).collect()
    assert [(row.similarity, row.id) for row in found] == [(pytest.approx(s, abs=1e-5), at) for s, at in right]
    return df


def test_groups_are_found_across_shards_and_no_row_is_lost(spark):
    check_shards(spark)


def test_search_ranks_the_rows_that_have_a_vector(spark):
    df = check_search(spark)
    assert sparkvlm.search(df.where("id = 3"), "a cat").collect() == []
    with pytest.raises(ValueError, match="does not say which model"):
        sparkvlm.search(df, "a cat")
    with pytest.raises(ValueError, match="Several rows have the key"):
        sparkvlm.duplicates(df.union(df), "id", threshold=1)
    with pytest.raises(TypeError, match="Spark DataFrame"):
        sparkvlm.duplicates("vectors.parquet")


@pytest.mark.only_on(4)
def test_an_output_tells_its_model_and_key_and_the_command_agrees(spark, tmp_path):
    files = images(3)
    df, output = table(spark, [*files, files[1], b"junk"]), str(tmp_path / "out")
    pipeline = fitted(df, assembler(), classifier(choices=["a", "b"]), embeddings())
    sparkvlm.write(pipeline, df, output, key="id")
    stored = spark.read.parquet(output)
    assert [row.id for row in sparkvlm.search(stored, image=files[1], k=2).collect()] == [1, 3]
    names = ["id", "duplicate_group", "group_size", "keep", "similarity"]
    found = sorted(map(tuple, sparkvlm.duplicates(stored, threshold=1).select(names).collect()))
    assert [row[1] for row in found] == ["0", "1", "2", "1", "4"]
    invoke("duplicates", output, "--threshold", 1, "-o", tmp_path / "groups.jsonl")
    assert sorted(tuple(map(row.get, names)) for row in lines(tmp_path / "groups.jsonl")) == found
    with pytest.raises(ValueError, match="another model"):
        sparkvlm.search(stored, "a cat", model=checkpoint("tiny_siglip"))
