import pytest

from sparkvlm.jobs.labels import Label
from sparkvlm.jobs.learning import cells_for


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("total", {"Total": "right"}),
        ("total", {"answer_total": "right"}),
        ("total", {"answer.total": "right", "total": "a key"}),
        ("error", {"answer_error": "right", "error": "the job's own"}),
    ],
)
def test_a_fields_label_is_found_under_each_of_its_names(name, cells):
    assert cells_for([name, "absent"], Label(("a.png",), cells)) == {name: "right"}


def test_a_copied_outputs_answer_is_not_learnt_in_place_of_the_label_beside_it():
    with pytest.raises(ValueError, match="answer_total and total are for the same answer, and differ"):
        cells_for(["total"], Label(("a.png",), {"total": "9.50", "answer_total": "3.50"}))
