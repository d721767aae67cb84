"""A backend that knows no family, runtime or bundle gets questions, errors and columns from the shared code."""

import pytest

from sparkvlm import Model, Request, Result, RowError
from sparkvlm.core.options import Options
from sparkvlm.core.protocols import ModelInfo
from sparkvlm.core.request import failure
from sparkvlm.jobs.columns import flat_outputs
from sparkvlm.jobs.rows import InputRow, RowAdapter
from sparkvlm.questions import templates
from sparkvlm.questions.question import questions_in


class Shouting:
    info = ModelInfo("shouting", "none", "none", "cpu")

    def check(self, options, row_choices):
        if options.constrained:
            raise ValueError("It only shouts.")

    def answer(self, requests, options):
        return ([self._one(request, item.options.prompt) for item in questions_in(options)] for request in requests)

    def count_tokens(self, request, options):
        return len(request.prompt)

    def _one(self, request, template):
        try:
            text = "".join(piece.text for piece in templates.fill(template, request.values, False))
        except RowError as error:
            return failure(error)
        return Result(text=text.upper(), finish_reason="stop", prompt_tokens=len(text))


def test_another_backend_fills_the_same_columns():
    model, keywords = Model._of(Shouting()), {"questions": {"a": "Is it {pet}?", "b": "Why?"}}
    adapter = RowAdapter(keywords, False, flat_outputs(Options(**keywords), False))
    rows = adapter.answer(lambda: model, [InputRow([Request()], ["cat"]), InputRow([Request()], [None])])
    assert [[row.columns[name] for name in ("a", "b", "error_kind", "prompt_tokens")] for row in rows] == [
        ["IS IT CAT?", "WHY?", None, 14],
        [None, "WHY?", "missing_value", 4],
    ]
    assert (model.name, model.count_tokens("Four")) == ("shouting", 4)
    with pytest.raises(ValueError, match="only shouts"):
        model.generate([], output_regex="a")
    with pytest.raises(RowError, match="Row 0: The question 'a'"):
        list(model.generate([Request()], on_error="fail", **keywords))
