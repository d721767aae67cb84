"""Walks a family's forward passes without building them, to learn which layer follows each norm."""

from __future__ import annotations

from typing import Any

from sparkvlm.graphs.weights import Dense, Weights
from sparkvlm.models.family import BaseFamily


class _Walk:
    """Stands in for a `Graph`. Its values are the names of the norms that gave them, or None."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.after: dict[str, str | None] = {}

    def layer_norm(self, x: str | None, name: str, *_: float) -> str:
        self.after[f"{name}.weight"] = None
        return f"{name}.weight"

    rms_norm = layer_norm

    def linear(self, x: str | None, layer: Dense | str, role: str = "") -> None:
        if x and not self.after[x]:
            self.after[x] = f"{layer if isinstance(layer, str) else layer.name}.weight"

    def regroup(self, x: str | None, _: Any) -> str | None:
        return x

    take = regroup

    def __getattr__(self, name: str) -> Any:
        return lambda *_, **__: None


def layers_after_norms(family: BaseFamily, weights: Weights) -> dict[str, str | None]:
    walk: Any = _Walk(weights)
    for forward in family.graphs().values():
        forward(walk)
    return walk.after
