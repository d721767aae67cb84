import json

import pytest

from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.questions.schemas import as_json_schema


@pytest.mark.parametrize("held", [json.dumps, dict])
def test_a_comment_that_format_1_dropped_does_not_stop_a_resume(held):
    plain, commented = (
        RunFingerprint([], None, [held(as_json_schema(ddl))]) for ddl in ("a INT", "a INT COMMENT 'Why?'")
    )
    old = " ".join(["v1", *str(plain).split()[1:4]])
    assert commented.for_output([old], "out", False) == str(commented)
    with pytest.raises(ValueError, match="differ from this run in their settings"):
        commented.for_output([str(plain)], "out", False)
