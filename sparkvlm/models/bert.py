"""BERT as sentence-transformers runs it: a text's token states, pooled into one vector."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.dual_encoder import Tokens
from sparkvlm.models.family import TEXT, BaseFamily
from sparkvlm.models.layers import mlp
from sparkvlm.models.sentence_config import SentenceConfig
from sparkvlm.models.tokenizer import SentenceTokenizer


class Bert(BaseFamily):
    name = "BERT"
    model_types = ("bert",)
    embedding = "embeddings.word_embeddings.weight"

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        require(self.config, position_embedding_type="absolute", is_decoder=False)
        self.dimension: int = self.config["hidden_size"]
        self.sentence = SentenceConfig.read(assets, self.config["max_position_embeddings"])

    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        return {TEXT: self.encoder}

    def tensor_name(self, stored: str) -> str:
        return stored.removeprefix("bert.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    def encoder(self, g: Graph) -> str:
        """From one text's `embeds`, the last state of each token."""
        heads, epsilon = self.config["num_attention_heads"], self.config.get("layer_norm_eps", 1e-12)
        activation = self.config.get("hidden_act", "gelu")
        # A single text is all of the first token type.
        places = g.weights.read("embeddings.position_embeddings.weight")
        places = places + g.weights.read("embeddings.token_type_embeddings.weight")[0]
        x = g.add(g.input("embeds", self.dimension), g.take(g.constant(places), g.index_input("positions")))
        x = g.layer_norm(x, "embeddings.LayerNorm", epsilon)
        for index in range(self.config["num_hidden_layers"]):
            at = f"encoder.layer.{index}"
            q, k, v = (g.linear(x, f"{at}.attention.self.{name}") for name in ("query", "key", "value"))
            y = g.linear(g.attention(q, k, v, heads, self.dimension // heads), f"{at}.attention.output.dense")
            x = g.layer_norm(g.add(x, y), f"{at}.attention.output.LayerNorm", epsilon)
            y = mlp(g, x, f"{at}.intermediate.dense", activation, f"{at}.output.dense")
            x = g.layer_norm(g.add(x, y), f"{at}.output.LayerNorm", epsilon)
        return x

    def check_output(self, g: Graph, graph: str, output: str) -> None:
        g.expect("embeds", g.weights.shape(self.embedding)[1], self.embedding)

    def verify(self) -> None:
        with self.assets.translate_config_errors():
            if (highest := self._tokenizer.highest_id) >= self.config["vocab_size"]:
                raise ValueError(f"they use the token id {highest}, and vocab_size is {self.config['vocab_size']}")

    def inputs(self, embeds: Array) -> Tensors:
        return {"embeds": embeds, "positions": np.arange(len(embeds), dtype=np.int64)}

    def pooled(self, states: Array) -> Array:
        """From [tokens, width] to [width]."""
        pooling = self.sentence.pooling
        return states[0] if pooling == "cls" else states.max(axis=0) if pooling == "max" else states.mean(axis=0)

    def tokens(self, text: str, prefix: str) -> Tokens:
        """The prefix counts towards the length limit. A text is unreadable if none of its own tokens is known."""
        ids, limit = self.encode(prefix + text), self.sentence.max_seq_length
        kept = (*ids[:-1][: limit - 1], ids[-1])
        own = (self.encode(text) if prefix else ids)[1:-1]
        return Tokens(kept, len(kept), len(ids) > limit, any(token != self._tokenizer.unknown_id for token in own))

    def encode(self, text: str) -> list[int]:
        """With the start and end tokens, and uncut."""
        return self._tokenizer.encode(text.strip().lower() if self.sentence.do_lower_case else text.strip())

    @cached_property
    def _tokenizer(self) -> SentenceTokenizer:
        with self.assets.translate_config_errors():
            return SentenceTokenizer(self.assets)
