"""Asks the document model about parts of one page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from PIL import Image

from sparkvlm.backends.descriptor import Backend
from sparkvlm.core.request import Request, Result
from sparkvlm.images.page_text import Box
from sparkvlm.images.picture import Picture
from sparkvlm.images.upright import Frame
from sparkvlm.tasks.parse import Parse
from sparkvlm.tasks.questions import GenerateWithLogprobs

_PROMPT = "Convert this page to docling."
_LONGEST_SIDE = 4096  # twice what the model sees


def model_task(task: Parse) -> GenerateWithLogprobs:
    shared = {name: value for name, value in vars(task).items() if name in GenerateWithLogprobs.declared()}
    return GenerateWithLogprobs(**shared, prompt=_PROMPT, keep_special_tokens=True, on_loop="stop")


@dataclass
class PageModel:
    """Boxes are fractions of `frame`. It holds no pixels, since many pages may wait for the model."""

    load: Callable[[], Backend]
    task: GenerateWithLogprobs
    picture: Picture
    frame: Frame
    readings: list[Result] = field(default_factory=list)  # all that the page has cost

    def image(self, longest: int) -> Image.Image:
        return self.frame.view(self.picture.reduced(longest), longest)

    def read(self, boxes: Sequence[Box], **options: Any) -> list[Result]:
        if not boxes:
            return []
        found = [reading for (reading,) in self.load().answer(self.requests(boxes), replace(self.task, **options))]
        self.readings += found
        return found

    def requests(self, boxes: Sequence[Box]) -> list[Request]:
        if not boxes:
            return []
        image = self.frame.view(self.picture.rgb(), _LONGEST_SIDE)
        spans = (box.within((image.height - 1, image.width - 1)) for box in boxes)
        return [Request(None, [image.crop((x.start, y.start, x.stop, y.stop))]) for y, x in spans]
