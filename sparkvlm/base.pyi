# Made by scripts/make_stubs.py. Do not edit.
from collections.abc import Sequence
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession

from sparkvlm.spark.annotations import Annotation as Annotation
from sparkvlm.spark.annotations import AnnotationImage as AnnotationImage
from sparkvlm.spark.stages.light import LightPipeline as LightPipeline
from sparkvlm.spark.stages.params import Setting
from sparkvlm.spark.stages.stage import Stage

_S = TypeVar("_S")

class DocumentAssembler(Stage):
    """Makes one DOCUMENT annotation from a string, or one for each string of an array."""
    def __init__(
        self,
        *,
        cleanupMode: Any | None = ...,
        idCol: str | None = ...,
        inputCol: str | None = ...,
        metadataCol: str | None = ...,
        outputCol: str | None = ...,
    ) -> None: ...
    inputCol: Setting
    def getInputCol(self) -> Any: ...
    def setInputCol(self: _S, value: str | None) -> _S:
        """The text column"""
    outputCol: Setting
    def getOutputCol(self) -> Any: ...
    def setOutputCol(self: _S, value: str | None) -> _S:
        """The DOCUMENT column to write"""
    idCol: Setting
    def getIdCol(self) -> Any: ...
    def setIdCol(self: _S, value: str | None) -> _S:
        """A column to copy into the metadata, as `id`"""
    metadataCol: Setting
    def getMetadataCol(self) -> Any: ...
    def setMetadataCol(self: _S, value: str | None) -> _S:
        """A map column to copy into the metadata"""
    cleanupMode: Setting
    def getCleanupMode(self) -> Any: ...
    def setCleanupMode(self: _S, value: Any | None) -> _S:
        """How whitespace is tidied"""
    def _transform(self, dataset: DataFrame) -> DataFrame: ...

