"""The plain Vision Transformer, under the tensor names that transformers gives ViT and DINOv2."""

from __future__ import annotations

from collections.abc import Sequence

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.models.assets import Assets, require
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.models.layers import mlp


class Vit(ImageEncoder):
    """Its vector is the class token's last state. A subclass sets `side` and `_preprocessor`, and writes `fitted`."""

    patch_embedding = "embeddings.patch_embeddings.projection"
    # Within a layer.
    norms = ("layernorm_before", "layernorm_after")
    mlp_layers = ("intermediate.dense", "output.dense")
    # Whether the last layer computes only the class token, the one that is read. It changes a bundle's bytes.
    trims_last_layer = False

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        require(self.config, num_channels=3)
        patch = self.config["patch_size"]
        self.patch = patch[0] if isinstance(patch, list) else patch
        require(self.config, patch_size=[self.patch] * 2 if isinstance(patch, list) else patch)

    @property
    def dimension(self) -> int:
        return self.config["hidden_size"]

    def vision_tower(self, g: Graph) -> str:
        places = self.places(g.weights.read("embeddings.position_embeddings")[0]).copy()
        if len(places) != self.patch_count + 1:
            raise ValueError(f"the weights are for {len(places) - 1} patches, and image_size gives {self.patch_count}")
        # A patch of zeros is embedded as the bias, so this sum turns it into the class token.
        places[0] += g.weights.read("embeddings.cls_token").ravel() - g.weights.read(f"{self.patch_embedding}.bias")
        x = self._embedded_patches(g, places)
        count = self.config["num_hidden_layers"]
        for index in range(count):
            x = self._layer(g, x, f"encoder.layer.{index}", self.trims_last_layer and index == count - 1)
        x = x if self.trims_last_layer else g.take(x, g.index_input("keep"))
        return g.layer_norm(x, "layernorm", self.config["layer_norm_eps"])

    def vision_inputs(self, images: Sequence[Array]) -> Tensors:
        return self._with_class_tokens(images)

    def places(self, stored: Array) -> Array:
        """The position embeddings of the class token and the patches, [1 + patch_count, width]."""
        return stored

    def scaled(self, g: Graph, x: str, at: str, branch: int) -> str:
        """What a layer's attention (branch 1) or its MLP (branch 2) adds to the residual stream."""
        return x

    def _layer(self, g: Graph, x: str, at: str, class_only: bool) -> str:
        heads, epsilon, tokens = self.config["num_attention_heads"], self.config["layer_norm_eps"], self.patch_count + 1
        y = g.layer_norm(x, f"{at}.{self.norms[0]}", epsilon)
        x, asking = (g.take(part, g.index_input("keep")) if class_only else part for part in (x, y))
        parts = {"query": asking, "key": y, "value": y}
        q, k, v = (g.linear(part, f"{at}.attention.attention.{name}") for name, part in parts.items())
        y = g.attention(q, k, v, heads, self.dimension // heads, queries=1 if class_only else tokens, keys=tokens)
        x = g.add(x, self.scaled(g, g.linear(y, f"{at}.attention.output.dense"), at, 1))
        first, second = (f"{at}.{name}" for name in self.mlp_layers)
        y = mlp(g, g.layer_norm(x, f"{at}.{self.norms[1]}", epsilon), first, self.config["hidden_act"], second)
        return g.add(x, self.scaled(g, y, at, 2))
