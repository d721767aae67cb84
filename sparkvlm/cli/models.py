"""From the flags of a command to who answers: a local model, an endpoint, a cascade, a parser, OCR or an extractor."""

from __future__ import annotations

from typing import Any

from sparkvlm.backends import registry
from sparkvlm.backends.cascade.descriptor import Agreement, ModelCascade
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.backends.extractor.descriptor import Extractor
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.backends.ocr.descriptor import OcrChoice, ocr_model
from sparkvlm.backends.parser.descriptor import PageParser
from sparkvlm.backends.parser.doctags import check_installed
from sparkvlm.cli.flags import given_options
from sparkvlm.core.declaration import OptionGroup
from sparkvlm.core.options import Loading
from sparkvlm.core.serving import Serving
from sparkvlm.fields.learnt import Learnt

Keywords = dict[str, Any]


def model_of(flags: Keywords, keywords: Keywords) -> tuple[Descriptor, Keywords]:
    """Also return the options that are left for the job's task, since a cascade's first model takes some."""
    loading, url, first_name = Loading.taken_from(flags), flags.get("endpoint"), flags.get("first")
    serving, agreement = Serving(**given_options(flags, Serving)), Agreement(**given_options(flags, Agreement))
    _refuse_unless(url is not None, serving, "an endpoint. Pass --endpoint")
    _refuse_unless(first_name is not None, agreement, "a cascade. Pass --first")
    _refuse_unless(url is None or first_name is not None, loading, "a local model. Remove it")
    second = _local(flags["model"], loading) if url is None else ServedModel.of(url, flags["model"], serving)
    if first_name is None:
        return second, keywords
    # Each model gets the options that it takes. The second also gets those that neither takes, and refuses them.
    first = _local(first_name, loading)
    for_first = {name: value for name, value in keywords.items() if first.takes(name)}
    for_second = {name: value for name, value in keywords.items() if second.takes(name) or name not in for_first}
    for_first.pop("questions", None)
    return ModelCascade.of(first, for_first, second, for_second, agreement), for_second


def parser_of(flags: Keywords, keywords: Keywords) -> tuple[Descriptor, Keywords]:
    check_installed()  # before anything is downloaded
    return PageParser.of(LocalModel.named(flags["model"], Loading.taken_from(flags), None), _ocr(flags)), keywords


def ocr_of(flags: Keywords, keywords: Keywords) -> tuple[Descriptor, Keywords]:
    return ocr_model(_ocr(flags), Loading.taken_from(flags)), keywords


def extractor_of(flags: Keywords, keywords: Keywords) -> tuple[Descriptor, Keywords]:
    loading, name = Loading.taken_from(dict(flags)), flags["model"]
    learnt = None if name is None or flags["endpoint"] else Learnt.in_folder(name)
    if flags["endpoint"] is not None and name is None:
        raise ValueError("--endpoint needs -m, the name that the server has for its model.")
    if name is None or learnt:
        _refuse_unless(False, Serving(**given_options(flags, Serving)), "an endpoint. Pass --endpoint")
        return Extractor.of(learnt.ocr if learnt and not flags["ocr"] else _ocr(flags), loading, learnt), keywords
    # With a server, the flags for loading are OCR's alone.
    model, _ = model_of({**flags, **(vars(Loading()) if flags["endpoint"] else {})}, {})
    return Extractor.of(_ocr(flags), loading, model=model), keywords


def _ocr(flags: Keywords) -> str:
    return OcrChoice(**given_options(flags, OcrChoice)).ocr


def _local(name: str, loading: Loading) -> Descriptor:
    if not (model := registry.resolve(name, loading)).reads_images:
        raise ValueError(f"The model {name} reads no images. Pass a vision model.")
    return model


def _refuse_unless(used: bool, group: OptionGroup, purpose: str) -> None:
    if not used and (given := group.set_beyond(())):
        raise ValueError(f"{given[0].flags[0]} is for {purpose}.")
