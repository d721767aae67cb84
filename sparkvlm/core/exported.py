"""Another tool's graph, reduced to what tells its weights apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from sparkvlm.core.decoding import Array


@dataclass(eq=False)
class Node:
    """`op` is ONNX's name for it. A weight and all the steps that decompress it are one `Constant`."""

    op: str
    name: str
    inputs: list[Node] = field(default_factory=list)
    shape: tuple[int, ...] = ()  # of a constant
    load: Callable[[], Array] | None = None  # a constant's values, as float32
    is_float: bool = True
    transposes: bool = False  # whether a product takes its second input as [outputs, inputs]


@dataclass(frozen=True)
class ExportedGraph:
    nodes: list[Node]  # each after its inputs
    outputs: dict[str, Node]
