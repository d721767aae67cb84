# Made by scripts/make_stubs.py. Do not edit.
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator
from pyspark.sql import DataFrame

from sparkvlm.review.fitting import CascadeSummary
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.spark.stages.local import LocalAnnotator
from sparkvlm.spark.stages.params import Setting
from sparkvlm.spark.stages.stage import Persistent

_S = TypeVar("_S")

class AnswerEvaluator(Persistent, Evaluator):
    """The share of labelled rows that are answered right, compared as `sparkvlm.evaluate` compares them."""
    def __init__(
        self,
        *,
        dateOrder: Any | None = ...,
        field: str | None = ...,
        labelCol: str | None = ...,
        looseText: bool | None = ...,
        predictionCol: str | None = ...,
    ) -> None: ...
    predictionCol: Setting
    def getPredictionCol(self) -> Any: ...
    def setPredictionCol(self: _S, value: str | None) -> _S:
        """An annotator's outputCol, a question's name, or any column of answers"""
    labelCol: Setting
    def getLabelCol(self) -> Any: ...
    def setLabelCol(self: _S, value: str | None) -> _S:
        """The column of right answers; rows where it is null are left out"""
    field: Setting
    def getField(self) -> Any: ...
    def setField(self: _S, value: str | None) -> _S:
        """The one field of a schema that the labels are for; otherwise they are structs"""
    dateOrder: Setting
    def getDateOrder(self) -> Any: ...
    def setDateOrder(self: _S, value: Any | None) -> _S:
        """How to read a date such as 03/04/18"""
    looseText: Setting
    def getLooseText(self) -> Any: ...
    def setLooseText(self: _S, value: bool | None) -> _S:
        """Whether to compare text by its letters and digits alone"""
    def _evaluate(self, dataset: DataFrame) -> float: ...

class _Embedder:
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    imageDetail: Setting
    def getImageDetail(self) -> Any: ...
    def setImageDetail(self: _S, value: Any | None) -> _S:
        """How many pixels the model sees"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""
    batchSize: Setting
    def getBatchSize(self) -> Any: ...
    def setBatchSize(self: _S, value: int | None) -> _S:
        """The most rows run together; automatic unless set"""

class _ImageParams:
    doResize: Setting
    def getDoResize(self) -> Any: ...
    def setDoResize(self: _S, value: bool | None) -> _S:
        """Whether to resize"""
    size: Setting
    def getSize(self) -> Any: ...
    def setSize(self: _S, value: int | None) -> _S:
        """The edge to resize to"""
    resample: Setting
    def getResample(self) -> Any: ...
    def setResample(self: _S, value: int | None) -> _S:
        """Pillow's number for the resizing filter"""
    doRescale: Setting
    def getDoRescale(self) -> Any: ...
    def setDoRescale(self: _S, value: bool | None) -> _S:
        """Whether to multiply by rescaleFactor"""
    rescaleFactor: Setting
    def getRescaleFactor(self) -> Any: ...
    def setRescaleFactor(self: _S, value: float | None) -> _S:
        """From bytes to the unit range"""
    doNormalize: Setting
    def getDoNormalize(self) -> Any: ...
    def setDoNormalize(self: _S, value: bool | None) -> _S:
        """Whether to apply imageMean and imageStd"""
    imageMean: Setting
    def getImageMean(self) -> Any: ...
    def setImageMean(self: _S, value: Sequence[float] | None) -> _S:
        """Subtracted from red, green and blue"""
    imageStd: Setting
    def getImageStd(self) -> Any: ...
    def setImageStd(self: _S, value: Sequence[float] | None) -> _S:
        """Divides red, green and blue"""

class _LocalAnnotator:
    engine: Setting
    def getEngine(self) -> Any: ...
    def setEngine(self: _S, value: Any | None) -> _S:
        """The runtime"""
    precision: Setting
    def getPrecision(self) -> Any: ...
    def setPrecision(self: _S, value: Any | None) -> _S:
        """fp32 gives the publisher's answers"""
    device: Setting
    def getDevice(self) -> Any: ...
    def setDevice(self: _S, value: Any | None) -> _S:
        """Where the model runs"""
    threads: Setting
    def getThreads(self) -> Any: ...
    def setThreads(self: _S, value: int | None) -> _S:
        """Threads for each worker; by default spark.task.cpus"""
    modelShipping: Setting
    def getModelShipping(self) -> Any: ...
    def setModelShipping(self: _S, value: Any | None) -> _S:
        """Whether the model is sent to the executors"""

class _Wiring:
    inputCols: Setting
    def getInputCols(self) -> Any: ...
    def setInputCols(self: _S, value: Any | None) -> _S:
        """The one annotation column to read"""
    outputCol: Setting
    def getOutputCol(self) -> Any: ...
    def setOutputCol(self: _S, value: str | None) -> _S:
        """The annotation column to write"""
    whenCol: Setting
    def getWhenCol(self) -> Any: ...
    def setWhenCol(self: _S, value: str | None) -> _S:
        """A boolean column; a row where it is false or null is not asked, and gets no answer"""
    lazyAnnotator: Setting
    def getLazyAnnotator(self) -> Any: ...
    def setLazyAnnotator(self: _S, value: bool | None) -> _S:
        """Whether LightPipeline skips this stage"""
    numPartitions: Setting
    def getNumPartitions(self) -> Any: ...
    def setNumPartitions(self: _S, value: int | None) -> _S:
        """Repartition the table into this many tasks first"""

