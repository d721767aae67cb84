import pytest

from sparkvlm.questions.loops import is_looping
from tests.support import one, tiny


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"Chapter {number}:\n" for number in range(1, 24)),
        "A photo. " + "The cat is on the mat. " * 5,
        "Blue, green, " + "white, " * 22,
        "Total: " + "0" * 400,
        "的" * 40,
    ],
)
def test_a_loop(text):
    assert is_looping(text)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"Item {number}: 2.50 0.00.\n" for number in range(1, 41)),
        "".join(f"Chapter {number} {'. ' * 25}{7 * number}\n" for number in range(1, 41)),
        "| Plan | A | B |\n" + "| Support is included here | Yes | Yes |\n" * 15,
        "Tea 2.50\n" * 12,
        "Jan " + "0.00 " * 12,
        " ".join(map(str, range(1, 32))),
        "Receipt\n" + "-" * 80,
    ],
)
def test_a_tables_honest_repeats_are_no_loop(text):
    assert not any(is_looping(text[:end]) for end in range(0, len(text) + 1, 7))


@pytest.mark.parametrize("beams", [1, 2])
def test_a_loop_is_least_sure_and_can_be_stopped(beams):
    model = tiny("tiny_gpt2")
    family = model._backend.loaded.family
    others = set(range(family.vocab_size)) - set(family.tokenizer.encode_text(" a", False))
    options = {"ignore_token_ids": sorted(others), "max_new_tokens": 40, "num_beams": beams}
    whole, stopped = (one(model, "Hi", on_loop=action, **options) for action in ("continue", "stop"))
    assert (whole.text, whole.finish_reason, whole.confidence) == (" a" * 40, "length", 0)
    assert (stopped.text, stopped.finish_reason, stopped.confidence) == (" a" * 24, "loop", 0)
