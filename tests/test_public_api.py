"""Whatever a release offered is still there, and still takes the same calls."""

import json

import pytest

from tests.public_api import surface
from tests.support import DATA, tiny

RELEASES = DATA / "releases"


def still_takes(now, then):
    """Every old argument keeps its name, place and default, and every new one is optional."""
    if not (isinstance(now, list) and isinstance(then, list)):
        return now == then
    positional = [item for item in then if item[1] == "POSITIONAL_OR_KEYWORD"]
    optional = (default is not None or kind.startswith("VAR") for _, kind, default in now[len(positional) :])
    added = [
        is_optional for item, is_optional in zip(now[len(positional) :], optional, strict=True) if item not in then
    ]
    return now[: len(positional)] == positional and all(item in now for item in then) and all(added)


def test_every_released_name_signature_param_and_flag_remains():
    now, then = surface(), json.loads((RELEASES / "2015629.json").read_text(encoding="utf-8"))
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


def test_every_released_keyword_of_generate_keeps_its_default():
    defaults, model = json.loads((RELEASES / "2015629_keywords.json").read_text(encoding="utf-8")), tiny("qwen2vl")
    assert list(model.generate(["Hi"], **defaults)) == list(model.generate(["Hi"]))
