"""What all annotators share: their model, and the transform."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar, TypeVar

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Manifest
from sparkvlm.bundles.source import Source
from sparkvlm.core.options import Loading, Options
from sparkvlm.jobs import columns
from sparkvlm.jobs.rows import InputRow, RowAdapter
from sparkvlm.models.family import BaseFamily
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping import deploy
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages import saved_bundle
from sparkvlm.spark.stages.params import Setting, boolean, integer, refused, string, strings
from sparkvlm.spark.stages.stage import LightRow, Stage
from sparkvlm.spark.udf import rows
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.worker import ANSWERS, IMAGE_KEYS, OWN_KEYS, Display, Task

G = TypeVar("G", bound="Annotator")


def _one_column(value: Any) -> list[str]:
    if len(strings(value)) != 1:
        raise TypeError(f"An annotator reads exactly one column; got {value!r}.")
    return strings(value)


class Annotator(Stage, options=(Loading, Shipping)):
    inputCols = Setting("The one annotation column to read", _one_column)
    outputCol = Setting("The annotation column to write", string)
    lazyAnnotator = Setting("Whether LightPipeline skips this stage", boolean, False, stamp=None)
    numPartitions = Setting("Repartition the table into this many tasks first", integer, stamp=None)
    configProtoBytes = refused("it configures TensorFlow")

    outputAnnotatorType = A.DOCUMENT

    _family: ClassVar[type[BaseFamily]]
    _default_model: ClassVar[str]
    _reads: ClassVar[tuple[str, ...]]  # the kinds of annotation
    _each_image: ClassVar[bool] = False  # whether a row's images get an answer each, or one together
    _source: Source | None = None
    _tally_file: str | None = None

    @classmethod
    def pretrained(
        cls: type[G],
        name: str | os.PathLike[str] | None = None,
        lang: str = "en",
        remote_loc: str | None = None,
        *,
        revision: str | None = None,
    ) -> G:
        """Take a Hugging Face id, a folder, or Spark NLP's default name. It is converted on first use."""
        if lang != "en" or remote_loc is not None:
            raise ValueError("lang and remote_loc address Spark NLP's hub. Pass a Hugging Face id or a folder alone.")
        stage = cls()
        stage._source = Source.resolve(name or cls._default_model, revision)
        if not isinstance(family := stage._source.family(), cls._family):
            raise ValueError(f"{name} is a {family.name} model, not one for {cls.__name__}. Use its own annotator.")
        return stage

    @classmethod
    def pretrainedEngine(
        cls: type[G], name: str = "default", lang: str = "en", remote_loc: str | None = None, engine: str = "onnx"
    ) -> G:
        return cls.pretrained(None if name == "default" else name, lang, remote_loc).setParams(engine=engine)

    @classmethod
    def loadSavedModel(
        cls: type[G], folder: str | os.PathLike[str], spark_session: Any = None, use_openvino: bool = False
    ) -> G:
        """Take the publisher's checkpoint folder or a bundle. No session is needed to read it."""
        if not os.path.isdir(os.path.expanduser(folder)):
            raise ValueError(f"{folder} is not a folder on the driver. For a Hugging Face id, call pretrained().")
        return cls.pretrained(folder).setParams(engine="openvino" if use_openvino else None)

    def _keywords(self, family: Any) -> dict[str, Any]:
        """The Params as `Model.generate`'s keywords."""
        keywords = {name: value for name, value in self._gather("option").items() if name in Options.declared()}
        # The limit on a file's size is the assembler's.
        return {**keywords, "preprocessor": self._gather("image_key"), "max_image_bytes": sys.maxsize}

    def _display(self) -> Display:
        return Display()

    def _prefix(self) -> str:
        """What goes before each input text."""
        return ""

    def _column_metadata(self) -> dict[str, Any]:
        return {}

    def _image_column(self) -> str | None:
        """Where the images in the answers go."""
        return None

    def _transform(self, dataset: DataFrame) -> DataFrame:
        (name,), output = self._required("inputCols"), self._required("outputCol")
        kind = self._check_input(name, {field.name: field.metadata.get("annotatorType") for field in dataset.schema})
        adapter = self._validated_options([*dataset.columns, output])
        inputs = A.read_as(dataset, name, kind)
        if kind == A.DOCUMENT and not self._answers_empty_texts():
            inputs = F.filter(inputs, lambda item: item["result"] != "")
        row = [rows.images(inputs, self._each_image) if kind == A.IMAGE else rows.texts(inputs, self._prefix())]
        row += self._row_values(dataset, adapter.fields)

        spark, partitions = dataset.sparkSession, self._value("numPartitions")
        if kind == A.IMAGE:
            deploy.warn_of_large_batches(spark)
        if partitions is None:
            deploy.warn_of_idle_cores(dataset)
        handle, broadcasts = deploy.deploy(spark, self._spec(), self._value("modelShipping"))
        task = Task(handle, adapter, self._display())
        found = f"_found_{self.uid}"
        dataset = dataset if partitions is None else dataset.repartition(partitions)
        dataset = dataset.withColumn(found, remote_udf(task, task.returns, broadcasts)(F.struct(*row)))
        answers = F.col(found)[ANSWERS]

        def document(answer: Column, index: Column) -> Column:
            metadata, text = F.map_from_arrays(answer["keys"], answer["values"]), answer["text"]
            given = F.try_element_at(inputs, (index / self._answers_each()).cast("int") + 1)
            if kind == A.DOCUMENT or self._each_image:
                metadata = A.overlay(_inherited(given, kind), metadata)
            if not adapter.embeds:
                return A.document_struct(text, metadata, self.outputAnnotatorType)
            text = F.coalesce(given["result" if kind == A.DOCUMENT else "origin"], text)
            return A.document_struct(text, metadata, self.outputAnnotatorType, answer["embedding"])

        made = F.transform(answers, document)
        dataset = A.with_annotations(dataset, output, self.outputAnnotatorType, made, **self._column_metadata())
        if column := self._image_column():
            files = F.flatten(F.transform(answers, lambda answer: answer["images"]))
            images = F.transform(
                files, lambda data, at: A.image_struct(data, F.lit(""), A.string_map(image=at), F.lit(""))
            )
            dataset = A.with_annotations(dataset, column, A.IMAGE, images)
        return dataset.withColumns({item.name: F.col(found)[item.name] for item in adapter.outputs}).drop(found)

    def _annotate(self, table: list[LightRow], kinds: dict[str, str]) -> None:
        (name,), output = self._required("inputCols"), self._required("outputCol")
        kind = self._check_input(name, kinds, TypeError)
        adapter, choices = self._validated_options(), self._value("choicesCol")
        task = Task(deploy.deploy(None, self._spec())[0], adapter, self._display())
        cells = [[_light_cell(row, field) for field in (*adapter.fields, choices) if field] for row in table]
        every = kind == A.IMAGE or self._answers_empty_texts()
        inputs = [[item for item in row[name] if every or item.result] for row in table]
        records = (
            rows.light_images(row, self._each_image) if kind == A.IMAGE else rows.light_texts(row, self._prefix())
            for row in inputs
        )
        count = len(adapter.fields)
        asked = (
            InputRow(rows.input_row(record).requests, row[:count], *row[count:])
            for record, row in zip(records, cells, strict=True)
        )
        for row, given, found in zip(table, inputs, task.answer(asked, ()), strict=True):
            row[output] = []
            for index, answer in enumerate(found[ANSWERS]):
                source = given[index // self._answers_each()] if kind == A.DOCUMENT or self._each_image else None
                metadata = _light_inherited(source) if source else {}
                metadata.update(zip(answer["keys"], answer["values"], strict=True))
                text = (
                    getattr(source, "result" if kind == A.DOCUMENT else "origin") if adapter.embeds else answer["text"]
                )
                made = A.document(text, metadata)
                row[output].append(
                    replace(made, annotatorType=self.outputAnnotatorType, embeddings=answer["embedding"])
                )
            if column := self._image_column():
                files = [data for answer in found[ANSWERS] for data in answer["images"]]
                row[column] = [A.encoded_image(data, "", {"image": str(at)}, "") for at, data in enumerate(files)]
        kinds.update({output: self.outputAnnotatorType, self._image_column() or "": A.IMAGE})

    def _check_input(self, name: str, kinds: dict[str, Any], error: type[Exception] = ValueError) -> str:
        if kinds.get(name) not in self._reads:
            fitting = [column for column, kind in kinds.items() if kind in self._reads]
            remedy = f"Pass one of {fitting}" if fitting else f"Put {self._reads[0].title()}Assembler before it"
            raise error(
                f"Wrong or missing inputCols annotators in {self.uid}: {name!r} is not a column of "
                f"{' or '.join(self._reads)} annotations. {remedy}."
            )
        return kinds[name]

    def _validated_options(self, taken: Sequence[str] = ()) -> RowAdapter:
        """Checked, so that no job starts with bad ones. `taken` are the table's columns."""
        spec = self._spec()
        keywords, row_choices = self._keywords(spec.source.family()), bool(self._value("choicesCol"))
        adapter = RowAdapter(keywords, row_choices, (), self._tally_file, self.outputAnnotatorType == A.EMBEDDINGS)
        options = adapter.options
        spec.check(options, row_choices)
        if self._value("numPartitions") is not None and self._value("numPartitions") < 1:
            raise ValueError("numPartitions must be 1 or more.")
        outputs = columns.typed_outputs(options, row_choices, f"{self._required('outputCol')}_", taken)
        return replace(adapter, outputs=outputs)

    def _input_columns(self) -> list[str]:
        return [
            *super()._input_columns(),
            *self._validated_options().fields,
            *filter(None, [self._value("choicesCol")]),
        ]

    def _output_columns(self) -> list[str]:
        return [*super()._output_columns(), *filter(None, [self._image_column()])]

    def _row_values(self, dataset: DataFrame, fields: list[str]) -> list[Column]:
        needed_by = f"The prompt of {self.uid} (write {{{{name}}}} for plain braces)"
        values = [A.column(A.find_field(dataset, name, needed_by).name) for name in fields]
        columns = [rows.cells(values)] if values else []
        if name := self._value("choicesCol"):
            if not isinstance(A.find_field(dataset, name, self.uid).dataType, ArrayType):
                raise ValueError(f"choicesCol must be an array, and {name!r} is not. Use split() to make one.")
            columns.append(A.column(name).cast("array<string>").alias("choices"))
        return columns

    def _answers_empty_texts(self) -> bool:
        return bool(self._value("prompt") or self._value("questions"))

    def _answers_each(self) -> int:
        return len(self._value("questions") or [None])

    def _spec(self) -> ModelSpec:
        if self._source is None:
            raise ValueError(f"This stage has no model. Create it with {type(self).__name__}.pretrained(...).")
        return ModelSpec(self._source, Loading.taken_from(self._gather("option")))

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {"bundle": asdict(deploy.bundle_for(spark, self._spec()).manifest)} if self._source else {}

    def _save_data(self, spark: SparkSession, path: str) -> None:
        if self._source:
            saved_bundle.save(
                spark, deploy.bundle_for(spark, self._spec()), f"{path}/bundle", self._value("modelShipping")
            )

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        if "bundle" in stored:
            manifest = Manifest.parse(stored["bundle"], path)
            self._source = Source.of(saved_bundle.load(spark, manifest, f"{path}/bundle"))


def _inherited(given: Column, kind: str) -> Column:
    """An answer's metadata from its input. An input that was itself a failed answer must not pass its error on."""
    metadata = F.map_filter(given["metadata"], lambda key, _: ~key.isin(*OWN_KEYS))
    if kind == A.DOCUMENT:
        return metadata
    return A.overlay(metadata, A.string_map(**{key: given[key] for key in IMAGE_KEYS[2:]}))


def _light_inherited(given: Any) -> dict[str, str]:
    metadata = {key: value for key, value in given.metadata.items() if key not in OWN_KEYS}
    return {**metadata, **{key: str(getattr(given, key)) for key in IMAGE_KEYS[2:] if hasattr(given, key)}}


def _light_cell(row: LightRow, name: str) -> Any:
    cells = {**{key.lower(): value for key, value in row["#cells"].items()}, **row["#cells"]}
    if name not in cells and name.lower() not in cells:
        raise ValueError(
            f"LightPipeline has no columns. Pass {name!r} in fullAnnotate's metadata, or call transform()."
        )
    return cells[name if name in cells else name.lower()]
