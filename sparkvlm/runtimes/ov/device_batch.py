"""The paged KV cache in a GPU's memory, where it stays from step to step."""

from __future__ import annotations

from typing import Any

import openvino as ov

from sparkvlm.runtimes.ov.batch import PagedBatch


class DeviceBatch(PagedBatch):
    """Its type and layout are the GPU plugin's own, so it is never read or written here."""

    def __init__(self, model: ov.CompiledModel, *args: Any, context: Any) -> None:
        super().__init__(model, *args)
        self._model = model
        self._context = context

    def _allocate(self, blocks: int) -> None:
        for port in self._model.inputs:
            if "_cache." in port.any_name:
                shape = ov.Shape([blocks, *(size.get_length() for size in list(port.partial_shape)[1:])])
                self._request.set_tensor(port.any_name, self._context.create_tensor(port.element_type, shape, {}))
