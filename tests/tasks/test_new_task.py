"""A task and a backend that exist only in this file work by every route, once they are registered."""

import colorsys
import functools
from dataclasses import dataclass
from operator import attrgetter

import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageStat
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import Request, Result, RowError, functions
from sparkvlm.backends import registry
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.base import ImageAssembler, LightPipeline
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.request import failure, images_of
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.tasks.columns import OutputColumn, array_of
from sparkvlm.tasks.task import Task
from tests.cli.helpers import invoke
from tests.support import encoded

NAME = "mean-colour"


@dataclass(frozen=True, kw_only=True)
class ColourOptions(OptionGroup):
    colour_space: "str" = option("rgb", "The space that the mean is given in", choices=("rgb", "hsv"))


@dataclass(frozen=True, kw_only=True)
class MeanColour(Task, ColourOptions):
    """The text is the strongest of red, green and blue. The payload is the mean."""

    noun = "a mean colour"
    annotation_type = "category"

    def columns(self, prefix, row_choices):
        return [OutputColumn(f"{prefix}mean", array_of("double"), attrgetter("payload"))]


class Averager:
    def answer(self, requests, task):
        for request in requests:
            try:
                (picture,) = task.reader.row_pictures(images_of(request), 1)
            except RowError as error:
                yield [failure(error)]
                continue
            mean = [value / 255 for value in ImageStat.Stat(picture.rgb()).mean]
            name = ("red", "green", "blue")[mean.index(max(mean))]
            mean = list(colorsys.rgb_to_hsv(*mean)) if task.colour_space == "hsv" else mean
            yield [Result(text=name, finish_reason="stop", payload=mean)]


@dataclass(frozen=True)
class ColourMeter(Descriptor):
    name, tasks = NAME, (MeanColour,)

    def open(self, context):
        return Averager()


class MeanColourStage(Annotator, task=MeanColour, options=(ColourOptions,)):
    _reads = ("image",)

    def _backend(self):
        return ColourMeter()


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    resolvers = [lambda name, *_: ColourMeter() if name == NAME else None, *registry.RESOLVERS]
    monkeypatch.setattr(registry, "RESOLVERS", resolvers)


def half_black(colour):
    image = Image.new("RGB", (8, 8))
    image.paste(colour, (0, 0, 8, 4))
    return encoded(image)


FILES = [half_black((255, 0, 0)), half_black((0, 0, 255)), b"no image"]
RGB = [("red", [0.5, 0, 0], None), ("blue", [0, 0, 0.5], None), (None, None, "not_an_image")]
HSV = [("red", [0, 1, 0.5], None), ("blue", [2 / 3, 1, 0.5], None), (None, None, "not_an_image")]
LABELS = [{"id": 0, "label": "red"}, {"id": 1, "label": "green"}]


@pytest.fixture
def photos(spark):
    return spark.createDataFrame(list(enumerate(FILES)), "id int, content binary").repartition(2)


def pipeline(**params):
    stage = MeanColourStage(inputCols="image", outputCol="colour", **params)
    return PipelineModel([ImageAssembler(inputCol="content", outputCol="image"), stage])


def as_columns(rows):
    return [(row["answer"], row["mean"], row["error_kind"]) for row in rows]


def test_model():
    model, requests = sparkvlm.load(NAME), [Request(None, [file]) for file in FILES]
    results = model.generate(requests, colour_space="hsv")
    assert [(item.text or None, item.payload, item.error_kind) for item in results] == HSV
    with pytest.raises(RowError, match="Row 2: "):
        list(model.generate(requests, on_error="fail"))
    with pytest.raises(ValueError, match="temperature has no effect on a mean colour"):
        model.generate(requests, temperature=0.5)
    with pytest.raises(ValueError, match="colour_space must be one of rgb, hsv"):
        model.generate(requests, colour_space="lab")
    with pytest.raises(ValueError, match="mean-colour gives no vectors"):
        model.embed(requests)


def test_command(tmp_path):
    (tmp_path / "in").mkdir()
    for at, file in enumerate(FILES):
        (tmp_path / "in" / f"{at}.png").write_bytes(file)
    invoke("run", tmp_path / "in", "-m", NAME, "--no-spark", "-o", tmp_path / "out")
    assert as_columns(pq.read_table(tmp_path / "out").sort_by("path").to_pylist()) == RGB


def test_column_function_and_sql(spark, photos):
    functions.register(spark, "mean_colour", NAME)
    calls = functions.generate("content", model=NAME, colour_space="hsv"), F.expr("mean_colour(content)")
    rows = sorted(photos.select("id", *calls).collect())
    assert (as_columns(row[1] for row in rows), as_columns(row[2] for row in rows)) == (HSV, RGB)


@pytest.mark.only_on(4)
def test_stage_write_and_evaluate(spark, photos, tmp_path):
    write = functools.partial(sparkvlm.write, df=photos, table_or_path=tmp_path / "out", key="id", resume=True)
    assert write(pipeline(colourSpace="hsv")).errors_by_kind == {"not_an_image": 1}
    rows = spark.read.parquet(str(tmp_path / "out")).orderBy("id").collect()
    assert [(row.colour[0].result or None, row.colour_mean, row.error_kind) for row in rows] == HSV
    assert {(row.colour[0].annotatorType, row.colour[0].metadata["model"]) for row in rows} == {("category", NAME)}
    assert sparkvlm.evaluate(tmp_path / "out", LABELS, key="id").accuracy == 0.5
    with pytest.raises(ValueError, match="differ from this run in their settings"):
        write(pipeline())
    (tmp_path / "a.png").write_bytes(FILES[1])
    assert LightPipeline(pipeline()).fullAnnotateImage(str(tmp_path / "a.png"))[0]["colour"][0].result == "blue"
