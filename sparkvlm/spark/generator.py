"""What all annotators share: their model, the generation Params, and the transform."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any, ClassVar, TypeVar

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkvlm import _hardware
from sparkvlm._options import Options
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.bundles.source import Source
from sparkvlm.models.family import Family
from sparkvlm.runtimes import ENGINES
from sparkvlm.spark import annotations as A
from sparkvlm.spark import saved_bundle, worker
from sparkvlm.spark.params import (
    Setting,
    boolean,
    integer,
    integers,
    number,
    one_of,
    refused,
    string,
    strings,
)
from sparkvlm.spark.remote import remote_udf
from sparkvlm.spark.shipping import SHIPPING, Shipment, ship
from sparkvlm.spark.stage import LightRow, Stage

G = TypeVar("G", bound="Generator")


def _one_column(value: Any) -> list[str]:
    if len(strings(value)) != 1:
        raise TypeError(f"An annotator reads exactly one column; got {value!r}.")
    return strings(value)


class Generator(Stage):
    _family: ClassVar[type[Family]]
    _default_model: ClassVar[str]
    _display: ClassVar[worker.Display] = worker.Display()
    _source: Source | None = None
    _tally_file: str | None = None

    inputCols = Setting("The one annotation column to read", _one_column)
    outputCol = Setting("The DOCUMENT column to write", string)
    lazyAnnotator = Setting("Whether LightPipeline skips this stage", boolean, False)
    onError = Setting("record a row's fault in its metadata, or fail", one_of("record", "fail"), "record", "on_error")

    engine = Setting("The runtime", one_of("auto", *ENGINES), "auto")
    precision = Setting("fp32 gives the publisher's answers", one_of("auto", *_hardware.PRECISIONS), "auto")
    device = Setting("Where the model runs", one_of(*_hardware.DEVICES), "cpu")
    threads = Setting("Threads for each worker; by default spark.task.cpus", integer)
    modelShipping = Setting("Whether the model is sent to the executors", one_of(*SHIPPING), "auto")
    batchSize = Setting("The most rows decoded together; automatic unless set", integer, option="batch_size")
    kvCacheBytes = Setting("The KV cache's budget in each worker", integer, option="kv_cache_bytes")

    prompt = Setting("The prompt for rows that have none", string, option="prompt")
    systemPrompt = Setting("The chat's system message", string, option="system_prompt")
    promptFormat = Setting("Plain text (chat) or markup (raw)", one_of("auto", "chat", "raw"), "auto", "prompt_format")
    maxPromptChars = Setting("A longer prompt is refused untokenised", integer, option="max_prompt_chars")
    maxInputLength = Setting("A longer prompt, in tokens, is an error", integer, option="max_input_length")
    minOutputLength = Setting("New tokens before a stop token is allowed", integer, 0, "min_new_tokens")
    maxOutputLength = Setting("The most new tokens, a stop token included", integer, 200, "max_new_tokens")
    doSample = Setting("Sample, rather than take the best token", boolean, False, "do_sample")
    temperature = Setting("Divides the logits when sampling; 0 is greedy", number, 1.0, "temperature")
    topK = Setting("Sample from this many tokens; 0 or -1 for all", integer, 50, "top_k")
    topP = Setting("Sample from the likeliest tokens that reach this mass", number, 1.0, "top_p")
    randomSeed = Setting("Makes a row's sampled answer repeatable", integer, option="seed")
    repetitionPenalty = Setting("Above 1, discourages tokens already seen", number, 1.0, "repetition_penalty")
    noRepeatNgramSize = Setting("No n-gram of this size occurs twice", integer, 0, "no_repeat_ngram_size")
    ignoreTokenIds = Setting("Tokens that are never produced", integers, [], "ignore_token_ids")
    stopTokenIds = Setting("Tokens that end an answer, beside the model's own", integers, [], "stop_token_ids")
    beamSize = Setting("Beams to search; 1 is no search", integer, 1, "num_beams")
    configProtoBytes = refused("it configures TensorFlow")

    inputAnnotatorTypes: ClassVar[list[str]]
    outputAnnotatorType = A.DOCUMENT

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
        source = Source.resolve(name or cls._default_model, revision)
        if not isinstance(family := source.family(), cls._family):
            raise ValueError(
                f"{source.name} is a {family.name} model, which {cls.__name__} does not run. "
                "Use that family's annotator."
            )
        stage = cls()
        stage._source = source
        return stage

    @classmethod
    def pretrainedEngine(
        cls: type[G],
        name: str = "default",
        lang: str = "en",
        remote_loc: str | None = None,
        engine: str = "onnx",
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

    def _rows(self, annotations: Column) -> Column:
        """The struct that `worker.requests_of` reads, from the input column."""
        raise NotImplementedError

    def _light_row(self, annotations: list[Any]) -> worker.Record:
        """The same, on the driver."""
        raise NotImplementedError

    def _answered(self, annotations: Column) -> Column:
        """The input annotations that get an answer."""
        return annotations

    def _light_answered(self, annotations: list[Any]) -> list[Any]:
        return annotations

    def _transform(self, dataset: DataFrame) -> DataFrame:
        (name,), output = self._required("inputCols"), self._required("outputCol")
        self._check_input(dataset, name)
        options, spark = self._options(), dataset.sparkSession
        shipment, broadcasts = ship(spark, self._bundle(spark), self._value("modelShipping"))
        task = worker.Task(self._engine(shipment), options, self._display, self._tally_file)
        (kind,) = self.inputAnnotatorTypes
        inputs, answers = self._answered(A.read_as(dataset, name, kind)), f"_answers_{self.uid}"
        dataset = dataset.withColumn(answers, remote_udf(task, worker.ANSWERS, broadcasts)(self._rows(inputs)))

        def document(answer: Column, index: Column) -> Column:
            metadata = F.map_from_arrays(answer["keys"], answer["values"])
            if kind == A.DOCUMENT:
                # An input that was itself a failed answer must not pass its error on.
                inherited = F.map_filter(inputs[index]["metadata"], lambda key, _: ~key.isin(*worker.OWN_KEYS))
                metadata = A.overlay(inherited, metadata)
            return A.document_struct(answer["text"], metadata)

        documents = F.transform(A.column(answers), document)
        return A.with_annotations(dataset, output, A.DOCUMENT, documents).drop(answers)

    def _annotate(self, rows: list[LightRow]) -> None:
        (name,), output = self._required("inputCols"), self._required("outputCol")
        options, bundle = self._options(), self._bundle(None)
        task = worker.Task(self._engine(Shipment(bundle.manifest, str(bundle.folder))), options, self._display)
        inputs = [self._light_answered(row[name]) for row in rows]
        answers = task.answers(map(self._light_row, inputs), (), _hardware.cores())
        for row, given, found in zip(rows, inputs, answers, strict=True):
            row[output] = []
            for index, answer in enumerate(found):
                inherited = given[index].metadata if self.inputAnnotatorTypes == [A.DOCUMENT] else {}
                metadata = {key: value for key, value in inherited.items() if key not in worker.OWN_KEYS}
                row[output].append(A.document(answer["text"], {**metadata, **worker.metadata_in(answer)}))

    def _check_input(self, dataset: DataFrame, name: str) -> None:
        (wanted,) = self.inputAnnotatorTypes
        kinds = {field.name: field.metadata.get("annotatorType") for field in dataset.schema}
        if kinds.get(name) != wanted:
            fitting = [column for column, kind in kinds.items() if kind == wanted]
            raise ValueError(
                f"Wrong or missing inputCols annotators in {self.uid}: {name!r} is not a column of {wanted} "
                "annotations. "
                + (
                    f"Pass one of {fitting}."
                    if fitting
                    else f"Put a{'n' * (wanted == A.IMAGE)} {wanted.title()}Assembler before it."
                )
            )

    def _model_source(self) -> Source:
        if self._source is None:
            raise ValueError(f"This stage has no model. Create it with {type(self).__name__}.pretrained(...).")
        return self._source

    def _keywords(self, family: Any) -> dict[str, Any]:
        return {**self._gather("option"), "preprocessor": self._gather("image_key")}

    def _options(self) -> dict[str, Any]:
        """The Params as `Model.generate`'s keywords, checked here so that no job starts with bad ones."""
        family = self._model_source().family()
        keywords = self._keywords(family)
        Options(**keywords).check_for(family)
        _hardware.check_threads(self._value("threads"))
        return keywords

    def _bundle(self, spark: SparkSession | None) -> Bundle:
        source = self._model_source()
        return source.bundle(_hardware.choose_precision(self._value("precision"), source.precision))

    def _engine(self, shipment: Shipment) -> worker.Engine:
        device = self._value("device")
        engine = _hardware.choose_engine(self._value("engine"), device)
        return worker.Engine(shipment, engine, device, self._value("threads"))

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {"bundle": asdict(self._bundle(spark).manifest)} if self._source else {}

    def _save_data(self, spark: SparkSession, path: str) -> None:
        if self._source:
            saved_bundle.save(spark, self._bundle(spark), f"{path}/bundle", self._value("modelShipping"))

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        if "bundle" in stored:
            manifest = Manifest.parse(stored["bundle"], path)
            self._source = Source.of(saved_bundle.load(spark, manifest, f"{path}/bundle"))
