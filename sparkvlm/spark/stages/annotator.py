"""What all annotators share: their wiring, and the transform."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BooleanType

from sparkvlm.backends.cluster import THIS_MACHINE
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.jobs.columns import stage_columns
from sparkvlm.jobs.config import JobConfig, configure
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.stages import saved_bundle
from sparkvlm.spark.stages.params import HasSettings, Setting, boolean, integer, string, strings
from sparkvlm.spark.stages.stage import LightRow, Stage
from sparkvlm.spark.udf import advice, rows
from sparkvlm.spark.udf.answers import IMAGE_KEYS, OWN_KEYS, AnswerFormat
from sparkvlm.spark.udf.frames import Record
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.spark.udf.worker import ANSWERS, OUTCOME_PREFIX, Inference
from sparkvlm.spark.writing.outcome import with_outcome
from sparkvlm.tasks.questions import Generate
from sparkvlm.tasks.task import Task

MODEL_FOLDER, OCR_FOLDER = "bundle", "ocr"  # in a saved stage: its model, and the OCR networks that help that model


def _one_column(value: Any) -> list[str]:
    if len(strings(value)) != 1:
        raise TypeError(f"An annotator reads exactly one column; got {value!r}.")
    return strings(value)


@dataclass(frozen=True)
class UdfCall:
    """A table that is ready for the UDF, and all that the UDF takes."""

    table: DataFrame
    kind: str
    inputs: Column  # the annotations that are answered
    row: Column
    inference: Inference
    broadcasts: list[Any]


class Wiring(HasSettings):
    inputCols = Setting("The one annotation column to read", _one_column)
    outputCol = Setting("The annotation column to write", string)
    whenCol = Setting("A boolean column; a row where it is false or null is not asked, and gets no answer", string)
    lazyAnnotator = Setting("Whether LightPipeline skips this stage", boolean, False, fingerprint=None)
    numPartitions = Setting("Repartition the table into this many tasks first", integer, fingerprint=None)


class Annotator(Wiring, Stage):
    outputAnnotatorType = A.DOCUMENT

    _task: ClassVar[type[Task] | None] = None  # by default its backend's first
    _reads: ClassVar[tuple[str, ...]]  # the kinds of annotation
    _each_image: ClassVar[bool] = False  # whether a row's images get an answer each, or one together
    _tally_file: str | None = None
    _outcome: Sequence[str] = ()  # the fields of the outcome that `write` wants as columns

    def __init_subclass__(cls, task: type[Task] | None = None, **more: Any) -> None:
        super().__init_subclass__(**more)
        if task:
            cls._task, cls.outputAnnotatorType = task, task.annotation_type

    def _backend(self) -> Descriptor:
        raise NotImplementedError

    def _bundles(self, spark: SparkSession) -> dict[str, Bundle | None]:
        """The model files that are saved with the stage, by the name of their folder."""
        return {}

    def _use_bundle(self, name: str, bundle: Bundle) -> None:
        """Take model files that the stage was saved with."""
        raise NotImplementedError

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {name: asdict(bundle.manifest) for name, bundle in self._bundles(spark).items() if bundle}

    def _save_data(self, spark: SparkSession, path: str) -> None:
        for name, bundle in self._bundles(spark).items():
            if bundle:
                saved_bundle.save(spark, bundle, f"{path}/{name}", self._shipping())

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        for name in stored.keys() & {MODEL_FOLDER, OCR_FOLDER}:
            self._use_bundle(name, saved_bundle.load(spark, Manifest.parse(stored[name], path), f"{path}/{name}"))

    def _keywords(self) -> dict[str, Any]:
        """The Params as the task's options."""
        declared = (self._task or Generate).declared()
        keywords = {name: value for name, value in self._gather("option").items() if name in declared}
        # The limit on a file's size is the assembler's.
        return {**keywords, "preprocessor": self._gather("image_key"), "max_image_bytes": sys.maxsize}

    def _answer_format(self) -> AnswerFormat:
        return AnswerFormat()

    def _prefix(self) -> str:
        """What goes before each input text."""
        return ""

    def _column_metadata(self) -> dict[str, Any]:
        return {}

    def _image_column(self) -> str | None:
        """Where the images in the answers go."""
        return None

    def _choices_column(self) -> str | None:
        return self._value("choicesCol")

    def _shipping(self) -> str:
        return self._value("modelShipping") or "auto"

    def _checked(self, dataset: DataFrame) -> tuple[str, JobConfig, Column, Column]:
        """The kind of input, the configuration, the annotations to answer, and the row that crosses to Python."""
        (name,), output = self._required("inputCols"), self._required("outputCol")
        kind = self._check_input(name, {field.name: field.metadata.get("annotatorType") for field in dataset.schema})
        config = self._config([*dataset.columns, output])
        inputs, row = A.read_as(dataset, name, kind), self._row_values(dataset, config.fields)
        if kind == A.DOCUMENT and not self._answers_empty_texts():
            inputs = F.filter(inputs, lambda item: item["result"] != "")
        if self._value("whenCol"):
            inputs = F.when(wanted := self._wanted(dataset), inputs)  # so that no image is sent for nothing
            row.append(wanted.alias(rows.WANTED))
        asked = rows.images(inputs, self._each_image) if kind == A.IMAGE else rows.texts(inputs, self._prefix())
        return kind, config, inputs, F.struct(asked, *row)

    def _wanted(self, dataset: DataFrame) -> Column:
        field = A.find_field(dataset, self._value("whenCol"), self.uid)
        if not isinstance(field.dataType, BooleanType):
            raise ValueError(
                f"whenCol must be a boolean column, and {field.name!r} is {field.dataType.simpleString()}. "
                "Make one with a comparison."
            )
        return F.coalesce(A.column(field.name), F.lit(False))

    def _call(self, dataset: DataFrame) -> UdfCall:
        kind, config, inputs, row = self._checked(dataset)
        spark, partitions, sharing = dataset.sparkSession, self._value("numPartitions"), Sharing()
        if kind == A.IMAGE:
            advice.warn_of_large_batches(spark)
        if limits := config.backend.limits:
            sharing, dataset = Sharing.of_table(dataset, limits, partitions)
        elif partitions is not None:
            dataset = dataset.repartition(partitions)
        elif not self._outcome:  # `write` has shared the rows out, and looking would plan its query once more
            advice.warn_of_idle_cores(dataset)
        cluster = SparkCluster(spark, self._shipping())
        inference = Inference(config.deployed(cluster), sharing, self._answer_format())
        return UdfCall(dataset, kind, inputs, row, inference, cluster.broadcasts)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        call, output, found = self._call(dataset), self._required("outputCol"), f"_found_{self.uid}"
        kind, inputs, inference = call.kind, call.inputs, call.inference
        dataset = call.table.withColumn(found, remote_udf(inference, inference.returns, call.broadcasts)(call.row))
        answers = F.col(found)[ANSWERS]

        def document(answer: Column, index: Column) -> Column:
            metadata, text = F.map_from_arrays(answer["keys"], answer["values"]), answer["text"]
            given = F.try_element_at(inputs, (index / self._answers_each()).cast("int") + 1)
            if self._inherits(kind):
                metadata = A.overlay(_inherited(given, kind), metadata)
            if self.outputAnnotatorType != A.EMBEDDINGS:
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
        if self._outcome:
            dataset = with_outcome(dataset, [{name: F.col(found)[OUTCOME_PREFIX + name] for name in self._outcome}])
        columns = {item.name: F.col(found)[item.name] for item in inference.config.outputs}
        return dataset.withColumns(columns).drop(found)

    def _annotate(self, table: list[LightRow], kinds: dict[str, str]) -> None:
        (name,), output = self._required("inputCols"), self._required("outputCol")
        kind = self._check_input(name, kinds, TypeError)
        config, each = self._config(), self._answers_each()
        inference = Inference(config.deployed(THIS_MACHINE), Sharing(), self._answer_format())
        every = kind == A.IMAGE or self._answers_empty_texts()
        inputs = [[item for item in row[name] if every or item.result] for row in table]
        records = [
            self._light_record(row, given, kind, config.fields) for row, given in zip(table, inputs, strict=True)
        ]
        answered = inference.answer((rows.requests_in(config, record) for record in records), ())
        for row, given, found in zip(table, inputs, answered, strict=True):
            row[output] = []
            for index, answer in enumerate(found[ANSWERS]):
                source = given[index // each] if given and self._inherits(kind) else None
                metadata = _light_inherited(source) if source else {}
                metadata.update(zip(answer["keys"], answer["values"], strict=True))
                text = answer["text"]
                if self.outputAnnotatorType == A.EMBEDDINGS:
                    text = getattr(source, "result" if kind == A.DOCUMENT else "origin")
                made = A.document(text, metadata)
                row[output].append(
                    replace(made, annotatorType=self.outputAnnotatorType, embeddings=answer["embedding"])
                )
            if column := self._image_column():
                files = [data for answer in found[ANSWERS] for data in answer["images"]]
                row[column] = [A.encoded_image(data, "", {"image": str(at)}, "") for at, data in enumerate(files)]
        kinds.update({output: self.outputAnnotatorType, self._image_column() or "": A.IMAGE})

    def _light_record(self, row: LightRow, given: list[Any], kind: str, fields: Sequence[str]) -> Record:
        """What `_checked` has the JVM send for a row."""
        choices, each_image = self._choices_column(), self._each_image
        return {
            **(rows.light_images(given, each_image) if kind == A.IMAGE else rows.light_texts(given, self._prefix())),
            rows.CELLS: [_light_cell(row, field) for field in fields],
            "choices": _light_cell(row, choices) if choices else None,
            rows.WANTED: self._light_wanted(row),
        }

    def _inherits(self, kind: str) -> bool:
        return kind == A.DOCUMENT or self._each_image or bool(self._task and self._task.reads_one_page)

    def _light_wanted(self, row: LightRow) -> bool:
        cell = _light_cell(row, self._value("whenCol")) if self._value("whenCol") else True
        if str(cell).lower() not in ("true", "false", "none"):
            raise ValueError(f"whenCol must be true, false or None in the metadata; got {cell!r}.")
        return str(cell).lower() == "true"

    def _check_input(self, name: str, kinds: dict[str, Any], error: type[Exception] = ValueError) -> str:
        if kinds.get(name) not in self._reads:
            fitting = [column for column, kind in kinds.items() if kind in self._reads]
            remedy = f"Pass one of {fitting}" if fitting else f"Put {self._reads[0].title()}Assembler before it"
            raise error(
                f"Wrong or missing inputCols annotators in {self.uid}: {name!r} is not a column of "
                f"{' or '.join(self._reads)} annotations. {remedy}."
            )
        return kinds[name]

    def _config(self, taken: Sequence[str] = ()) -> JobConfig:
        """`taken` are the table's columns."""
        backend, row_choices = self._backend(), bool(self._choices_column())
        layout = functools.partial(stage_columns, f"{self._required('outputCol')}_", taken)
        config = configure(
            backend, self._keywords(), layout, task_type=self._task, row_choices=row_choices, allows_markup=True
        )
        if self._value("numPartitions") is not None and self._value("numPartitions") < 1:
            raise ValueError("numPartitions must be 1 or more.")
        return replace(config, tally_file=self._tally_file)

    def _input_columns(self) -> list[str]:
        return [
            *super()._input_columns(),
            *self._config().fields,
            *filter(None, [self._choices_column(), self._value("whenCol")]),
        ]

    def _output_columns(self) -> list[str]:
        return [*super()._output_columns(), *filter(None, [self._image_column()])]

    def _row_values(self, dataset: DataFrame, fields: Sequence[str]) -> list[Column]:
        needed_by = f"The prompt of {self.uid} (write {{{{name}}}} for plain braces)"
        values = [A.column(A.find_field(dataset, name, needed_by).name) for name in fields]
        columns = [rows.cells(values)] if values else []
        if name := self._choices_column():
            if not isinstance(A.find_field(dataset, name, self.uid).dataType, ArrayType):
                raise ValueError(f"choicesCol must be an array, and {name!r} is not. Use split() to make one.")
            columns.append(A.column(name).cast("array<string>").alias("choices"))
        return columns

    def _answers_empty_texts(self) -> bool:
        return any(map(self._keywords().get, ("prompt", "questions")))

    def _answers_each(self) -> int:
        return len(self._keywords().get("questions") or [None])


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