class Finisher(Stage):
    """Takes the results out of annotation columns, as arrays or as joined strings."""
    def __init__(
        self,
        *,
        annotationSplitSymbol: str | None = ...,
        cleanAnnotations: bool | None = ...,
        includeMetadata: bool | None = ...,
        inputCols: str | Sequence[str] | None = ...,
        outputAsArray: bool | None = ...,
        outputCols: str | Sequence[str] | None = ...,
        parseEmbeddingsVectors: bool | None = ...,
        valueSplitSymbol: str | None = ...,
    ) -> None: ...
    inputCols: Setting
    def getInputCols(self) -> Any: ...
    def setInputCols(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The annotation columns"""
    outputCols: Setting
    def getOutputCols(self) -> Any: ...
    def setOutputCols(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """The columns to write; by default finished_<input>"""
    valueSplitSymbol: Setting
    def getValueSplitSymbol(self) -> Any: ...
    def setValueSplitSymbol(self: _S, value: str | None) -> _S:
        """Joins the values within an annotation"""
    annotationSplitSymbol: Setting
    def getAnnotationSplitSymbol(self) -> Any: ...
    def setAnnotationSplitSymbol(self: _S, value: str | None) -> _S:
        """Joins annotations"""
    cleanAnnotations: Setting
    def getCleanAnnotations(self) -> Any: ...
    def setCleanAnnotations(self: _S, value: bool | None) -> _S:
        """Whether to drop every annotation column but the images"""
    includeMetadata: Setting
    def getIncludeMetadata(self) -> Any: ...
    def setIncludeMetadata(self: _S, value: bool | None) -> _S:
        """Whether to keep the metadata too"""
    outputAsArray: Setting
    def getOutputAsArray(self) -> Any: ...
    def setOutputAsArray(self: _S, value: bool | None) -> _S:
        """Arrays, rather than joined strings"""
    parseEmbeddingsVectors: Setting
    def getParseEmbeddingsVectors(self) -> Any: ...
    def setParseEmbeddingsVectors(self: _S, value: bool | None) -> _S:
        """Whether an embedding's result is its vector"""
    def _transform(self, dataset: DataFrame) -> DataFrame: ...

class ImageAssembler(Stage):
    """Makes IMAGE annotations from bytes, paths, URLs, base64, Spark's or Hugging Face's image struct, or arrays."""
    def __init__(
        self,
        *,
        allowedHosts: str | Sequence[str] | None = ...,
        allowedRoots: str | Sequence[str] | None = ...,
        fetchRetries: int | None = ...,
        fetchTimeout: float | None = ...,
        fps: float | None = ...,
        inputCol: str | None = ...,
        keyFrames: bool | None = ...,
        maxFrames: int | None = ...,
        maxImageBytes: int | None = ...,
        maxPagePixels: int | None = ...,
        maxPages: int | None = ...,
        maxVideoBytes: int | None = ...,
        maxVideoSeconds: float | None = ...,
        minFrameChange: float | None = ...,
        originCol: str | None = ...,
        outputCol: str | None = ...,
        pageCol: str | None = ...,
        pageRange: str | None = ...,
        pages: Any | None = ...,
        renderTimeout: float | None = ...,
        resolution: int | None = ...,
        textCol: str | None = ...,
    ) -> None: ...
    inputCol: Setting
    def getInputCol(self) -> Any: ...
    def setInputCol(self: _S, value: str | None) -> _S:
        """The image column"""
    outputCol: Setting
    def getOutputCol(self) -> Any: ...
    def setOutputCol(self: _S, value: str | None) -> _S:
        """The IMAGE column to write"""
    textCol: Setting
    def getTextCol(self) -> Any: ...
    def setTextCol(self: _S, value: str | None) -> _S:
        """Each row's prompt; by default `text`, if there is such a column"""
    originCol: Setting
    def getOriginCol(self) -> Any: ...
    def setOriginCol(self: _S, value: str | None) -> _S:
        """Names a row of bytes in errors; by default `path`, if there is such a column"""
    pageCol: Setting
    def getPageCol(self) -> Any: ...
    def setPageCol(self: _S, value: str | None) -> _S:
        """The column for the page number, when pages is each"""
    maxPagePixels: Setting
    def getMaxPagePixels(self) -> Any: ...
    def setMaxPagePixels(self: _S, value: int | None) -> _S:
        """A larger image is refused from its header"""
    allowedRoots: Setting
    def getAllowedRoots(self) -> Any: ...
    def setAllowedRoots(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """Folders and URIs that a table's paths may lie under"""
    allowedHosts: Setting
    def getAllowedHosts(self) -> Any: ...
    def setAllowedHosts(self: _S, value: str | Sequence[str] | None, *more: str) -> _S:
        """Hosts that a table's URLs may name"""
    fetchTimeout: Setting
    def getFetchTimeout(self) -> Any: ...
    def setFetchTimeout(self: _S, value: float | None) -> _S:
        """Seconds for each attempt at a URL"""
    fetchRetries: Setting
    def getFetchRetries(self) -> Any: ...
    def setFetchRetries(self: _S, value: int | None) -> _S:
        """Further attempts after a transient fault"""
    pages: Setting
    def getPages(self) -> Any: ...
    def setPages(self: _S, value: Any | None) -> _S:
        """What becomes of a document's pages"""
    pageRange: Setting
    def getPageRange(self) -> Any: ...
    def setPageRange(self: _S, value: str | None) -> _S:
        """The pages to read, such as 1-3,7,10-"""
    resolution: Setting
    def getResolution(self) -> Any: ...
    def setResolution(self: _S, value: int | None) -> _S:
        """Dots an inch, for PDFs"""
    renderTimeout: Setting
    def getRenderTimeout(self) -> Any: ...
    def setRenderTimeout(self: _S, value: float | None) -> _S:
        """Seconds for each page of a PDF, or frame of a video"""
    maxImageBytes: Setting
    def getMaxImageBytes(self) -> Any: ...
    def setMaxImageBytes(self: _S, value: int | None) -> _S:
        """A larger file is refused"""
    maxPages: Setting
    def getMaxPages(self) -> Any: ...
    def setMaxPages(self: _S, value: int | None) -> _S:
        """A longer document is refused"""
    fps: Setting
    def getFps(self) -> Any: ...
    def setFps(self: _S, value: float | None) -> _S:
        """Frames to read for each second of a video; 1 unless set"""
    keyFrames: Setting
    def getKeyFrames(self) -> Any: ...
    def setKeyFrames(self: _S, value: bool | None) -> _S:
        """Read a video's key frames, in place of fps"""
    maxFrames: Setting
    def getMaxFrames(self) -> Any: ...
    def setMaxFrames(self: _S, value: int | None) -> _S:
        """The most frames of a video, spread evenly over it"""
    minFrameChange: Setting
    def getMinFrameChange(self) -> Any: ...
    def setMinFrameChange(self: _S, value: float | None) -> _S:
        """Keep a frame only if this share of it differs from the last one kept"""
    maxVideoBytes: Setting
    def getMaxVideoBytes(self) -> Any: ...
    def setMaxVideoBytes(self: _S, value: int | None) -> _S:
        """A larger video is refused"""
    maxVideoSeconds: Setting
    def getMaxVideoSeconds(self) -> Any: ...
    def setMaxVideoSeconds(self: _S, value: float | None) -> _S:
        """A longer video is refused"""
    def _transform(self, dataset: DataFrame) -> DataFrame: ...
    @classmethod
    def loadImagesAsBytes(cls, spark: SparkSession, path: str) -> DataFrame:
        """Read a folder as Spark's image struct with the encoded file as its data, beside binaryFile's columns."""
