"""What a model family provides. docs/adding-a-family.md walks through it."""

from __future__ import annotations

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array, CacheRule, CacheShape, Tensors
from sparkvlm.core.errors import CheckpointError, RowError
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Weights
from sparkvlm.images.limits import Limits
from sparkvlm.images.picture import Picture, from_image
from sparkvlm.models.assets import Assets
from sparkvlm.models.chat import ChatTemplate
from sparkvlm.models.clips import Clip, plain_captions
from sparkvlm.models.generation import GENERATION_CONFIG, GenerationConfig
from sparkvlm.models.tokenizer import JsonTokenizer, Tokenizer

DECODER, VISION, TEXT = "decoder.onnx", "vision.onnx", "text.onnx"


@dataclass(frozen=True)
class ImageOptions:
    detail: str = "auto"
    max_tokens: int | None = None
    preprocessor: Mapping[str, Any] = field(default_factory=dict)  # overrides keys of the checkpoint's config


@dataclass(frozen=True)
class ImagePlan:
    """How one image becomes embeddings. A plan needs only the size of the image and of any printed text in it."""

    key: str  # equal keys give equal embeddings
    tokens: int
    views: Callable[[], Sequence[Tensors]]  # the vision tower's inputs, one run each
    assemble: Callable[[list[Array]], Array] = np.concatenate  # its outputs as [tokens, width], any deep ones beside
    grid: tuple[int, int] = (1, 1)  # rows and columns, in the family's own unit


@dataclass(frozen=True)
class Prompt:
    token_ids: Sequence[int]
    images: Sequence[ImagePlan] = ()
    image_slots: Sequence[int] = ()  # where the images' embeddings go, in order
    image_spans: Sequence[tuple[int, int]] = ()  # for images that are ordinary tokens
    positions: Array | None = None  # for a family that does not simply count tokens


@dataclass(frozen=True)
class DecodedOutput:
    text: str
    images: Sequence[bytes] = ()


class BaseFamily(ABC):
    """What converting a checkpoint needs. A `Family` writes text; an `ImageEncoder` or `Bert` makes vectors."""

    name: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]
    embedding: ClassVar[str] = ""  # the token table's tensor, if it reads texts
    reads_images: ClassVar[bool] = False
    preprocessor_keys: ClassVar[frozenset[str]] = frozenset()  # those that a user may override

    def __init__(self, assets: Assets) -> None:
        self.assets = assets
        self.config = assets.json("config.json")

    @abstractmethod
    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        """The forward passes, by the names that a bundle stores them under."""

    def tensor_name(self, stored: str) -> str:
        """Map the names of other checkpoint layouts to the ones that the forward pass uses."""
        return stored

    def side_tensors(self, weights: Weights) -> dict[str, Array]:
        """Weights that the family uses outside its graphs. A bundle keeps them with its assets."""
        return {}

    def is_transposed(self, name: str) -> bool:
        """Whether the checkpoint stores that layer's weight as [inputs, outputs]."""
        return False

    def is_tied(self, weights: Weights) -> bool:
        """Whether the token table serves as the output head too."""
        return False

    def check_output(self, g: Graph, graph: str, output: str) -> None:  # noqa: B027  (any width may do)
        """Refuse a graph whose output is not as wide as its users expect."""

    def verify(self) -> None:  # noqa: B027  (a family may have nothing to try)
        """Exercise the configs now, so that a fault in them is found before any job starts."""


