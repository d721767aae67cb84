"""One annotator for each family: its default model, and the Params that only it has."""

from __future__ import annotations

import sys
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.models.gpt2 import Gpt2
from sparkvlm.models.smolvlm import SmolVlm
from sparkvlm.spark import annotations as A
from sparkvlm.spark.frames import Record
from sparkvlm.spark.generator import Generator
from sparkvlm.spark.params import Setting, boolean, integer, number, numbers, one_of, refused, string
from sparkvlm.spark.worker import Display

_PUBLIC = "sparkvlm.annotator"
_ZERO_SHOT = "it belongs to zero-shot classifiers"


class VisionGenerator(Generator):
    inputAnnotatorTypes = [A.IMAGE]  # noqa: RUF012

    imageDetail = Setting("How many pixels the model sees", one_of("auto", "reference", "low"), "auto", "image_detail")
    maxImageTokens = Setting("The most tokens that one image takes", integer, option="max_image_tokens")
    maxImagePixels = Setting("A larger image is refused from its header", integer, option="max_image_pixels")
    maxImages = Setting("The most images in one row", integer, option="max_images")

    # These have no defaults, so that the checkpoint's values hold until one is set.
    doResize = Setting("Whether to resize", boolean, image_key="do_resize")
    size = Setting("The longest edge to resize to", integer, image_key="size")
    resample = Setting("Pillow's number for the resizing filter", integer, image_key="resample")
    doRescale = Setting("Whether to multiply by rescaleFactor", boolean, image_key="do_rescale")
    rescaleFactor = Setting("From bytes to the unit range", number, image_key="rescale_factor")
    doNormalize = Setting("Whether to apply imageMean and imageStd", boolean, image_key="do_normalize")
    imageMean = Setting("Subtracted from red, green and blue", numbers, image_key="image_mean")
    imageStd = Setting("Divides red, green and blue", numbers, image_key="image_std")

    featureExtractorType = refused("the checkpoint decides it")
    candidateLabels = refused(_ZERO_SHOT)
    contradictionIdParam = refused(_ZERO_SHOT)
    entailmentIdParam = refused(_ZERO_SHOT)
    maxSentenceSize = refused("maxInputLength limits the prompt")

    def _keywords(self, family: Any) -> dict[str, Any]:
        keywords = super()._keywords(family)
        if "size" in keywords["preprocessor"]:
            keywords["preprocessor"]["size"] = {"longest_edge": self._value("size")}
        return {**keywords, "max_image_bytes": sys.maxsize}  # that limit is the assembler's

    def _rows(self, annotations: Column) -> Column:
        def image(item: Column) -> Column:
            return F.struct(
                *(item[name].alias(name) for name in ("origin", "height", "width", "text")),
                item["nChannels"].alias("channels"),
                item["result"].alias("data"),
                *(F.try_element_at(item["metadata"], F.lit(key)).alias(key) for key in ("error_kind", "error")),
            )

        return F.struct(F.transform(annotations, image).alias("images"))

    def _light_row(self, annotations: list[Any]) -> Record:
        failures = dict.fromkeys(("error_kind", "error"))
        return {
            "images": [
                {**failures, **item.metadata, **vars(item), "channels": item.nChannels, "data": item.result}
                for item in annotations
            ]
        }


class SmolVLMTransformer(VisionGenerator, public=_PUBLIC):
    """Answers questions about images with SmolVLM or SmolVLM2."""

    _family = SmolVlm
    _default_model = DEFAULT_MODEL
    _other_defaults = (("temperature", 0.6), ("topK", -1), ("topP", 0.9))

    doImageSplitting = Setting("Whether to cut an image into tiles", boolean, image_key="do_image_splitting")
    imageToken = Setting("The image token's id; must match the checkpoint", integer)
    numVisionTokens = Setting("Tokens for each tile; must match the checkpoint", integer)
    maxImageSize = Setting("A tile's side; must match the checkpoint", integer)
    patchSize = Setting("A patch's side; must match the checkpoint", integer)
    paddingConstant = refused("tiles are resized to fit, and never padded")

    def _keywords(self, family: Any) -> dict[str, Any]:
        fixed = {
            "numVisionTokens": family.tile_tokens,
            "maxImageSize": family.tile,
            "patchSize": family.patch,
        }
        if self.isSet("imageToken"):
            fixed["imageToken"] = family.tokenizer.added[family.placeholder].id
        for name, value in fixed.items():
            if self._value(name) not in (None, value):
                raise ValueError(f"The checkpoint's weights fix {name} at {value}. Remove the call that sets it.")
        return super()._keywords(family)


class GPT2Transformer(Generator, public=_PUBLIC):
    """Continues each document with GPT-2. As in Spark NLP, the result and both lengths include the prompt."""

    _family = Gpt2
    _default_model = "gpt2"
    _display = Display(with_prompt=True)
    inputAnnotatorTypes = [A.DOCUMENT]  # noqa: RUF012

    task = Setting("Put before each text, with a space", string, "")
    minOutputLength = Setting("Tokens, the prompt's included, before a stop is allowed", integer, 0, "min_length")
    maxOutputLength = Setting("The most tokens, the prompt's included", integer, 20, "max_length")

    def _answered(self, annotations: Column) -> Column:
        return annotations if self._value("prompt") else F.filter(annotations, lambda item: item["result"] != "")

    def _light_answered(self, annotations: list[Any]) -> list[Any]:
        return [item for item in annotations if item.result or self._value("prompt")]

    def _rows(self, annotations: Column) -> Column:
        def text(item: Column) -> Column:
            own = F.when(item["result"] != "", item["result"]).otherwise(F.lit(self._value("prompt")))
            return F.concat(F.lit(self._prefix()), own)

        return F.struct(F.transform(annotations, text).alias("texts"))

    def _light_row(self, annotations: list[Any]) -> Record:
        return {"texts": [self._prefix() + (item.result or self._value("prompt")) for item in annotations]}

    def _prefix(self) -> str:
        return self._value("task") + " " if self._value("task") else ""
