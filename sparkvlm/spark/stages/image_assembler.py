"""Image columns to IMAGE annotations, whose images stay encoded."""

from __future__ import annotations

from dataclasses import replace

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, StringType, StructType

from sparkvlm.core.options import Images, Reading
from sparkvlm.images import pages
from sparkvlm.images.reader import Reader, is_image_struct
from sparkvlm.images.video.sampling import SECONDS
from sparkvlm.jobs.columns import free_name
from sparkvlm.spark import annotations as A
from sparkvlm.spark.listing import missed_by_binary_file
from sparkvlm.spark.pages import as_sources, with_pages
from sparkvlm.spark.stages.params import Setting, string
from sparkvlm.spark.stages.stage import LightRow, Stage

_IMAGE_STRUCT = ["string", "int", "int", "int", "int", "binary"]
_PAGE_PARAMS = (
    *("pages", "pageRange", "resolution", "renderTimeout", "maxPages"),
    *("fps", "keyFrames", "maxFrames", "minFrameChange", "maxVideoBytes", "maxVideoSeconds"),
)


class ImageAssembler(Stage, public="sparkvlm.base", options=(Reading,)):
    """Makes IMAGE annotations from bytes, paths, URLs, base64, Spark's or Hugging Face's image struct, or arrays."""

    inputCol = Setting("The image column", string, "image")
    outputCol = Setting("The IMAGE column to write", string, "image_assembler")
    textCol = Setting("Each row's prompt; by default `text`, if there is such a column", string)
    originCol = Setting("Names a row of bytes in errors; by default `path`, if there is such a column", string)
    pageCol = Setting("The column for the page number, when pages is each", string, "page")
    maxPagePixels = Setting.of(Images.declared()["max_image_pixels"])

    outputAnnotatorType = A.IMAGE
    _tasks = 1  # that `write` shares a document's rendering among

    @classmethod
    def loadImagesAsBytes(cls, spark: SparkSession, path: str) -> DataFrame:
        """Read a folder as Spark's image struct with the encoded file as its data, beside binaryFile's columns."""
        files = spark.read.format("binaryFile").load(path)
        if (missed := missed_by_binary_file(spark, path)) is not None:
            files = files.unionByName(missed, allowMissingColumns=True)
        files = files.where(F.col("path").rlike(r"(?i)\.(jpe?g|png|gif|bmp|webp|tiff?|avif|hei[cf]|jp2|j2k)$"))
        sizes = [F.lit(A.UNDEFINED).alias(name) for name in ("height", "width", "nChannels", "mode")]
        image = F.struct(F.col("path").alias("origin"), *sizes, F.col("content").alias("data"))
        return files.select(image.alias("image"), "*")

    def _transform(self, dataset: DataFrame) -> DataFrame:
        field = A.find_field(dataset, self._required("inputCol"), self.uid)
        reader, kind = self._reader(), field.dataType
        sources = as_sources(A.column(field.name), isinstance(kind, ArrayType))
        if isinstance(kind, ArrayType):
            kind = kind.elementType
            if reader.paging.mode == "each":
                raise ValueError("pages='each' needs one document in a row. Explode the array, or use 'together'.")
        text = F.coalesce(self._optional(dataset, "textCol", "text"), F.lit(""))
        origin = self._optional(dataset, "originCol", "path")
        paged = any(map(self.isSet, (*_PAGE_PARAMS, "maxPagePixels")))

        is_stored = isinstance(kind, StructType) and is_image_struct(kind.names) and "data" not in kind.names
        if is_stored or isinstance(kind, StringType) or (isinstance(kind, BinaryType) and paged):
            return self._load(dataset, sources, origin, text, reader)
        if isinstance(kind, BinaryType):
            value = F.transform(sources, lambda data, at: _as_given(data, origin, at, text, reader))
        elif A.field_types(kind) == _IMAGE_STRUCT and not paged:
            structs = sources.cast("array<struct<origin:string,h:int,w:int,c:int,m:int,data:binary>>")
            value = F.transform(
                structs,
                lambda item, at: _as_given(item["data"], item["origin"], at, text, reader, *(item[k] for k in "hwcm")),
            )
        else:
            raise ValueError(
                f"{self.uid} cannot read {field.name!r}, which is {field.dataType.simpleString()}. Pass bytes, "
                "strings, a struct of bytes and path, (with no page settings) Spark's image struct, or an array."
            )
        return A.with_annotations(dataset, self._required("outputCol"), A.IMAGE, value)

    def _load(self, dataset: DataFrame, sources: Column, origin: Column, text: Column, reader: Reader) -> DataFrame:
        name = f"_pages_{self.uid}"
        number = self._required("pageCol") if reader.paging.mode == "each" else None
        if number and number.lower() in map(str.lower, dataset.columns):
            raise ValueError(f"The table has a column {number!r} already. Call setPageCol with another name.")
        dataset = with_pages(dataset, name, sources, reader, self._tasks)
        if number:
            dataset = dataset.withColumn(number, F.col(name)[0]["number"])
        if number and reader.paging.sampling.is_set:
            dataset = dataset.withColumn(free_name(SECONDS, dataset.columns), F.col(name)[0]["seconds"])

        def annotation(page: Column, at: Column) -> Column:
            about = {key: page[key] for key in ("seconds", "error_kind", "error")}
            metadata = A.string_map(image=at, page=page["number"], **about)
            return A.image_struct(page["data"], F.coalesce(page["origin"], origin), metadata, text)

        value = F.transform(F.col(name), annotation)
        return A.with_annotations(dataset, self._required("outputCol"), A.IMAGE, value).drop(name)

    def _optional(self, dataset: DataFrame, param: str, usual: str) -> Column:
        name = self._value(param)
        if not name and not any(
            item.name == usual and isinstance(item.dataType, StringType) for item in dataset.schema
        ):
            return F.lit(None).cast("string")
        return A.column(A.find_field(dataset, name or usual, self.uid).name).cast("string")

    def _input_columns(self) -> list[str]:
        return [*super()._input_columns(), self._value("textCol") or "text", self._value("originCol") or "path"]

    def _reader(self) -> Reader:
        return Reader.of(self._gather("option"))

    def _annotate(self, table: list[LightRow], kinds: dict[str, str]) -> None:
        kinds[self._required("outputCol")] = A.IMAGE
        reader = self._reader()
        if reader.paging.mode == "each":
            raise ValueError(
                "LightPipeline gives one answer for each input. Set pages to 'together', or call transform."
            )
        if not self.isSet("allowedRoots"):  # these paths are the program's, not a table's
            reader = replace(reader, access=replace(reader.access, roots=None))
        for row, located in zip(table, pages.locate(reader, ([row["#image"]] for row in table)), strict=True):
            row[self._required("outputCol")] = images = []
            for at, page in enumerate(pages.render(reader, located, as_png=True)):
                entries = {
                    "image": at,
                    "page": page.number,
                    "seconds": page.seconds,
                    "error_kind": page.error_kind,
                    "error": page.error,
                }
                metadata = {key: str(value) for key, value in entries.items() if value is not None}
                images.append(A.encoded_image(page.data, page.origin or "", metadata, row["#prompt"] or ""))


def _as_given(data: Column, origin: Column, at: Column, text: Column, reader: Reader, *sizes: Column) -> Column:
    # Dropped here, in the JVM, so that an oversized file never has to fit in an Arrow batch.
    over, error = F.length(data) > reader.limits.bytes, reader.limits.too_many_bytes()
    metadata = A.string_map(image=at, error_kind=F.when(over, error.kind), error=F.when(over, error.message))
    return A.image_struct(F.when(~over, data), origin, metadata, text, *sizes)