class CLIPForZeroShotClassification(_Embedder, _ImageParams, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Gives each image the nearest of some labels, with SigLIP or CLIP."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        candidateLabels: str | Sequence[str] | Mapping[str, str] | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        engine: Any | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        labelTemplate: str | Sequence[str] | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        questions: Any | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        size: int | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    candidateLabels: Setting
    def getCandidateLabels(self) -> Any: ...
    def setCandidateLabels(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
    choicesCol: Setting
    def getChoicesCol(self) -> Any: ...
    def setChoicesCol(self: _S, value: str | None) -> _S:
        """An array column with each row's own labels"""
    choices: Setting
    def getChoices(self) -> Any: ...
    def setChoices(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
    multiLabel: Setting
    def getMultiLabel(self) -> Any: ...
    def setMultiLabel(self: _S, value: bool | None) -> _S:
        """The answer is every choice that applies, perhaps none"""
    questions: Setting
    def getQuestions(self) -> Any: ...
    def setQuestions(self: _S, value: Any | None) -> _S:
        """Names to prompts, each giving a column"""
    labelTemplate: Setting
    def getLabelTemplate(self) -> Any: ...
    def setLabelTemplate(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The text that SigLIP or CLIP compares an image with, for each choice; several are averaged"""

class Cascade(_Wiring, Persistent, Estimator[CascadeModel]):
    """Finds how sure `first` must be for the whole output to agree with `second` on `targetAgreement` of the rows."""
    def __init__(
        self,
        *,
        failureProbability: float | None = ...,
        first: Any | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        numPartitions: int | None = ...,
        outputCol: str | None = ...,
        sampleSize: int | None = ...,
        second: Any | None = ...,
        seed: int | None = ...,
        targetAgreement: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    first: Setting
    def getFirst(self) -> Any: ...
    def setFirst(self: _S, value: Any | None) -> _S:
        """The cheap annotator; with no choices or schema of its own, it takes the second's"""
    second: Setting
    def getSecond(self) -> Any: ...
    def setSecond(self: _S, value: Any | None) -> _S:
        """The strong annotator"""
    seed: Setting
    def getSeed(self) -> Any: ...
    def setSeed(self: _S, value: int | None) -> _S:
        """Picks the sample"""
    targetAgreement: Setting
    def getTargetAgreement(self) -> Any: ...
    def setTargetAgreement(self: _S, value: float | None) -> _S:
        """The share of rows on which a cascade is to agree with its second model"""
    failureProbability: Setting
    def getFailureProbability(self) -> Any: ...
    def setFailureProbability(self: _S, value: float | None) -> _S:
        """The chance that it falls short"""
    sampleSize: Setting
    def getSampleSize(self) -> Any: ...
    def setSampleSize(self: _S, value: int | None) -> _S:
        """The rows that a cascade is fitted on"""
    def _fit(self, dataset: DataFrame) -> CascadeModel: ...

class CascadeModel(_Wiring, Annotator):
    """A fitted `Cascade`. Its `summary` says what the fit found."""
    def __init__(
        self,
        *,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        numPartitions: int | None = ...,
        outputCol: str | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    first: Annotator
    second: Annotator
    summary: CascadeSummary

class DocumentChunker(_LocalAnnotator, _Wiring, LocalAnnotator):
    """Turns the parser's rows, one for each page, into a row for each chunk. `pretrained` takes the text embedder."""
    def __init__(
        self,
        *,
        inputCols: Any | None = ...,
        keepCols: str | Sequence[str] | None = ...,
        keyCols: str | Sequence[str] | None = ...,
        lazyAnnotator: bool | None = ...,
        maxTokens: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        omitHeadings: bool | None = ...,
        outputCol: str | None = ...,
        pageCol: str | None = ...,
        textPrefix: str | None = ...,
    ) -> None: ...
    keyCols: Setting
    def getKeyCols(self) -> Any: ...
    def setKeyCols(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The columns that identify a document; by default `path`, or the key of `write`"""
    keepCols: Setting
    def getKeepCols(self) -> Any: ...
    def setKeepCols(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """Other columns to copy to each chunk, from its document's first page"""
    pageCol: Setting
    def getPageCol(self) -> Any: ...
    def setPageCol(self: _S, value: str | None) -> _S:
        """The column of page numbers"""
    maxTokens: Setting
    def getMaxTokens(self) -> Any: ...
    def setMaxTokens(self: _S, value: int | None) -> _S:
        """The most tokens that the model reads for a chunk; by default its own limit"""
    omitHeadings: Setting
    def getOmitHeadings(self) -> Any: ...
    def setOmitHeadings(self: _S, value: bool | None) -> _S:
        """Embed a chunk's text without its headings"""
    textPrefix: Setting
    def getTextPrefix(self) -> Any: ...
    def setTextPrefix(self: _S, value: str | None) -> _S:
        """Goes before each chunk, in place of the model's own prefix"""

class _OcrAnnotator:
    ocr: Setting
    def getOcr(self) -> Any: ...
    def setOcr(self: _S, value: str | None) -> _S:
        """A hub id, a folder, tesseract or none; auto is PP-OCRv6 small from the hub"""

class DocumentParser(_OcrAnnotator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Turns each row's page into Markdown, tables and elements. Set the assembler's pages to 'each' for PDFs."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        device: Any | None = ...,
        engine: Any | None = ...,
        imageDetail: Any | None = ...,
        inputCols: Any | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxOutputLength: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        ocr: str | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        reuseBytes: int | None = ...,
        textLayer: Any | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    textLayer: Setting
    def getTextLayer(self) -> Any: ...
    def setTextLayer(self: _S, value: Any | None) -> _S:
        """When a PDF's own text is used in place of the model"""
    maxOutputLength: Setting
    def getMaxOutputLength(self) -> Any: ...
    def setMaxOutputLength(self: _S, value: int | None) -> _S:
        """The most tokens for a page"""
    imageDetail: Setting
    def getImageDetail(self) -> Any: ...
    def setImageDetail(self: _S, value: Any | None) -> _S:
        """How many pixels the model sees"""
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""
    batchSize: Setting
    def getBatchSize(self) -> Any: ...
    def setBatchSize(self: _S, value: int | None) -> _S:
        """The most rows run together; automatic unless set"""
    kvCacheBytes: Setting
    def getKvCacheBytes(self) -> Any: ...
    def setKvCacheBytes(self: _S, value: int | None) -> _S:
        """The KV cache's budget in each worker"""
    reuseBytes: Setting
    def getReuseBytes(self) -> Any: ...
    def setReuseBytes(self: _S, value: int | None) -> _S:
        """Memory for image features and shared prefixes"""

class EndpointTransformer(_Wiring, Annotator):
    """Answers about images or documents with a model behind a server that speaks OpenAI's chat completions."""
    def __init__(
        self,
        *,
        apiKeyEnv: Any | None = ...,
        apiKeyFile: Any | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        doSample: bool | None = ...,
        extraBody: Any | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxConcurrency: int | None = ...,
        maxImagePixels: int | None = ...,
        maxImageSide: int | None = ...,
        maxImages: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPromptChars: int | None = ...,
        model: str | None = ...,
        multiLabel: bool | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        outputSchema: Any | None = ...,
        prompt: str | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        requestBudget: int | None = ...,
        requestRetries: int | None = ...,
        requestTimeout: float | None = ...,
        requestsPerMinute: float | None = ...,
        schemaMode: Any | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        systemPrompt: str | None = ...,
        temperature: float | None = ...,
        tokenBudget: int | None = ...,
        topP: float | None = ...,
        url: Any | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    url: Setting
    def getUrl(self) -> Any: ...
    def setUrl(self: _S, value: Any | None) -> _S:
        """The server's address, which usually ends in /v1"""
    model: Setting
    def getModel(self) -> Any: ...
    def setModel(self: _S, value: str | None) -> _S:
        """The name that the server has for the model"""
    choicesCol: Setting
    def getChoicesCol(self) -> Any: ...
    def setChoicesCol(self: _S, value: str | None) -> _S:
        """An array column with each row's own choices"""
    apiKeyEnv: Setting
    def getApiKeyEnv(self) -> Any: ...
    def setApiKeyEnv(self: _S, value: Any | None) -> _S:
        """The environment variable that holds the key"""
    apiKeyFile: Setting
    def getApiKeyFile(self) -> Any: ...
    def setApiKeyFile(self: _S, value: Any | None) -> _S:
        """The file that holds the key: a mounted secret"""
    maxConcurrency: Setting
    def getMaxConcurrency(self) -> Any: ...
    def setMaxConcurrency(self: _S, value: int | None) -> _S:
        """The most requests in flight, in all; by default 32, or one a worker"""
    requestsPerMinute: Setting
    def getRequestsPerMinute(self) -> Any: ...
    def setRequestsPerMinute(self: _S, value: float | None) -> _S:
        """The most requests a minute, in all"""
    requestBudget: Setting
    def getRequestBudget(self) -> Any: ...
    def setRequestBudget(self: _S, value: int | None) -> _S:
        """Stop after this many requests"""
    tokenBudget: Setting
    def getTokenBudget(self) -> Any: ...
    def setTokenBudget(self: _S, value: int | None) -> _S:
        """Stop after this many tokens, in and out"""
    requestTimeout: Setting
    def getRequestTimeout(self) -> Any: ...
    def setRequestTimeout(self: _S, value: float | None) -> _S:
        """Seconds to wait for a reply"""
    requestRetries: Setting
    def getRequestRetries(self) -> Any: ...
    def setRequestRetries(self: _S, value: int | None) -> _S:
        """Further attempts when the server is busy or down"""
    maxImageSide: Setting
    def getMaxImageSide(self) -> Any: ...
    def setMaxImageSide(self: _S, value: int | None) -> _S:
        """An image is shrunk to this many pixels on its longer side"""
    extraBody: Setting
    def getExtraBody(self) -> Any: ...
    def setExtraBody(self: _S, value: Any | None) -> _S:
        """Further fields for each request; a null removes one"""
    maxPromptChars: Setting
    def getMaxPromptChars(self) -> Any: ...
    def setMaxPromptChars(self: _S, value: int | None) -> _S:
        """A longer prompt is refused untokenised"""
    prompt: Setting
    def getPrompt(self) -> Any: ...
    def setPrompt(self: _S, value: str | None) -> _S:
        """The prompt for rows that have none; {name} is filled from a column"""
    systemPrompt: Setting
    def getSystemPrompt(self) -> Any: ...
    def setSystemPrompt(self: _S, value: str | None) -> _S:
        """The chat's system message"""
    maxOutputLength: Setting
    def getMaxOutputLength(self) -> Any: ...
    def setMaxOutputLength(self: _S, value: int | None) -> _S:
        """The most new tokens, a stop token included; 200 unless set"""
    doSample: Setting
    def getDoSample(self) -> Any: ...
    def setDoSample(self: _S, value: bool | None) -> _S:
        """Sample, rather than take the best token"""
    temperature: Setting
    def getTemperature(self) -> Any: ...
    def setTemperature(self: _S, value: float | None) -> _S:
        """Divides the logits when sampling; 0 is greedy"""
    topP: Setting
    def getTopP(self) -> Any: ...
    def setTopP(self: _S, value: float | None) -> _S:
        """Sample from the likeliest tokens that reach this mass"""
    randomSeed: Setting
    def getRandomSeed(self) -> Any: ...
    def setRandomSeed(self: _S, value: int | None) -> _S:
        """Makes a row's sampled answer repeatable"""
    stopStrings: Setting
    def getStopStrings(self) -> Any: ...
    def setStopStrings(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The answer ends before the first of these"""
    choices: Setting
    def getChoices(self) -> Any: ...
    def setChoices(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
    multiLabel: Setting
    def getMultiLabel(self) -> Any: ...
    def setMultiLabel(self: _S, value: bool | None) -> _S:
        """The answer is every choice that applies, perhaps none"""
    questions: Setting
    def getQuestions(self) -> Any: ...
    def setQuestions(self: _S, value: Any | None) -> _S:
        """Names to prompts, each giving a column"""
    outputSchema: Setting
    def getOutputSchema(self) -> Any: ...
    def setOutputSchema(self: _S, value: Any | None) -> _S:
        """A JSON Schema, DDL string, StructType or Pydantic model"""
    schemaMode: Setting
    def getSchemaMode(self) -> Any: ...
    def setSchemaMode(self: _S, value: Any | None) -> _S:
        """Ask for a schema field by field, or as one JSON object"""
    dateOrder: Setting
    def getDateOrder(self) -> Any: ...
    def setDateOrder(self: _S, value: Any | None) -> _S:
        """How to read a date such as 03/04/18"""
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    maxImages: Setting
    def getMaxImages(self) -> Any: ...
    def setMaxImages(self: _S, value: int | None) -> _S:
        """The most images or pages in one row"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""

class _VisionGenerator:
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    imageDetail: Setting
    def getImageDetail(self) -> Any: ...
    def setImageDetail(self: _S, value: Any | None) -> _S:
        """How many pixels the model sees"""
    maxImageTokens: Setting
    def getMaxImageTokens(self) -> Any: ...
    def setMaxImageTokens(self: _S, value: int | None) -> _S:
        """The most tokens that one image takes"""
    maxImages: Setting
    def getMaxImages(self) -> Any: ...
    def setMaxImages(self: _S, value: int | None) -> _S:
        """The most images or pages in one row"""

class _Generator:
    choicesCol: Setting
    def getChoicesCol(self) -> Any: ...
    def setChoicesCol(self: _S, value: str | None) -> _S:
        """An array column with each row's own choices"""
    maxPromptChars: Setting
    def getMaxPromptChars(self) -> Any: ...
    def setMaxPromptChars(self: _S, value: int | None) -> _S:
        """A longer prompt is refused untokenised"""
    prompt: Setting
    def getPrompt(self) -> Any: ...
    def setPrompt(self: _S, value: str | None) -> _S:
        """The prompt for rows that have none; {name} is filled from a column"""
    systemPrompt: Setting
    def getSystemPrompt(self) -> Any: ...
    def setSystemPrompt(self: _S, value: str | None) -> _S:
        """The chat's system message"""
    promptFormat: Setting
    def getPromptFormat(self) -> Any: ...
    def setPromptFormat(self: _S, value: Any | None) -> _S:
        """Plain text (chat) or markup (raw)"""
    maxInputLength: Setting
    def getMaxInputLength(self) -> Any: ...
    def setMaxInputLength(self: _S, value: int | None) -> _S:
        """A longer prompt, in tokens, is an error"""
    maxOutputLength: Setting
    def getMaxOutputLength(self) -> Any: ...
    def setMaxOutputLength(self: _S, value: int | None) -> _S:
        """The most new tokens, a stop token included; 200 unless set"""
    minOutputLength: Setting
    def getMinOutputLength(self) -> Any: ...
    def setMinOutputLength(self: _S, value: int | None) -> _S:
        """New tokens before a stop token is allowed; the checkpoint's unless set"""
    doSample: Setting
    def getDoSample(self) -> Any: ...
    def setDoSample(self: _S, value: bool | None) -> _S:
        """Sample, rather than take the best token"""
    temperature: Setting
    def getTemperature(self) -> Any: ...
    def setTemperature(self: _S, value: float | None) -> _S:
        """Divides the logits when sampling; 0 is greedy"""
    topK: Setting
    def getTopK(self) -> Any: ...
    def setTopK(self: _S, value: int | None) -> _S:
        """Sample from this many tokens; 0 or -1 for all"""
    topP: Setting
    def getTopP(self) -> Any: ...
    def setTopP(self: _S, value: float | None) -> _S:
        """Sample from the likeliest tokens that reach this mass"""
    randomSeed: Setting
    def getRandomSeed(self) -> Any: ...
    def setRandomSeed(self: _S, value: int | None) -> _S:
        """Makes a row's sampled answer repeatable"""
    repetitionPenalty: Setting
    def getRepetitionPenalty(self) -> Any: ...
    def setRepetitionPenalty(self: _S, value: float | None) -> _S:
        """Above 1, discourages tokens already seen; the checkpoint's unless set"""
    noRepeatNgramSize: Setting
    def getNoRepeatNgramSize(self) -> Any: ...
    def setNoRepeatNgramSize(self: _S, value: int | None) -> _S:
        """No n-gram of this size occurs twice; the checkpoint's unless set"""
    ignoreTokenIds: Setting
    def getIgnoreTokenIds(self) -> Any: ...
    def setIgnoreTokenIds(self: _S, value: Sequence[int] | None) -> _S:
        """Tokens that are never produced"""
    stopTokenIds: Setting
    def getStopTokenIds(self) -> Any: ...
    def setStopTokenIds(self: _S, value: Sequence[int] | None) -> _S:
        """Tokens that end an answer, beside the model's own"""
    stopStrings: Setting
    def getStopStrings(self) -> Any: ...
    def setStopStrings(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The answer ends before the first of these"""
    beamSize: Setting
    def getBeamSize(self) -> Any: ...
    def setBeamSize(self: _S, value: int | None) -> _S:
        """Beams to search; 1 is no search"""
    onLoop: Setting
    def getOnLoop(self) -> Any: ...
    def setOnLoop(self: _S, value: Any | None) -> _S:
        """Whether an answer that loops is stopped early"""
    keepSpecialTokens: Setting
    def getKeepSpecialTokens(self) -> Any: ...
    def setKeepSpecialTokens(self: _S, value: bool | None) -> _S:
        """Leave special tokens, such as DocTags, in the answer"""
    choices: Setting
    def getChoices(self) -> Any: ...
    def setChoices(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
    multiLabel: Setting
    def getMultiLabel(self) -> Any: ...
    def setMultiLabel(self: _S, value: bool | None) -> _S:
        """The answer is every choice that applies, perhaps none"""
    questions: Setting
    def getQuestions(self) -> Any: ...
    def setQuestions(self: _S, value: Any | None) -> _S:
        """Names to prompts, each giving a column"""
    outputSchema: Setting
    def getOutputSchema(self) -> Any: ...
    def setOutputSchema(self: _S, value: Any | None) -> _S:
        """A JSON Schema, DDL string, StructType or Pydantic model"""
    schemaMode: Setting
    def getSchemaMode(self) -> Any: ...
    def setSchemaMode(self: _S, value: Any | None) -> _S:
        """Ask for a schema field by field, or as one JSON object"""
    dateOrder: Setting
    def getDateOrder(self) -> Any: ...
    def setDateOrder(self: _S, value: Any | None) -> _S:
        """How to read a date such as 03/04/18"""
    outputRegex: Setting
    def getOutputRegex(self) -> Any: ...
    def setOutputRegex(self: _S, value: str | None) -> _S:
        """The whole answer matches this"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""
    batchSize: Setting
    def getBatchSize(self) -> Any: ...
    def setBatchSize(self: _S, value: int | None) -> _S:
        """The most rows run together; automatic unless set"""
    kvCacheBytes: Setting
    def getKvCacheBytes(self) -> Any: ...
    def setKvCacheBytes(self: _S, value: int | None) -> _S:
        """The KV cache's budget in each worker"""
    reuseBytes: Setting
    def getReuseBytes(self) -> Any: ...
    def setReuseBytes(self: _S, value: int | None) -> _S:
        """Memory for image features and shared prefixes"""

class EvaByteTransformer(_VisionGenerator, _ImageParams, _Generator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Answers about images or documents with EvaByte, which reads and writes bytes."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        beamSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        doSample: bool | None = ...,
        engine: Any | None = ...,
        ignoreTokenIds: Sequence[int] | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        jpegQuality: int | None = ...,
        keepSpecialTokens: bool | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxImageTokens: int | None = ...,
        maxImages: int | None = ...,
        maxInputLength: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPromptChars: int | None = ...,
        minOutputLength: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        multibyte: bool | None = ...,
        noRepeatNgramSize: int | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        onLoop: Any | None = ...,
        outputCol: str | None = ...,
        outputImageCol: str | None = ...,
        outputRegex: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        prompt: str | None = ...,
        promptFormat: Any | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        repetitionPenalty: float | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        reuseBytes: int | None = ...,
        schemaMode: Any | None = ...,
        size: int | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        stopTokenIds: Sequence[int] | None = ...,
        stripEndingSentinel: bool | None = ...,
        systemPrompt: str | None = ...,
        temperature: float | None = ...,
        threads: int | None = ...,
        topK: int | None = ...,
        topP: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    jpegQuality: Setting
    def getJpegQuality(self) -> Any: ...
    def setJpegQuality(self: _S, value: int | None) -> _S:
        """The quality at which images become bytes"""
    stripEndingSentinel: Setting
    def getStripEndingSentinel(self) -> Any: ...
    def setStripEndingSentinel(self: _S, value: bool | None) -> _S:
        """Leave a final image open for the model"""
    multibyte: Setting
    def getMultibyte(self) -> Any: ...
    def setMultibyte(self: _S, value: bool | None) -> _S:
        """Check several guessed bytes in each step; the answer is the same"""
    outputImageCol: Setting
    def getOutputImageCol(self) -> Any: ...
    def setOutputImageCol(self: _S, value: str | None) -> _S:
        """An IMAGE column for the pictures in the answers"""

class __Extracting:
    fallback: Setting
    def getFallback(self) -> Any: ...
    def setFallback(self: _S, value: Any | None) -> _S:
        """An annotator that is asked about the fields that are unsure"""
    outputSchema: Setting
    def getOutputSchema(self) -> Any: ...
    def setOutputSchema(self: _S, value: Any | None) -> _S:
        """A JSON Schema, DDL string, StructType or Pydantic model"""
    dateOrder: Setting
    def getDateOrder(self) -> Any: ...
    def setDateOrder(self: _S, value: Any | None) -> _S:
        """How to read a date such as 03/04/18"""
    checks: Setting
    def getChecks(self) -> Any: ...
    def setChecks(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """Conditions over the fields, such as sum(items.amount) == total"""
    engine: Setting
    def getEngine(self) -> Any: ...
    def setEngine(self: _S, value: Any | None) -> _S:
        """The runtime"""
    precision: Setting
    def getPrecision(self) -> Any: ...
    def setPrecision(self: _S, value: Any | None) -> _S:
        """fp32 gives the publisher's answers"""
    device: Setting
    def getDevice(self) -> Any: ...
    def setDevice(self: _S, value: Any | None) -> _S:
        """Where the model runs"""
    threads: Setting
    def getThreads(self) -> Any: ...
    def setThreads(self: _S, value: int | None) -> _S:
        """Threads for each worker; by default spark.task.cpus"""
    modelShipping: Setting
    def getModelShipping(self) -> Any: ...
    def setModelShipping(self: _S, value: Any | None) -> _S:
        """Whether the model is sent to the executors"""
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""

class FieldExtractor(__Extracting, _Wiring, Persistent, Evaluator):
    """Learns from the table's columns that are named like the schema's fields. With none, `fit` reads nothing."""
    def __init__(
        self,
        *,
        checks: str | Sequence[str] | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        engine: Any | None = ...,
        failureProbability: float | None = ...,
        fallback: Any | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        ocr: str | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        targetAccuracy: float | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    ocr: Setting
    def getOcr(self) -> Any: ...
    def setOcr(self: _S, value: str | None) -> _S:
        """A hub id, a folder, tesseract or none; auto is PP-OCRv6 small from the hub"""
    targetAccuracy: Setting
    def getTargetAccuracy(self) -> Any: ...
    def setTargetAccuracy(self: _S, value: float | None) -> _S:
        """The share of accepted rows that must be right in every labelled field"""
    failureProbability: Setting
    def getFailureProbability(self) -> Any: ...
    def setFailureProbability(self: _S, value: float | None) -> _S:
        """The chance that it falls short"""
    def _evaluate(self, dataset: DataFrame) -> float: ...

class FieldExtractorModel(__Extracting, _OcrAnnotator, _Wiring, Annotator):
    """Points at a schema's fields in each row's document. `FieldExtractor.fit` makes one."""
    def __init__(
        self,
        *,
        checks: str | Sequence[str] | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        engine: Any | None = ...,
        fallback: Any | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        ocr: str | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    @classmethod
    def pretrained(cls, folder: str | os.PathLike[str]) -> FieldExtractorModel:
        """Take a folder that `sparkvlm learn` wrote."""

class GPT2Transformer(_Generator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Continues each document with GPT-2. As in Spark NLP, the result and both lengths include the prompt."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        beamSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        doSample: bool | None = ...,
        engine: Any | None = ...,
        ignoreTokenIds: Sequence[int] | None = ...,
        inputCols: Any | None = ...,
        keepSpecialTokens: bool | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxInputLength: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPromptChars: int | None = ...,
        minOutputLength: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        noRepeatNgramSize: int | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        onLoop: Any | None = ...,
        outputCol: str | None = ...,
        outputRegex: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        prompt: str | None = ...,
        promptFormat: Any | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        repetitionPenalty: float | None = ...,
        reuseBytes: int | None = ...,
        schemaMode: Any | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        stopTokenIds: Sequence[int] | None = ...,
        systemPrompt: str | None = ...,
        task: str | None = ...,
        temperature: float | None = ...,
        threads: int | None = ...,
        topK: int | None = ...,
        topP: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    task: Setting
    def getTask(self) -> Any: ...
    def setTask(self: _S, value: str | None) -> _S:
        """Put before each text, with a space"""
    minOutputLength: Setting
    def getMinOutputLength(self) -> Any: ...
    def setMinOutputLength(self: _S, value: int | None) -> _S:
        """Tokens, the prompt's included, before a stop is allowed; the checkpoint's unless set"""
    maxOutputLength: Setting
    def getMaxOutputLength(self) -> Any: ...
    def setMaxOutputLength(self: _S, value: int | None) -> _S:
        """The most tokens, the prompt's included"""

class ImageClassifier(_ImageParams, _Wiring, Persistent, Evaluator):
    """Trains a head on an embedder's vectors. Pass the unlabelled rows too, with a null in `labelCol`."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        embedder: str | None = ...,
        engine: Any | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        labelCol: str | None = ...,
        labelTemplate: str | Sequence[str] | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        seed: int | None = ...,
        size: int | None = ...,
        threads: int | None = ...,
        unfamiliar: Any | None = ...,
        unlabelledRows: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    embedder: Setting
    def getEmbedder(self) -> Any: ...
    def setEmbedder(self: _S, value: str | None) -> _S:
        """SigLIP, CLIP or DINOv2: a Hugging Face id, or a folder"""
    labelCol: Setting
    def getLabelCol(self) -> Any: ...
    def setLabelCol(self: _S, value: str | None) -> _S:
        """Each row's right choice, or with multiLabel an array of them"""
    seed: Setting
    def getSeed(self) -> Any: ...
    def setSeed(self: _S, value: int | None) -> _S:
        """Picks the unlabelled rows"""
    choices: Setting
    def getChoices(self) -> Any: ...
    def setChoices(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
    multiLabel: Setting
    def getMultiLabel(self) -> Any: ...
    def setMultiLabel(self: _S, value: bool | None) -> _S:
        """The answer is every choice that applies, perhaps none"""
    labelTemplate: Setting
    def getLabelTemplate(self) -> Any: ...
    def setLabelTemplate(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The text that SigLIP or CLIP compares an image with, for each choice; several are averaged"""
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    imageDetail: Setting
    def getImageDetail(self) -> Any: ...
    def setImageDetail(self: _S, value: Any | None) -> _S:
        """How many pixels the model sees"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""
    batchSize: Setting
    def getBatchSize(self) -> Any: ...
    def setBatchSize(self: _S, value: int | None) -> _S:
        """The most rows run together; automatic unless set"""
    engine: Setting
    def getEngine(self) -> Any: ...
    def setEngine(self: _S, value: Any | None) -> _S:
        """The runtime"""
    precision: Setting
    def getPrecision(self) -> Any: ...
    def setPrecision(self: _S, value: Any | None) -> _S:
        """fp32 gives the publisher's answers"""
    device: Setting
    def getDevice(self) -> Any: ...
    def setDevice(self: _S, value: Any | None) -> _S:
        """Where the model runs"""
    threads: Setting
    def getThreads(self) -> Any: ...
    def setThreads(self: _S, value: int | None) -> _S:
        """Threads for each worker; by default spark.task.cpus"""
    modelShipping: Setting
    def getModelShipping(self) -> Any: ...
    def setModelShipping(self: _S, value: Any | None) -> _S:
        """Whether the model is sent to the executors"""
    unlabelledRows: Setting
    def getUnlabelledRows(self) -> Any: ...
    def setUnlabelledRows(self: _S, value: int | None) -> _S:
        """How many unlabelled rows to embed, against lopsided labels. 0 says that the labels are a fair sample"""
    unfamiliar: Setting
    def getUnfamiliar(self) -> Any: ...
    def setUnfamiliar(self: _S, value: Any | None) -> _S:
        """Whether an image far from all examples is 'none of these' (auto), or gets the nearest choice"""
    def _evaluate(self, dataset: DataFrame) -> float: ...

class ImageClassifierModel(_Embedder, _ImageParams, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Gives each image one or several of the choices that it has learnt. `ImageClassifier.fit` makes one."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        engine: Any | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        labelTemplate: str | Sequence[str] | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        size: int | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    choicesCol: Setting
    def getChoicesCol(self) -> Any: ...
    def setChoicesCol(self: _S, value: str | None) -> _S:
        """An array column with those of the learnt choices that each row may get"""
    choices: Setting
    def getChoices(self) -> Any: ...
    def setChoices(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
    multiLabel: Setting
    def getMultiLabel(self) -> Any: ...
    def setMultiLabel(self: _S, value: bool | None) -> _S:
        """The answer is every choice that applies, perhaps none"""
    labelTemplate: Setting
    def getLabelTemplate(self) -> Any: ...
    def setLabelTemplate(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The text that SigLIP or CLIP compares an image with, for each choice; several are averaged"""
    @classmethod
    def pretrained(
        cls,
        name: str | os.PathLike[str] | None = ...,
        lang: str = ...,
        remote_loc: str | None = ...,
        *,
        revision: str | None = ...,
    ) -> ImageClassifierModel:
        """Take a folder that `sparkvlm learn --choices` wrote."""

class _VectorAnnotator:
    maxPromptChars: Setting
    def getMaxPromptChars(self) -> Any: ...
    def setMaxPromptChars(self: _S, value: int | None) -> _S:
        """A longer prompt is refused untokenised"""

class ImageEmbeddings(_Embedder, _ImageParams, _VectorAnnotator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Gives each image a unit vector. SigLIP and CLIP also embed documents, in the same space; DINOv2 does not."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        engine: Any | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxPromptChars: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        size: int | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...

class ImageToText(_OcrAnnotator, _Wiring, Annotator):
    """Reads each row's page by OCR, and gives its text, and its words with their boxes and confidences."""
    def __init__(
        self,
        *,
        device: Any | None = ...,
        engine: Any | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        ocr: str | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    engine: Setting
    def getEngine(self) -> Any: ...
    def setEngine(self: _S, value: Any | None) -> _S:
        """The runtime"""
    precision: Setting
    def getPrecision(self) -> Any: ...
    def setPrecision(self: _S, value: Any | None) -> _S:
        """fp32 gives the publisher's answers"""
    device: Setting
    def getDevice(self) -> Any: ...
    def setDevice(self: _S, value: Any | None) -> _S:
        """Where the model runs"""
    threads: Setting
    def getThreads(self) -> Any: ...
    def setThreads(self: _S, value: int | None) -> _S:
        """Threads for each worker; by default spark.task.cpus"""
    modelShipping: Setting
    def getModelShipping(self) -> Any: ...
    def setModelShipping(self: _S, value: Any | None) -> _S:
        """Whether the model is sent to the executors"""
    maxImagePixels: Setting
    def getMaxImagePixels(self) -> Any: ...
    def setMaxImagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""

class Phi3Vision(_VisionGenerator, _ImageParams, _Generator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Answers questions about images with Phi-3-vision or Phi-3.5-vision."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        beamSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        doSample: bool | None = ...,
        engine: Any | None = ...,
        ignoreTokenIds: Sequence[int] | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        keepSpecialTokens: bool | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxImageTokens: int | None = ...,
        maxImages: int | None = ...,
        maxInputLength: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPromptChars: int | None = ...,
        minOutputLength: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        noRepeatNgramSize: int | None = ...,
        numCrops: int | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        onLoop: Any | None = ...,
        outputCol: str | None = ...,
        outputRegex: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        prompt: str | None = ...,
        promptFormat: Any | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        repetitionPenalty: float | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        reuseBytes: int | None = ...,
        schemaMode: Any | None = ...,
        size: int | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        stopTokenIds: Sequence[int] | None = ...,
        systemPrompt: str | None = ...,
        temperature: float | None = ...,
        threads: int | None = ...,
        topK: int | None = ...,
        topP: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    numCrops: Setting
    def getNumCrops(self) -> Any: ...
    def setNumCrops(self: _S, value: int | None) -> _S:
        """The most tiles that an image is cut into"""

class _QwenGenerator:
    minPixels: Setting
    def getMinPixels(self) -> Any: ...
    def setMinPixels(self: _S, value: int | None) -> _S:
        """A smaller image is enlarged to this area"""
    maxPixels: Setting
    def getMaxPixels(self) -> Any: ...
    def setMaxPixels(self: _S, value: int | None) -> _S:
        """A larger image is shrunk to this area"""
    minPixelValue: Setting
    def getMinPixelValue(self) -> Any: ...
    def setMinPixelValue(self: _S, value: int | None) -> _S:
        """Spark NLP's name for minPixels"""
    maxPixelValue: Setting
    def getMaxPixelValue(self) -> Any: ...
    def setMaxPixelValue(self: _S, value: int | None) -> _S:
        """Spark NLP's name for maxPixels"""

class Qwen2VLTransformer(
    _QwenGenerator, _VisionGenerator, _ImageParams, _Generator, _LocalAnnotator, _Wiring, LocalAnnotator
):
    """Answers questions about images with Qwen2-VL or Qwen2.5-VL."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        beamSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        doSample: bool | None = ...,
        engine: Any | None = ...,
        ignoreTokenIds: Sequence[int] | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        keepSpecialTokens: bool | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxImageTokens: int | None = ...,
        maxImages: int | None = ...,
        maxInputLength: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPixelValue: int | None = ...,
        maxPixels: int | None = ...,
        maxPromptChars: int | None = ...,
        minOutputLength: int | None = ...,
        minPixelValue: int | None = ...,
        minPixels: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        noRepeatNgramSize: int | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        onLoop: Any | None = ...,
        outputCol: str | None = ...,
        outputRegex: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        prompt: str | None = ...,
        promptFormat: Any | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        repetitionPenalty: float | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        reuseBytes: int | None = ...,
        schemaMode: Any | None = ...,
        size: int | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        stopTokenIds: Sequence[int] | None = ...,
        systemPrompt: str | None = ...,
        temperature: float | None = ...,
        threads: int | None = ...,
        topK: int | None = ...,
        topP: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...

class Qwen3VLTransformer(
    _QwenGenerator, _VisionGenerator, _ImageParams, _Generator, _LocalAnnotator, _Wiring, LocalAnnotator
):
    """Answers questions about images with a dense Qwen3-VL."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        beamSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        doSample: bool | None = ...,
        engine: Any | None = ...,
        ignoreTokenIds: Sequence[int] | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        keepSpecialTokens: bool | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxImageTokens: int | None = ...,
        maxImages: int | None = ...,
        maxInputLength: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPixelValue: int | None = ...,
        maxPixels: int | None = ...,
        maxPromptChars: int | None = ...,
        minOutputLength: int | None = ...,
        minPixelValue: int | None = ...,
        minPixels: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        noRepeatNgramSize: int | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        onLoop: Any | None = ...,
        outputCol: str | None = ...,
        outputRegex: str | None = ...,
        outputSchema: Any | None = ...,
        precision: Any | None = ...,
        prompt: str | None = ...,
        promptFormat: Any | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        repetitionPenalty: float | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        reuseBytes: int | None = ...,
        schemaMode: Any | None = ...,
        size: int | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        stopTokenIds: Sequence[int] | None = ...,
        systemPrompt: str | None = ...,
        temperature: float | None = ...,
        threads: int | None = ...,
        topK: int | None = ...,
        topP: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...

class SmolVLMTransformer(_VisionGenerator, _ImageParams, _Generator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Answers questions about images with SmolVLM, SmolVLM2, Idefics3 or granite-docling."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        beamSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        dateOrder: Any | None = ...,
        device: Any | None = ...,
        doImageSplitting: bool | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        doSample: bool | None = ...,
        engine: Any | None = ...,
        ignoreTokenIds: Sequence[int] | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        imageToken: int | None = ...,
        inputCols: Any | None = ...,
        keepSpecialTokens: bool | None = ...,
        kvCacheBytes: int | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        maxImageSize: int | None = ...,
        maxImageTokens: int | None = ...,
        maxImages: int | None = ...,
        maxInputLength: int | None = ...,
        maxOutputLength: int | None = ...,
        maxPromptChars: int | None = ...,
        minOutputLength: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        noRepeatNgramSize: int | None = ...,
        numPartitions: int | None = ...,
        numVisionTokens: int | None = ...,
        onError: Any | None = ...,
        onLoop: Any | None = ...,
        outputCol: str | None = ...,
        outputRegex: str | None = ...,
        outputSchema: Any | None = ...,
        patchSize: int | None = ...,
        precision: Any | None = ...,
        prompt: str | None = ...,
        promptFormat: Any | None = ...,
        questions: Any | None = ...,
        randomSeed: int | None = ...,
        repetitionPenalty: float | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        reuseBytes: int | None = ...,
        schemaMode: Any | None = ...,
        size: int | None = ...,
        stopStrings: str | Sequence[str] | None = ...,
        stopTokenIds: Sequence[int] | None = ...,
        systemPrompt: str | None = ...,
        temperature: float | None = ...,
        threads: int | None = ...,
        topK: int | None = ...,
        topP: float | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    doImageSplitting: Setting
    def getDoImageSplitting(self) -> Any: ...
    def setDoImageSplitting(self: _S, value: bool | None) -> _S:
        """Whether to cut an image into tiles"""
    imageToken: Setting
    def getImageToken(self) -> Any: ...
    def setImageToken(self: _S, value: int | None) -> _S:
        """The image token's id; must match the checkpoint"""
    numVisionTokens: Setting
    def getNumVisionTokens(self) -> Any: ...
    def setNumVisionTokens(self: _S, value: int | None) -> _S:
        """Tokens for each tile; must match the checkpoint"""
    maxImageSize: Setting
    def getMaxImageSize(self) -> Any: ...
    def setMaxImageSize(self: _S, value: int | None) -> _S:
        """A tile's side; must match the checkpoint"""
    patchSize: Setting
    def getPatchSize(self) -> Any: ...
    def setPatchSize(self: _S, value: int | None) -> _S:
        """A patch's side; must match the checkpoint"""

class TextEmbeddings(_VectorAnnotator, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Gives each document a unit vector, with a sentence-transformers checkpoint of type BERT."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        device: Any | None = ...,
        embedAs: Any | None = ...,
        engine: Any | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxPromptChars: int | None = ...,
        modelShipping: Any | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        textPrefix: str | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    embedAs: Setting
    def getEmbedAs(self) -> Any: ...
    def setEmbedAs(self: _S, value: Any | None) -> _S:
        """The texts' role in a search, which picks a text embedder's prefix"""
    textPrefix: Setting
    def getTextPrefix(self) -> Any: ...
    def setTextPrefix(self: _S, value: str | None) -> _S:
        """Goes before each text, in place of the text embedder's own prefix"""
    onError: Setting
    def getOnError(self) -> Any: ...
    def setOnError(self: _S, value: Any | None) -> _S:
        """Record a row's fault, or fail"""
    batchSize: Setting
    def getBatchSize(self) -> Any: ...
    def setBatchSize(self: _S, value: int | None) -> _S:
        """The most rows run together; automatic unless set"""

class ViTForImageClassification(_Embedder, _ImageParams, _LocalAnnotator, _Wiring, LocalAnnotator):
    """Gives each image one of the labels that a ViT checkpoint was trained on, or all that apply."""
    def __init__(
        self,
        *,
        batchSize: int | None = ...,
        choices: str | Sequence[str] | Mapping[str, str] | None = ...,
        choicesCol: str | None = ...,
        device: Any | None = ...,
        doNormalize: bool | None = ...,
        doRescale: bool | None = ...,
        doResize: bool | None = ...,
        engine: Any | None = ...,
        imageDetail: Any | None = ...,
        imageMean: Sequence[float] | None = ...,
        imageStd: Sequence[float] | None = ...,
        inputCols: Any | None = ...,
        lazyAnnotator: bool | None = ...,
        maxImagePixels: int | None = ...,
        modelShipping: Any | None = ...,
        multiLabel: bool | None = ...,
        numPartitions: int | None = ...,
        onError: Any | None = ...,
        outputCol: str | None = ...,
        precision: Any | None = ...,
        resample: int | None = ...,
        rescaleFactor: float | None = ...,
        size: int | None = ...,
        threads: int | None = ...,
        whenCol: str | None = ...,
    ) -> None: ...
    choicesCol: Setting
    def getChoicesCol(self) -> Any: ...
    def setChoicesCol(self: _S, value: str | None) -> _S:
        """An array column with those of the model's labels that each row may get"""
    multiLabel: Setting
    def getMultiLabel(self) -> Any: ...
    def setMultiLabel(self: _S, value: bool | None) -> _S:
        """Whether each label is scored by itself; by default as trained"""
    choices: Setting
    def getChoices(self) -> Any: ...
    def setChoices(self: _S, value: str | Sequence[str] | Mapping[str, str] | None, *more: str) -> _S:
        """The answer is one of these: a list, or a dict of their descriptions"""
