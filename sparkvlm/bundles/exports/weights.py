"""An export's weights under the checkpoint's names. An export is refused if any weight's name is uncertain."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from onnx.checker import ValidationError

from sparkvlm.bundles.exports.folder import Export
from sparkvlm.bundles.exports.naming import Tensor, rename, tensors_in
from sparkvlm.bundles.exports.places import layers_after_norms
from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.family import BaseFamily

_HEAD = "lm_head.weight"


class ExportedWeights:
    def __init__(self, export: Export, family: BaseFamily) -> None:
        self._export, self._family = export, family
        self._parts = [(starts, tensors_in(export.read(path))) for path, starts in export.graphs.items()]
        self._used: set[Tensor] = set()
        self._load = functools.lru_cache(1)(self._values)  # a tensor is read a few rows at a time
        if any(tensor.role == "norm" and not tensor.name for _, tensors in self._parts for tensor in tensors):
            self._name_norms()

    @property
    def values(self) -> int:
        return sum(int(np.prod(tensor.shape)) for _, tensors in self._parts for tensor in tensors)

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name).shape[:: -1 if self._is_transposed(name) else 1]

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        self._used.update(self._matches(name))
        values = self._load(self._find(name))
        return (values.T if self._is_transposed(name) else values)[rows]

    read_stored = read

    def check_used(self) -> None:
        """A weight that was left over means that the export computes something that our graphs do not."""
        if self._family.is_tied(self) and _HEAD in self:
            head, table = (self.read(name, slice(64)).ravel() for name in (_HEAD, self._family.embedding))
            if head @ table < 0.9 * np.linalg.norm(head) * np.linalg.norm(table):
                raise self._refusal("its output head is not the token table, as its config.json says")
        self._used.update(self._matches(self._family.embedding, every_part=True))
        for tensor in (tensor for _, tensors in self._parts for tensor in tensors):
            if tensor.role != "other" and tensor not in self._used:
                raise self._refusal(f"its weight {tensor.name or tensor.origin} has no place in {self._family.name}")

    def _is_transposed(self, name: str) -> bool:
        return self._find(name).role == "matrix" and self._family.is_transposed(name)

    def _values(self, tensor: Tensor) -> Array:
        try:
            return tensor.load()
        except (OSError, RuntimeError, ValidationError, ValueError) as error:
            raise self._refusal(f"its weight {tensor.origin} cannot be read ({error})") from error

    def _find(self, name: str) -> Tensor:
        found = self._matches(name)
        if len({(tensor.name, tensor.role) for tensor in found}) == 1:
            return found[0]
        # optimum keeps Phi-3-vision's two separators in the config.
        if isinstance(stored := self._family.config.get(name.rpartition(".")[2]), list):
            return Tensor("other", np.shape(stored), lambda: np.array(stored, np.float32), name)
        raise self._refusal(f"{'several' if found else 'none'} of its weights could be {name}")

    def _matches(self, name: str, every_part: bool = False) -> list[Tensor]:
        """The tensors that may have that name. There can be several if a graph has branches."""
        found = (list(_ending_in(suffixes, tensors, self._family)) for suffixes, tensors in self._parts_for(name))
        return [tensor for some in found for tensor in some] if every_part else next(filter(None, found), [])

    def _parts_for(self, name: str) -> Iterator[tuple[list[str], list[Tensor]]]:
        """Each graph that may hold the tensor, with the suffixes of its name that the graph may use."""
        for starts, tensors in self._parts:
            if suffixes := [name.removeprefix(start) for start in starts if name.startswith(start)]:
                yield suffixes, tensors

    def _name_norms(self) -> None:
        """Name each nameless norm by the known layer that it feeds, or else as the only norm that feeds none."""
        for name, layer in layers_after_norms(self._family, self).items():
            following = self._matches(layer) if layer else []
            for suffixes, tensors in self._parts_for(name) if name not in self else ():
                nameless = [tensor for tensor in tensors if tensor.role == "norm" and not tensor.name]
                found = [norm for norm in nameless if set(norm.feeds) & set(following)]
                found = found or [norm for norm in nameless if not norm.feeds]
                if len(found) == 1:
                    rename(found[0], suffixes[0])
                    break

    def _refusal(self, fault: str) -> CheckpointError:
        return self._export.refusal(fault, self._family.config)


def _ending_in(suffixes: list[str], tensors: list[Tensor], family: BaseFamily) -> Iterator[Tensor]:
    """An exporter wraps the model in modules of its own, whose names come first."""
    endings = tuple(f".{rest}" for rest in suffixes if rest not in ("weight", "bias"))
    for tensor in tensors:
        if tensor.name and ((name := family.tensor_name(tensor.name)) in suffixes or name.endswith(endings)):
            yield tensor