class Family(BaseFamily):
    default_template: ClassVar[str | None] = None  # for a checkpoint that has no chat template
    stop_tokens: tuple[str, ...] = ()  # beyond those that the configs name
    asks_by_field: ClassVar[bool] = False  # whether short questions were measured to beat one JSON object
    yes_bias: ClassVar[float] = 0.0  # its bias towards saying that an image shows something, as a logit

    cache_shape: CacheShape
    context_length: int
    vocab_size: int
    cache_rule = CacheRule()
    output_heads = 1  # head j predicts the token j + 1 places on
    deep_inputs: tuple[str, ...] = ()  # image features that the decoder takes beside `embeds`; zero for text

    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        return {DECODER: self.decoder}

    @abstractmethod
    def decoder(self, g: Graph) -> str:
        """From `embeds` and the position inputs, the logits of the tokens that `keep` picks."""

    @abstractmethod
    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        """The decoder's inputs for tokens `start` to `stop` of a sequence that is `total` long."""

    @abstractmethod
    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        """From markup with one placeholder for each picture."""

    def is_tied(self, weights: Weights) -> bool:
        return self.config.get("tie_word_embeddings", "lm_head.weight" not in weights)

    def head(self, weights: Weights) -> str:
        return self.embedding.removesuffix(".weight") if self.is_tied(weights) else "lm_head"

    def check_output(self, g: Graph, graph: str, output: str) -> None:
        if graph == DECODER:
            g.expect(output, self.vocab_size * self.output_heads, "the output head")
        g.expect("embeds" if graph == DECODER else output, g.weights.shape(self.embedding)[1], self.embedding)

    def verify(self) -> None:
        def ask(*pictures: Picture) -> None:
            pieces = [Piece("Hello", False)]
            pieces = self.chat.render(pieces, None, [""] * len(pictures), self.chat_content) if self.chat else pieces
            prompt = self.prompt(pieces, pictures, ImageOptions("reference"))
            self.position_inputs(prompt, 0, 1, 1)
            self.tokenizer.decode(list(self.stop_ids))
            if (highest := max(prompt.token_ids)) >= self.vocab_size:
                raise ValueError(f"they use the token id {highest}, and vocab_size is {self.vocab_size}")

        with self.assets.translate_config_errors():
            ask()
            with contextlib.suppress(RowError):  # it may take images only in a raw prompt, or none at all
                ask(from_image(Image.new("RGB", (64, 64)), Limits()))

    def token_id(self, token: str) -> int:
        """The id of a special token that prompts need."""
        if token not in self.tokenizer.added:
            raise CheckpointError(
                f"The tokenizer in {self.assets.folder} has no token {token}, which {self.name}'s prompts need. "
                "Pass the tokenizer that the model was trained with."
            )
        return self.tokenizer.added[token].id

    @cached_property
    def turn_markers(self) -> tuple[str, ...]:
        """A prompt that starts with one of these is raw markup. It is what a chat starts with, or else ChatML's."""
        return tuple(re.findall(r"^<[^<>\s]+>", self._chat_markup)) or ("<|im_start|>",)

    @cached_property
    def answer_lead(self) -> str:
        """What the model writes before an answer's first word: a space if the prompt ends in `Assistant:`."""
        return " " if self._chat_markup.endswith(":") else ""

    @cached_property
    def _chat_markup(self) -> str:
        try:
            pieces = self.chat.render([], None, (), self.chat_content) if self.chat else []
        except RowError:  # each row that needs the template will say so
            return ""
        return "".join(piece.text for piece in pieces)

    def chat_content(self, text: str, captions: Sequence[str]) -> Any:
        """A message that has an image after each caption, and then the text. A photo's caption is empty."""
        parts = []
        for caption in captions:
            parts += [{"type": "text", "text": caption}] * bool(caption) + [{"type": "image"}]
        return [*parts, {"type": "text", "text": text}]

    def clip_captions(self, clip: Clip) -> list[str]:
        """The text before each of a clip's frames, and then the text after its last."""
        return plain_captions(clip)

    def answer(self, prompt: Prompt, ids: Sequence[int], options: ImageOptions, special: bool = False) -> DecodedOutput:
        return DecodedOutput(self.tokenizer.decode(ids, special))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with self.assets.translate_config_errors():
            return JsonTokenizer(self.assets)

    @cached_property
    def chat(self) -> ChatTemplate | None:
        with self.assets.translate_config_errors():
            source = self.assets.chat_template() or self.default_template
            return ChatTemplate(source, self.assets) if source else None

    @cached_property
    def generation(self) -> GenerationConfig:
        return GenerationConfig.read(self.assets, self.vocab_size)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        named = self.assets.optional(GENERATION_CONFIG).get("eos_token_id")
        named = self.config.get("eos_token_id", []) if named is None else named
        added = self.tokenizer.added
        ids = [added[token].id for token in self.stop_tokens if token in added]
        return frozenset([*ids, *([named] if isinstance(named, int) else named or [])])


class VisionFamily(Family):
    placeholder: str  # a pattern for an image's place in markup
    placeholder_example: str
    has_tower: ClassVar[bool] = True
    reads_images = True

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        self._preprocessor = self.published_preprocessor()

    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        return {**super().graphs(), **({VISION: self.tower} if self.has_tower else {})}

    def published_preprocessor(self) -> dict[str, Any]:
        return self.assets.preprocessor()

    def tower(self, g: Graph) -> str:
        """From one view's inputs, its embeddings."""
        raise NotImplementedError

    def preprocessor(self, options: ImageOptions) -> dict[str, Any]:
        return {**self._preprocessor, **options.preprocessor}

    def image_tag(self, number: int) -> str:
        """How a raw prompt places the row's image of that number, from 1."""
        return self.placeholder_example

    def around_images(self, pieces: Iterable[Piece], images: int) -> list[list[Piece]]:
        """Cut a prompt at its placeholders, of which there must be one for each image."""
        stretches: list[list[Piece]] = [[]]
        for piece in pieces:
            head, *rest = re.split(self.placeholder, piece.text) if piece.markup else [piece.text]
            stretches[-1].append(Piece(head, piece.markup))
            stretches += [[Piece(text, True)] for text in rest]
        if len(stretches) - 1 != images:
            raise RowError(
                "placeholder_mismatch",
                f"The prompt has {len(stretches) - 1} image placeholder(s) for {images} image(s). "
                f"Write one {self.placeholder_example} for each image, or ask in plain text.",
            )
        return stretches

    def with_markup(self, pieces: Iterable[Piece], markups: Sequence[str]) -> list[Piece]:
        """Replace each placeholder by its image's markup."""
        joined, *rest = self.around_images(pieces, len(markups))
        for markup, stretch in zip(markups, rest, strict=True):
            joined += [Piece(markup, True), *stretch]
        return joined


def over_token_cap(least: int, options: ImageOptions) -> RowError:
    return RowError(
        "image_token_cap",
        f"The model's smallest view of this image takes {least} tokens, over the cap of "
        f"{options.max_tokens}. Raise maxImageTokens (max_image_tokens).",
    )
