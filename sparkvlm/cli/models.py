"""From the flags of a command to who answers: a local model, an endpoint, a cascade of two, or a parser."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparkvlm.backends.cascade.spec import Agreement, CascadeSpec, inheriting
from sparkvlm.backends.endpoint.spec import EndpointSpec
from sparkvlm.backends.handles import Spec
from sparkvlm.backends.parser.markdown import check_installed
from sparkvlm.backends.parser.spec import ParserSpec
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.source import Source
from sparkvlm.cli.flags import given_options
from sparkvlm.core.declaration import OptionGroup
from sparkvlm.core.options import Loading, Parsing
from sparkvlm.core.serving import Serving


def spec_of(flags: dict[str, Any]) -> Spec:
    loading, url, first = Loading.taken_from(flags), flags.get("endpoint"), flags.get("first")
    serving, agreement = Serving(**given_options(flags, Serving)), Agreement(**given_options(flags, Agreement))
    _refuse_unless(url is not None, serving, "an endpoint. Pass --endpoint")
    _refuse_unless(first is not None, agreement, "a cascade. Pass --first")
    _refuse_unless(url is None or first is not None, loading, "a local model. Remove it")
    second = _local(flags["model"], loading) if url is None else EndpointSpec.of(url, flags["model"], serving)
    return second if first is None else CascadeSpec(_local(first, loading), second, {}, agreement)


def parser_of(flags: dict[str, Any]) -> Spec:
    check_installed()  # before anything is downloaded
    return ParserSpec(_local(flags["model"], Loading.taken_from(flags)), Parsing(**given_options(flags, Parsing)))


def shared_out(spec: Spec, keywords: Mapping[str, Any]) -> tuple[Spec, dict[str, Any]]:
    """In a cascade, each model gets the options that it takes. Return the second's, with any that neither takes."""
    if not isinstance(spec, CascadeSpec):
        return spec, dict(keywords)
    first = {name: value for name, value in keywords.items() if spec.first.takes(name)}
    second = {name: value for name, value in keywords.items() if spec.second.takes(name) or name not in first}
    first.pop("questions", None)
    return replace(spec, first_keywords=inheriting(first, second, spec.first.is_embedder)), second


def _local(name: str, loading: Loading) -> ModelSpec:
    spec = ModelSpec(Source.resolve(name), loading)
    if not spec.reads_images:
        raise ValueError(f"{name} is a {spec.source.family().name} model, which reads no images. Pass a vision model.")
    return spec


def _refuse_unless(used: bool, group: OptionGroup, purpose: str) -> None:
    if not used and (given := group.set_beyond(())):
        raise ValueError(f"{given[0].flags[0]} is for {purpose}.")
