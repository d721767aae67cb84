"""Whatever a release's docs showed is still there, and still takes the same calls."""

import json

import pytest

from tests.public_api import RELEASES, surface
from tests.support import tiny

COMMITS = ["2015629", "d5290dd"]


# These now default to None, for the checkpoint's own value. Where it sets none, that is the old default.
FROM_CHECKPOINT = {"repetition_penalty": "1.0", "no_repeat_ngram_size": "0", "min_new_tokens": "0", "min_length": "0"}


def still_takes(now, then):
    """Every old argument keeps its name, place and default, and every new one is optional."""
    if not (isinstance(now, list) and isinstance(then, list)):
        return now == then
    then = [[name, kind, "None" if (name, was) in FROM_CHECKPOINT.items() else was] for name, kind, was in then]
    positional = [item for item in then if item[1] == "POSITIONAL_OR_KEYWORD"]
    optional = (default is not None or kind.startswith("VAR") for _, kind, default in now[len(positional) :])
    added = [
        is_optional for item, is_optional in zip(now[len(positional) :], optional, strict=True) if item not in then
    ]
    return now[: len(positional)] == positional and all(item in now for item in then) and all(added)


@pytest.mark.parametrize("commit", COMMITS)
def test_every_documented_name_signature_param_and_flag_remains(commit):
    now, then = surface(), json.loads((RELEASES / f"{commit}.json").read_text(encoding="utf-8"))
    assert {name: now.get(name) for name in then if not still_takes(now.get(name), then[name])} == {}


@pytest.mark.parametrize(
    "now",
    [
        None,
        [["b", "POSITIONAL_OR_KEYWORD", "1"]],
        [["a", "POSITIONAL_OR_KEYWORD", "2"]],
        [["a", "POSITIONAL_OR_KEYWORD", "1"], ["b", "KEYWORD_ONLY", None]],
    ],
)
def test_a_break_is_noticed(now):
    assert not still_takes(now, [["a", "POSITIONAL_OR_KEYWORD", "1"]])


@pytest.mark.parametrize("commit", COMMITS)
def test_every_documented_keyword_of_generate_keeps_its_default(commit):
    defaults, model = json.loads((RELEASES / f"{commit}_keywords.json").read_text(encoding="utf-8")), tiny("qwen2vl")
    assert list(model.generate(["Hi"], **defaults)) == list(model.generate(["Hi"]))
