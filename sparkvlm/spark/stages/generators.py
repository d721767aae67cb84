"""One annotator for each family that writes text: its default model, and the Params that only it has."""

from __future__ import annotations

from typing import Any, ClassVar

from sparkvlm.core.options import FROM_CHECKPOINT, Constraints, Images, Prompting, Resources, Sampling
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.models.evabyte import EvaByte
from sparkvlm.models.gpt2 import Gpt2
from sparkvlm.models.phi3v import Phi3V
from sparkvlm.models.qwen2vl import Qwen2Vl
from sparkvlm.models.qwen3vl import Qwen3Vl
from sparkvlm.models.smolvlm import SmolVlm
from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.image_params import ImageParams
from sparkvlm.spark.stages.local import LocalAnnotator
from sparkvlm.spark.stages.params import Setting, boolean, integer, refused, string
from sparkvlm.spark.udf.answers import AnswerFormat

_PUBLIC = "sparkvlm.annotator"


class Generator(LocalAnnotator, options=(Prompting, Sampling, Constraints, Resources)):
    choicesCol = Setting("An array column with each row's own choices", string)

    def _keywords(self) -> dict[str, Any]:
        """A Param's default gives way to the checkpoint's generation config."""
        unset = [item.option for item in self._settings() if item.option in FROM_CHECKPOINT and not self.isSet(item)]
        return {name: value for name, value in super()._keywords().items() if name not in unset}


class VisionGenerator(ImageParams, Generator, options=(Images,)):
    _reads: ClassVar[tuple[str, ...]] = (A.IMAGE,)

    candidateLabels = refused("it belongs to CLIPForZeroShotClassification; here it is choices")
    maxSentenceSize = refused("maxInputLength limits the prompt")

    def _keywords(self) -> dict[str, Any]:
        keywords = super()._keywords()
        if "size" in keywords["preprocessor"]:
            keywords["preprocessor"]["size"] = {"longest_edge": self._value("size")}
        return keywords


class SmolVLMTransformer(VisionGenerator, public=_PUBLIC):
    """Answers questions about images with SmolVLM, SmolVLM2, Idefics3 or granite-docling."""

    _family = SmolVlm
    _default_model = DEFAULT_MODEL
    _other_defaults = (("temperature", 0.6), ("topK", -1), ("topP", 0.9))

    doImageSplitting = Setting("Whether to cut an image into tiles", boolean, image_key="do_image_splitting")
    imageToken = Setting("The image token's id; must match the checkpoint", integer)
    numVisionTokens = Setting("Tokens for each tile; must match the checkpoint", integer)
    maxImageSize = Setting("A tile's side; must match the checkpoint", integer)
    patchSize = Setting("A patch's side; must match the checkpoint", integer)
    paddingConstant = refused("tiles are resized to fit, and never padded")

    def _keywords(self) -> dict[str, Any]:
        family: Any = self._model().family
        fixed = {
            "numVisionTokens": family.tile_tokens,
            "maxImageSize": family.tile,
            "patchSize": family.patch,
        }
        if self.isSet("imageToken"):
            fixed["imageToken"] = family.token_id(family.image_token)
        for name, value in fixed.items():
            if self._value(name) not in (None, value):
                raise ValueError(f"The checkpoint's weights fix {name} at {value}. Remove the call that sets it.")
        return super()._keywords()


class QwenGenerator(VisionGenerator):
    minPixels = Setting("A smaller image is enlarged to this area", integer, image_key="min_pixels")
    maxPixels = Setting("A larger image is shrunk to this area", integer, image_key="max_pixels")
    minPixelValue = Setting("Spark NLP's name for minPixels", integer, image_key="min_pixels")
    maxPixelValue = Setting("Spark NLP's name for maxPixels", integer, image_key="max_pixels")


class Qwen2VLTransformer(QwenGenerator, public=_PUBLIC):
    """Answers questions about images with Qwen2-VL or Qwen2.5-VL."""

    _family = Qwen2Vl
    _default_model = "qwen2_vl_2b_instruct_int4"


class Qwen3VLTransformer(QwenGenerator, public=_PUBLIC):
    """Answers questions about images with a dense Qwen3-VL."""

    _family = Qwen3Vl
    _default_model = "Qwen/Qwen3-VL-2B-Instruct"


class Phi3Vision(VisionGenerator, public=_PUBLIC):
    """Answers questions about images with Phi-3-vision or Phi-3.5-vision."""

    _family = Phi3V
    _default_model = "phi_3_vision_128k_instruct"

    numCrops = Setting("The most tiles that an image is cut into", integer, image_key="num_crops")

    def _answer_format(self) -> AnswerFormat:
        return AnswerFormat(trimmed=True)


class EvaByteTransformer(VisionGenerator, public=_PUBLIC):
    """Answers about images or documents with EvaByte, which reads and writes bytes."""

    _family = EvaByte
    _default_model = "EvaByte/EvaByte-SFT"
    _reads = (A.IMAGE, A.DOCUMENT)

    jpegQuality = Setting("The quality at which images become bytes", integer, image_key="jpeg_quality")
    stripEndingSentinel = Setting("Leave a final image open for the model", boolean, image_key="strip_ending_sentinel")
    multibyte = Setting.of(Sampling.declared()["multibyte"])
    outputImageCol = Setting("An IMAGE column for the pictures in the answers", string)

    def _image_column(self) -> str | None:
        return self._value("outputImageCol")


class GPT2Transformer(Generator, public=_PUBLIC):
    """Continues each document with GPT-2. As in Spark NLP, the result and both lengths include the prompt."""

    _family = Gpt2
    _default_model = "gpt2"
    _reads = (A.DOCUMENT,)

    task = Setting("Put before each text, with a space", string, "")
    minOutputLength = Setting.of(Sampling.declared()["min_length"])
    maxOutputLength = Setting.of(Sampling.declared()["max_length"], 20)

    def _keywords(self) -> dict[str, Any]:
        keywords = super()._keywords()
        if self._prefix() and self._value("questions"):
            raise ValueError("With questions, write the task into each question's prompt.")
        return {**keywords, "prompt": self._prefix() + keywords["prompt"]} if "prompt" in keywords else keywords

    def _answer_format(self) -> AnswerFormat:
        constraints = ("choices", "choicesCol", "outputSchema", "outputRegex", "questions")
        return AnswerFormat(with_prompt=not any(map(self._value, constraints)))

    def _prefix(self) -> str:
        return self._value("task") + " " if self._value("task") else ""
