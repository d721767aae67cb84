"""Documents from lines of text, with no file behind them."""

import re

from sparkvlm.fields.document import Document, PrintedPage
from sparkvlm.fields.extraction import Reading
from sparkvlm.fields.learnt import Learnt
from sparkvlm.fields.targets import targets_of
from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.upright import Frame
from sparkvlm.tasks.extract import Extract


def typed(*texts):
    """Each text is a page of 100 by 50 characters. Three spaces part two cells."""

    def words(text):
        for y, line in enumerate(text.split("\n")):
            for found in re.finditer(r"\S+", line):
                yield Word(found[0], Box(found.start() / 100, y / 50, found.end() / 100, (y + 0.8) / 50))

    return [PrintedPage(at, Frame.whole((1000, 1200)), list(words(text))) for at, text in enumerate(texts, 1)]


def extracted(schema, *texts, learnt=None, **options):
    task = Extract.of({"output_schema": schema, **options})
    reading = Reading(Document(typed(*texts)), targets_of(task.root), task.date_order)
    return reading.extracted(task.conditions(), learnt or Learnt())
