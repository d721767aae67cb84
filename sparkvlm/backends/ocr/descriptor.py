"""The OCR models that the option `ocr` can name."""

from __future__ import annotations

import functools
import importlib.util
import json
import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sparkvlm.backends.cluster import Cluster, SentBundle, WorkerContext
from sparkvlm.backends.descriptor import Descriptor, ModelInfo
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.ocr.backend import OcrBackend
from sparkvlm.backends.ocr.tesseract import TesseractReader
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.bundles.cache import cache_folder
from sparkvlm.bundles.ocr import CHARACTERS, DETECTOR, RECOGNISER, is_ocr_model, ocr_bundle
from sparkvlm.core import hardware
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.options import Loading
from sparkvlm.core.request import Result
from sparkvlm.runtimes import has_openvino, open_network, processor
from sparkvlm.tasks.ocr import ReadText

DEFAULT_OCR = "PaddlePaddle/PP-OCRv6_small_rec_onnx"
_TESSERACT = re.compile(r"tesseract(?::(\w+(?:\+\w+)*))?")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class OcrChoice(OptionGroup):
    ocr: str = option(
        "auto",
        "A hub id, a folder, tesseract or none; auto is PP-OCRv6 small from the hub",
        flag=True,
        fingerprint=None,
    )


@dataclass(frozen=True)
class OcrNetworks(Descriptor):
    bundle: Bundle | None  # on the driver
    loading: Loading
    sent: SentBundle | None = None  # in its place, once it is deployed

    tasks = (ReadText,)

    def __post_init__(self) -> None:
        if self.loading.device != "cpu" or self.loading.precision not in ("auto", "fp32"):
            raise ValueError("OCR runs on the CPU, with a precision of auto or fp32. Remove the other setting.")

    @property
    def name(self) -> str:
        return self._files.manifest.name

    @property
    def _files(self) -> Any:
        return self.sent or self.bundle

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        return [ModelIdentity(self._files.manifest, self._files.manifest.revision)]

    def deployed(self, cluster: Cluster) -> OcrNetworks:
        return replace(self, bundle=None, sent=cluster.send(self._files))

    def info(self, result: Result | None = None) -> ModelInfo:
        """About this machine, since `auto` means bf16 on a processor that has it."""
        engine, has_bf16 = self.loading.engine, self.loading.precision == "auto" and processor.has_bf16()
        engine = ("openvino" if has_bf16 and has_openvino() else "onnx") if engine == "auto" else engine
        return ModelInfo(self.name, engine, "bf16" if has_bf16 and engine == "openvino" else "fp32", "cpu")

    def open(self, context: WorkerContext) -> OcrBackend:
        threads = self.loading.threads or context.threads or hardware.cores()
        return _loaded(self._files.open(context.broadcasts).folder, self.info(), threads)


@functools.lru_cache(maxsize=1)
def _loaded(folder: Path, info: ModelInfo, threads: int) -> OcrBackend:
    from sparkvlm.backends.ocr.networks import NetworkReader  # OpenCV is optional, and slow to import
    from sparkvlm.backends.ocr.recognition import Recogniser

    detector, recogniser = (
        open_network(folder / name, info.engine, threads, info.precision == "bf16") for name in (DETECTOR, RECOGNISER)
    )
    characters = json.loads((folder / CHARACTERS).read_bytes())
    _log.info("Loaded %r (%s, %s, %d thread(s)).", info.name, info.precision, info.engine, threads)
    return OcrBackend(NetworkReader(detector, Recogniser(recogniser, characters)))


@dataclass(frozen=True)
class Tesseract(Descriptor):
    languages: str

    tasks = (ReadText,)
    bundle = None  # its data is installed on each worker

    @property
    def name(self) -> str:
        return f"tesseract:{self.languages}"

    def deployed(self, cluster: Cluster) -> Tesseract:
        return self

    def open(self, context: WorkerContext) -> OcrBackend:
        return OcrBackend(TesseractReader(self.languages))


OcrModel = OcrNetworks | Tesseract


def ocr_model(name: str, loading: Loading, revision: str | None = None) -> OcrModel:
    """From a value of the option `ocr`."""
    if found := _TESSERACT.fullmatch(name):
        if refused := [item.name for item in loading.set_beyond(())] + ["revision"] * bool(revision):
            raise ValueError(f"Tesseract takes no {refused[0]}. Remove it.")
        return Tesseract(found[1] or "eng")
    if name == "none":
        raise ValueError(
            "With ocr='none' there is nothing to read the pages. Pass auto, a hub id, a folder or tesseract."
        )
    if importlib.util.find_spec("cv2") is None:
        raise ValueError('OCR needs OpenCV, on the workers too. Run: pip install "sparkvlm[documents]"')
    try:
        return OcrNetworks(ocr_bundle(DEFAULT_OCR if name == "auto" else name, revision), loading)
    except CheckpointError as error:
        raise CheckpointError(
            f"{error} For OCR, ocr (--ocr) is a hub id, a folder with the two networks, or tesseract."
        ) from error


def ocr_beside(name: str, loading: Loading) -> OcrModel | None:
    """For a task that can do without OCR. `loading` is its other model's, of which OCR takes what applies to it."""
    if name == "none" or (name == "auto" and not _has_default(cache_folder())):
        return None
    if _TESSERACT.fullmatch(name):
        return ocr_model(name, Loading())
    precision = "fp32" if loading.precision == "fp32" else "auto"
    return ocr_model(name, replace(loading, device="cpu", precision=precision))


@functools.cache
def _has_default(cache: Path) -> bool:
    """The hub is asked once for each cache folder, so that all the stages of a job agree."""
    try:
        ocr_model("auto", Loading())
    except ValueError as error:
        _log.warning(
            "The default OCR model is not available, so scans go to a model that is far slower. To use OCR, set ocr "
            "(--ocr) to a folder with PP-OCR's networks, or to tesseract. To silence this, set it to none. %s",
            error.__cause__ or error,
        )
        return False
    return True


def named(name: str | os.PathLike[str], loading: Loading, revision: str | None) -> Descriptor | None:
    """For the registry. It returns None for any other kind of model."""
    text = os.fspath(name)
    return ocr_model(text, loading, revision) if _TESSERACT.fullmatch(text) or is_ocr_model(text) else None
