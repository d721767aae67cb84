"""What a model family provides. docs/adding-a-family.md walks through it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sparkvlm.core.decoding import Array, CacheRule, CacheShape, Tensors
from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Weights
from sparkvlm.images.picture import Picture
from sparkvlm.models.assets import Assets
from sparkvlm.models.chat import ChatTemplate
from sparkvlm.models.tokenizer import JsonTokenizer, Tokenizer

DECODER, VISION, TEXT = "decoder.onnx", "vision.onnx", "text.onnx"


@dataclass(frozen=True)
class ImageOptions:
    detail: str = "auto"
    max_tokens: int | None = None
    preprocessor: Mapping[str, Any] = field(default_factory=dict)  # laid over the checkpoint's own


@dataclass(frozen=True)
class ImagePlan:
    """How one image becomes embeddings. Making a plan needs only the image's size."""

    key: str  # equal keys give equal embeddings
    tokens: int
    views: Callable[[], Sequence[Tensors]]  # the vision tower's inputs, one run each
    assemble: Callable[[list[Array]], Array] = np.concatenate  # its outputs as [tokens, width]
    grid: tuple[int, int] = (1, 1)  # rows and columns, in the family's own unit


@dataclass(frozen=True)
class Prompt:
    token_ids: Sequence[int]
    images: Sequence[ImagePlan] = ()
    image_slots: Sequence[int] = ()  # where the images' embeddings go, in order
    image_spans: Sequence[tuple[int, int]] = ()  # for images that are ordinary tokens
    positions: Array | None = None  # for a family that does not simply count tokens


@dataclass(frozen=True)
class Answer:
    text: str
    images: Sequence[bytes] = ()


class BaseFamily(ABC):
    """What converting a checkpoint needs. A `Family` writes text; a `DualEncoder` makes vectors."""

    name: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]
    embedding: ClassVar[str]  # the token table's tensor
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


class Family(BaseFamily):
    turn_markers: ClassVar[tuple[str, ...]] = ()  # a prompt that starts with one is raw markup
    stop_tokens: ClassVar[tuple[str, ...]] = ()  # beyond those that the configs name
    answer_lead: ClassVar[str] = ""  # what the model writes before an answer's first word
    asks_by_field: ClassVar[bool] = False  # whether short questions were measured to beat one JSON object
    yes_bias: ClassVar[float] = 0.0  # how far it leans to say that an image shows something, as a logit

    cache_shape: CacheShape
    context_length: int
    vocab_size: int
    cache_rule = CacheRule()
    output_heads = 1  # head j predicts the token j + 1 places on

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

    def chat_content(self, text: str, images: int) -> Any:
        return [*[{"type": "image"}] * images, {"type": "text", "text": text}]

    def answer(self, prompt: Prompt, ids: Sequence[int], options: ImageOptions) -> Answer:
        return Answer(self.tokenizer.decode(ids))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return JsonTokenizer(self.assets)

    @cached_property
    def chat(self) -> ChatTemplate | None:
        source = self.assets.chat_template()
        return ChatTemplate(source, self.assets) if source else None

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        named = self.assets.optional("generation_config.json").get("eos_token_id")
        named = self.config.get("eos_token_id", []) if named is None else named
        added = self.tokenizer.added
        ids = [added[token].id for token in self.stop_tokens if token in added]
        return frozenset([*ids, *([named] if isinstance(named, int) else named or [])])


class VisionFamily(Family):
    placeholder: ClassVar[str]  # a pattern for an image's place in markup
    placeholder_example: ClassVar[str]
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
