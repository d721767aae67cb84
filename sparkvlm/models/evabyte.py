"""EvaByte: a decoder over bytes. An image enters as the bytes of a JPEG; past windows live on as summaries."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparkvlm.core.decoding import Array, CacheRule, Tensors
from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.piece import Piece
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Weights
from sparkvlm.images import bare_jpeg
from sparkvlm.images.picture import Picture, Size
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.family import DecodedOutput, ImageOptions, Prompt, VisionFamily, over_token_cap
from sparkvlm.models.layers import Llama
from sparkvlm.models.tokenizer import AddedToken, Tokenizer

_DEFAULTS = {
    "vocab_size": 320,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "window_size": 512,
    "chunk_size": 256,
    "num_pred_heads": 1,
    "max_position_embeddings": 2048,
}
_IMAGE_DEFAULTS = {
    "do_resize": True,
    "size": {"longest_edge": 384},
    "resample": 1,
    "jpeg_quality": 25,
    "jpeg_subsampling": "4:2:0",
    "jpeg_streamtype": 2,
    "jpeg_restart_marker_blocks": 1,
    "strip_ending_sentinel": False,
}
_NAMED = (
    *("<pad>", "<bos>", "<eos>", "<unk>", "<sep>", "<repo_name>", "<file_sep>", "<t2v_token>", "<v2t_token>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
)
_BOS, _IMAGE_START, _IMAGE_END, _FIRST_BYTE = 1, 7, 8, 64
_SMALLEST, _LOW_EDGE = 16, 128
# The publisher keeps this format in its code. There is always a system turn, perhaps an empty one.
_TEMPLATE = (
    "<bos>{% for role in ['system', 'user'] %}<|start_header_id|>{{ role }}<|end_header_id|>\n\n"
    "{{ messages | selectattr('role', 'eq', role) | join(attribute='content') }}<|eot_id|>{% endfor %}"
    "<|start_header_id|>assistant<|end_header_id|>{{ '\\n\\n' }}"
)


class ByteTokenizer(Tokenizer):
    def __init__(self) -> None:
        names = [*_NAMED, *(f"<extra_id_{index}>" for index in range(len(_NAMED), _FIRST_BYTE))]
        super().__init__({name: AddedToken(index) for index, name in enumerate(names)})

    def encode_text(self, text: str, first: bool) -> list[int]:
        return _ids(text.encode())

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        names = [name.encode() if special else b"" for name in self.added]
        parts = (names[token] if token < _FIRST_BYTE else _bytes([token]) for token in ids)
        return b"".join(parts).decode(errors="ignore")

    def described(self) -> Any:
        return _Vocabulary([*(name.encode() for name in self.added), *(bytes([byte]) for byte in range(256))])


@dataclass(frozen=True)
class _Vocabulary:
    tokens: list[bytes]
    bos_token_id = _BOS
    eos_token_id = _NAMED.index("<eos>")
    special_token_ids = range(_FIRST_BYTE)

    def __call__(self, text: bytes | str) -> list[int]:
        return _ids(text.encode() if isinstance(text, str) else text)


class EvaByte(VisionFamily):
    name = "EvaByte"
    model_types = ("evabyte",)
    embedding = "model.embed_tokens.weight"
    turn_markers = ("<bos>", "<|start_header_id|>")
    default_template = _TEMPLATE
    stop_tokens = ("<eos>", "<|eot_id|>")
    placeholder = placeholder_example = "<image_placeholder>"
    preprocessor_keys = frozenset({"do_resize", "size", "resample", "jpeg_quality", "strip_ending_sentinel"})
    has_tower = False

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        config = {**_DEFAULTS, **self.config, "num_key_value_heads": None}  # the publisher's code ignores that key
        require(config, attention_class="eva")
        self._text = replace(Llama.read(config), norm_offset=float(config.get("norm_add_unit_offset", False)))
        window, self._chunk = config["window_size"], config["chunk_size"]
        if not self._chunk or window % self._chunk:
            raise CheckpointError("window_size must be a multiple of chunk_size. Pass the publisher's config.")
        self.cache_shape = self._text.cache_shape
        self.cache_rule = CacheRule(window=window, summaries=window // self._chunk, summarise=self._summarise)
        self.context_length = config["max_position_embeddings"]
        self.vocab_size = config["vocab_size"]
        self.output_heads = config["num_pred_heads"]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return ByteTokenizer()

    def published_preprocessor(self) -> dict[str, Any]:
        return {**_IMAGE_DEFAULTS, **self.assets.optional("preprocessor_config.json")}

    def decoder(self, g: Graph) -> str:
        # With summaries standing in the cache for past windows, EVA is ordinary causal attention.
        return self._text.forward(g, "model", "lm_head")

    def is_tied(self, weights: Weights) -> bool:
        return False

    def side_tensors(self, weights: Weights) -> dict[str, Array]:
        layers = [f"model.layers.{index}.self_attn" for index in range(self._text.num_hidden_layers)]
        return {name: np.stack([weights.read(f"{at}.adaptive_{name}")[0] for at in layers]) for name in ("mu_k", "phi")}

    @cached_property
    def _side(self) -> dict[str, Array]:
        return self.assets.side_tensors()

    def _summarise(self, layer: int, window: Array) -> Array:
        """[2, heads, tokens, size] to one key and one value for each chunk."""
        _, heads, _, size = window.shape
        keys, values = window.reshape(2, heads, -1, self._chunk, size)
        key_scores = (keys * self._side["mu_k"][layer]).sum(axis=-1)
        value_scores = (keys * (self._side["phi"][layer] - keys / 2)).sum(axis=-1) * size**-0.5
        return np.stack([_pooled(keys, key_scores), _pooled(values, value_scores)])

    def position_inputs(self, prompt: Prompt, start: int, stop: int, total: int) -> Tensors:
        return self._text.rotation(start, stop)

    def chat_content(self, text: str, captions: Sequence[str]) -> str:
        return "".join(f"{caption}{self.placeholder}\n" for caption in captions) + text

    def prompt(self, pieces: Sequence[Piece], pictures: Sequence[Picture], options: ImageOptions) -> Prompt:
        config = self.preprocessor(options)
        ids, *rest = map(self.tokenizer.encode, self.around_images(pieces, len(pictures)))
        # With images, the publisher's processor adds a BOS even to a chat that has one.
        ids = [_BOS, *ids] if pictures or ids[:1] != [_BOS] else ids
        spans = []
        for picture, text in zip(pictures, rest, strict=True):
            image = [_IMAGE_START, *_ids(_jpeg(picture, config, options)), _IMAGE_END]
            spans.append((len(ids), len(ids) + len(image)))
            ids += image + text
        if config["strip_ending_sentinel"] and ids[-1] in (_IMAGE_START, _IMAGE_END):
            ids.pop()
        return Prompt(ids, image_spans=spans)

    def answer(self, prompt: Prompt, ids: Sequence[int], options: ImageOptions, special: bool = False) -> DecodedOutput:
        # The prompt may have left an image open for the model to finish.
        sentinels = [at for at, token in enumerate(prompt.token_ids) if token in (_IMAGE_START, _IMAGE_END)]
        opened = prompt.token_ids[sentinels[-1] :] if sentinels else []
        text: list[int] = []
        spans: list[list[int]] = []
        into = text
        for token in [*opened, *ids] if _IMAGE_START in opened else ids:
            if token == _IMAGE_START:
                spans.append(into := [len(text)])
            elif token == _IMAGE_END:
                into = text
            else:
                into.append(token)
        quality, images = self.preprocessor(options)["jpeg_quality"], list[bytes]()
        for at, *stream in reversed(spans):
            if image := bare_jpeg.restore(_bytes(stream), quality):
                text[at:at] = _ids(self.placeholder.encode())
                images.insert(0, image)
        return DecodedOutput(self.tokenizer.decode(text, special), images)


def _jpeg(picture: Picture, config: Mapping[str, Any], options: ImageOptions) -> bytes:
    size = picture.size
    if config["do_resize"]:
        wanted = config["size"]
        size = (
            _within(size, wanted["longest_edge"]) if "longest_edge" in wanted else (wanted["width"], wanted["height"])
        )
    if options.detail == "low":
        size = _within(size, _LOW_EDGE)
    image = picture.rgb(None if options.detail == "reference" else size)
    settings = [config[f"jpeg_{key}"] for key in ("quality", "subsampling", "streamtype", "restart_marker_blocks")]
    while True:
        stream = bare_jpeg.encode(image.resize(size, config["resample"]), *settings)
        if options.max_tokens is None or len(stream) + 2 <= options.max_tokens:
            return stream
        if max(size) <= _SMALLEST:
            raise over_token_cap(len(stream) + 2, options)
        size = _within(size, max(size) * 7 // 8)


def _within(size: Size, longest: int) -> Size:
    width, height = pixels.scaled_size(size, longest) if max(size) > longest else size
    return max(width, _SMALLEST), max(height, _SMALLEST)


def _pooled(values: Array, scores: Array) -> Array:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.einsum("hct,hctd->hcd", weights / weights.sum(axis=-1, keepdims=True), values)


def _ids(data: bytes) -> list[int]:
    return [byte + _FIRST_BYTE for byte in data]


def _bytes(ids: Sequence[int]) -> bytes:
    return bytes(token - _FIRST_BYTE for token in ids if token >= _FIRST_BYTE)
