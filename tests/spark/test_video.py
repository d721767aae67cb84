import pytest
from pyspark.ml import Pipeline

import sparkvlm
from sparkvlm.annotator import CLIPForZeroShotClassification, ImageEmbeddings
from sparkvlm.base import ImageAssembler
from sparkvlm.functions import generate
from sparkvlm.images.reader import Reader
from tests.support import checkpoint, encoded, one, tiny
from tests.videos import SHOWN, clip, nearest_photo, needs_ffmpeg, photo

pytestmark = [needs_ffmpeg, pytest.mark.only_on(3)]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "clip.mp4").write_bytes(clip())
    (folder / "cat.png").write_bytes(encoded(photo("cat")))
    return folder


def test_the_assembler_gives_a_row_to_each_frame_of_bytes(spark):
    table = spark.createDataFrame([(clip(),)], "image binary")
    assert "seconds" not in ImageAssembler(pages="each").transform(table).columns
    found = ImageAssembler(pages="each", fps=1, outputCol="frame").transform(table).collect()
    pictures = [Reader().pictures(bytes(row.frame[0].result))[0] for row in found]
    assert [(row.page, row.seconds, row.frame[0].metadata["seconds"]) for row in found] == [
        (at + 1, at, f"{at}.0") for at in range(8)
    ]
    assert [(item.frame.seconds, nearest_photo(item.rgb())) for item in pictures] == list(enumerate(SHOWN))


def test_a_label_does_not_take_the_place_of_a_frames_time(spark):
    table = spark.createDataFrame([(clip(),)], "image binary")
    frames = ImageAssembler(pages="together", maxFrames=2, outputCol="frames").transform(table)
    stage = CLIPForZeroShotClassification.pretrained(str(checkpoint("tiny_siglip"))).setInputCols("frames")
    (row,) = stage.setOutputCol("grade").setCandidateLabels(["firsts", "seconds"]).transform(frames).collect()
    assert [(item.metadata["seconds"], "label_seconds" in item.metadata) for item in row.grade] == [
        ("0.0", True),
        ("7.0", True),
    ]


def test_write_shares_a_video_among_tasks_and_resumes(spark, folder, tmp_path):
    with pytest.warns(UserWarning, match="videos=True"):
        assert sparkvlm.list_images(spark, folder).count() == 1
    files = sparkvlm.list_images(spark, folder, videos=True)
    assembler = ImageAssembler(inputCol="path", outputCol="image", allowedRoots=[str(folder)], pages="each", fps=2)
    embedder = ImageEmbeddings.pretrained(str(checkpoint("tiny_siglip"))).setInputCols("image").setOutputCol("vector")
    model, output = Pipeline(stages=[assembler, embedder]).fit(files), str(tmp_path / "out")
    assert sparkvlm.write(model, files, output, key="path").rows == 17
    assert sparkvlm.write(model, files, output, key="path", resume=True).rows == 0
    found = spark.read.parquet(output).orderBy("path", "page").collect()
    assert [(row.page, row.seconds, row.error) for row in found] == [
        (1, None, None),
        *((at + 1, at / 2, None) for at in range(16)),
    ]


def test_the_column_function_takes_a_whole_clip(spark, folder):
    options = {"pages": "together", "max_frames": 2, "max_new_tokens": 3, "image_detail": "low"}
    said = generate("path", "What?", checkpoint("qwen2vl"), precision="fp32", allowed_roots=[str(folder)], **options)
    (row,) = spark.createDataFrame([("clip.mp4",)], "path string").select(said.alias("said")).collect()
    expected = one(tiny("qwen2vl"), sparkvlm.Request("What?", [clip()]), **options)
    assert (row.said.error, row.said.prompt_tokens) == (None, expected.prompt_tokens)
