"""Runs a pipeline on the driver, with no Spark job."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame

from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.spark.stages.document_assembler import DocumentAssembler
from sparkvlm.spark.stages.finisher import Finisher
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.stages.stage import LightRow, Stage, flatten


class LightPipeline:
    """Annotates a few strings or image files at once. Results are keyed by output column."""

    __module__ = "sparkvlm.base"

    def __init__(
        self,
        pipelineModel: PipelineModel,
        parse_embeddings: bool = False,
        output_cols: Sequence[str] | None = None,
    ) -> None:
        self._stages = flatten(pipelineModel)
        self.pipeline_model = pipelineModel
        self.parse_embeddings = parse_embeddings  # whether `annotate` gives a vector in place of its text
        self.output_cols = output_cols
        self._ignore_unsupported = False

    def annotate(self, target: Any, optional_target: Any = "", metadata: Any = None) -> Any:
        """Return {column: [result]} for one input, or a list of those for a list."""
        if _is_image(target) and not optional_target:
            raise TypeError("annotate() takes text. For an image, call fullAnnotateImage().")
        found = [
            {name: list(map(self._shown, items)) for name, items in row.items()}
            for row in self.fullAnnotate(target, optional_target, metadata)
        ]
        return found[0] if isinstance(target, str) else found

    def fullAnnotate(self, target: Any, optional_target: Any = "", metadata: Any = None) -> list[dict[str, Any]]:
        """Return a list of {column: [Annotation]}. Takes texts, (ids, texts), two texts, or (image, prompt).

        `metadata` also stands for a table's columns: it fills a prompt's fields, and `choicesCol`.
        """
        if not isinstance(target, (str, list)):
            raise TypeError(f"Pass a string or a list of strings, not {type(target).__name__}.")
        targets = _listed(target)
        if targets and all(map(_is_image, targets)) and self._has(ImageAssembler):
            return self._annotate_images(target, optional_target or None, metadata)
        ids = targets if targets and all(isinstance(item, int) for item in targets) else None
        columns = [targets, *([_listed(optional_target)] if optional_target else [])]
        if len({len(column) for column in columns}) > 1:
            raise ValueError("The two lists must be of one length.")
        texts = list(zip(*columns[bool(ids) :], strict=True))
        if (
            self._has(ImageAssembler)
            or any(len(row) != self._has(DocumentAssembler) for row in texts)
            or (ids and not texts)
        ):
            raise TypeError(
                "Pass one text for each DocumentAssembler or, for an ImageAssembler, the path of an image file."
            )
        rows: list[LightRow] = []
        for at, row in enumerate(texts):
            cells = _metadata_at(metadata, at, len(texts))
            extra = {key: ",".join(map(str, _listed(value))) for key, value in cells.items()}
            extra.update({"id": str(ids[at])} if ids else {})
            rows.append(
                {"#texts": list(row), "#metadata": extra, "#cells": cells, **({"doc_id": [ids[at]]} if ids else {})}
            )
        return self._run(rows)

    def fullAnnotateImage(self, path_to_image: Any, text: Any = None) -> list[dict[str, Any]]:
        """Take a path and a prompt, or a list of each."""
        return self._annotate_images(path_to_image, text, None)

    def _annotate_images(self, path_to_image: Any, text: Any, metadata: Any) -> list[dict[str, Any]]:
        if text is not None and isinstance(path_to_image, list) != isinstance(text, list):
            raise ValueError("Pass two strings or two lists.")
        paths = [os.fspath(path) for path in _listed(path_to_image)]
        prompts = _listed(text) if text else [""] * len(paths)
        if len(prompts) != len(paths):
            raise ValueError("The two lists must be of one length.")
        if not self._has(ImageAssembler):
            raise TypeError("This pipeline has no ImageAssembler. For text, call fullAnnotate().")
        cells = (_metadata_at(metadata, at, len(paths)) for at in range(len(paths)))
        return self._run(
            [
                {"#image": path, "#prompt": prompt, "#texts": [prompt], "#metadata": {}, "#cells": row}
                for path, prompt, row in zip(paths, prompts, cells, strict=True)
            ]
        )

    def transform(self, dataframe: DataFrame) -> DataFrame:
        return self.pipeline_model.transform(dataframe)

    def setIgnoreUnsupported(self, value: bool) -> LightPipeline:
        """Whether to skip other libraries' stages, rather than refuse them."""
        self._ignore_unsupported = value
        return self

    def getIgnoreUnsupported(self) -> bool:
        return self._ignore_unsupported

    def _shown(self, item: Any) -> Any:
        if self.parse_embeddings and getattr(item, "embeddings", None):
            return " ".join(map(str, item.embeddings))
        return getattr(item, "result", item)

    def _has(self, kind: type) -> int:
        return sum(isinstance(stage, kind) for stage in self._stages)

    def _run(self, rows: list[LightRow]) -> list[dict[str, Any]]:
        kinds: dict[str, str] = {}
        running, shown = [], None
        for stage in self._stages:
            if isinstance(stage, Finisher):
                shown = stage._required("inputCols")
            elif not isinstance(stage, Stage):
                if not self._ignore_unsupported:
                    raise TypeError(
                        f"LightPipeline cannot run {type(stage).__name__}. "
                        "Call transform(), or setIgnoreUnsupported(True)."
                    )
            elif not (isinstance(stage, Annotator) and stage._value("lazyAnnotator")):
                running.append(stage)
        for stage in running:
            stage._annotate(rows, kinds)
        if self.output_cols:
            shown = [
                name for name in shown or [*self.output_cols, "document"] if name in (*self.output_cols, "document")
            ]
        return [
            {name: value for name, value in row.items() if name[0] != "#" and (not shown or name in (*shown, "doc_id"))}
            for row in rows
        ]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_image(target: Any) -> bool:
    return isinstance(target, str) and ("/" in target or os.sep in target) and os.path.isfile(target)


def _metadata_at(metadata: Any, at: int, count: int) -> dict[str, Any]:
    """From a list of dicts, one for each text, or a dict of lists with one value for each text."""
    if isinstance(metadata, Mapping):
        return {
            key: _listed(values)[at] if len(_listed(values)) == count else values for key, values in metadata.items()
        }
    return metadata[at] if metadata else {}
