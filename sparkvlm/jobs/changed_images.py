"""Finds the labels that were made on the review page for another image than their row now has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sparkvlm.core import hardware
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader
from sparkvlm.jobs.labels import Label
from sparkvlm.review.page import MARK_COLUMN
from sparkvlm.review.pictures import OF_PIXELS, content_hash

LabelledImage = tuple[Label, object, int | None, float | None]  # a label, and its row's image, page and time


def split_by_change(
    labels: Sequence[Label], images: Iterable[LabelledImage], reader: Reader
) -> tuple[list[Label], list[str]]:
    """The labels to use, and the keys of those whose image has changed. One that cannot be read counts as unchanged."""

    def if_changed(item: LabelledImage) -> Label | None:
        label, source, page, seconds = item
        is_decoded = isinstance(source, Pixels)
        if not (hashes := {one for one in label.images if one.startswith(OF_PIXELS) == is_decoded}):
            return None
        try:
            now = content_hash(source if isinstance(source, Pixels) else reader.read(source), page, seconds)
        except RowError:
            return None
        return label if hashes != {now} else None

    if not any(label.images for label in labels):
        return list(labels), []
    changed = {label.key: str(label) for label in map_ahead(if_changed, images, 2 * hardware.cores()) if label}
    if len(changed) == len(labels):
        raise ValueError(
            f"Every label is of an image that has changed since, such as {labels[0]}. Label them again. If the files "
            f"were only saved again or resized, remove the labels' column {MARK_COLUMN}."
        )
    return [label for label in labels if label.key not in changed], list(changed.values())
