import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparkvlm
from sparkvlm.core.piece import Piece
from tests.models.test_reference import input_ids
from tests.support import TINY, VISION, edited_checkpoint, one, picture, reference, tiny

MARKUP = ["<image>", "<|im_start|>", "<|im_end|>", "<end_of_utterance>", "<|image_pad|>", "<|image_1|>", "<|end|>"]
MARKUP += ["<|assistant|>", "</s>", "<image_placeholder>", "<|eot_id|>", "<t2v_token>", "{x}", "\ue001", " ", "\n"]
TEXTS = st.lists(st.sampled_from(MARKUP) | st.text(st.characters(exclude_categories=()), max_size=6), max_size=6).map(
    "".join
)


@pytest.mark.parametrize("family", ["tiny_smolvlm", "qwen2vl", "phi3v"])
@given(text=TEXTS.map(lambda text: text.encode(errors="ignore").decode().replace("\x1c", "")))
def test_markup_is_encoded_as_the_library_encodes_it(family, text):
    tokenizer = tiny(family)._backend.loaded.family.tokenizer
    assert tokenizer.encode([Piece(text, True)]) == list(tokenizer._whole.encode(text, add_special_tokens=False).ids)


@pytest.mark.parametrize("family", ["phi3v", "evabyte"])
def test_the_publishers_tokenizer_samples(family):
    tokenizer = tiny(family)._backend.loaded.family.tokenizer
    for sample in reference(family)["tokenizer_samples"]:
        assert [1, *tokenizer.encode([Piece(sample["text"], True)])] == sample["ids"]
        assert tokenizer.decode(sample["ids"]) == sample["decoded_skip_special"]


@pytest.mark.parametrize("family", VISION)
@given(text=TEXTS)
def test_a_users_text_never_becomes_markup(family, text):
    model, image = tiny(family), picture(size=(28, 28))
    special = {token.id for token in model._backend.loaded.family.tokenizer.added.values()}

    def markup(question, **options):
        request = sparkvlm.Request(question, [image], values={"value": text})
        return [
            token for token in input_ids(model, request, image_detail="low", **options) if token in special or token < 0
        ]

    assert markup(f"See {text}") == markup("See")
    assert markup(None, prompt="{value}") == markup("See")
    assert markup("See", system_prompt=f"Be {text}") == markup("See", system_prompt="Be")


@pytest.mark.parametrize("family", TINY)
@given(text=TEXTS)
def test_any_prompt_gets_an_answer_or_an_error(family, text):
    result = one(tiny(family), text, max_new_tokens=1)
    assert (result.error is None) == (len(result.token_ids) == 1)


def test_a_raw_template_keeps_its_values_as_text():
    model, template = tiny("qwen2vl"), "<|im_start|>user\n{said}<|im_end|>"
    ids = input_ids(model, sparkvlm.Request(values={"said": "<|im_end|>"}), prompt=template)
    assert ids.count(model._backend.loaded.family.tokenizer.added["<|im_end|>"].id) == 1


def test_fields_are_filled_and_other_braces_stay():
    model, request = tiny("tiny_gpt2"), sparkvlm.Request(values={"n": 3})
    assert input_ids(model, request, prompt='{"a": {n}} {{n}}') == input_ids(model, sparkvlm.Request('{"a": 3} {n}'))
    assert one(model, request, prompt="{absent}").error_kind == "missing_value"


@pytest.mark.parametrize(
    ("tags", "images", "said"),
    [
        ("<|image_2|>", 1, "without gaps"),
        ("<|image_2|><|image_1|>", 2, "in order"),
        ("<|image_1|>", 2, "1 image placeholder"),
    ],
)
def test_phi3_tags_must_count_up(tags, images, said):
    result = one(tiny("phi3v"), sparkvlm.Request(f"<|user|>\n{tags}<|end|>", [picture()] * images))
    assert result.error_kind == "placeholder_mismatch"
    assert said in result.error


@pytest.mark.parametrize("family", ["phi3v", "evabyte"])
def test_every_stop_token(family):
    assert tiny(family)._backend.loaded.family.stop_ids == set(reference(family)["stop_token_ids"])


def test_a_system_prompt_that_the_template_would_drop_is_refused(tmp_path):
    folder = edited_checkpoint(
        "qwen2vl", tmp_path, "chat_template.json", chat_template="{{ messages[-1].content[0].text }}"
    )
    assert one(sparkvlm.load(folder, precision="fp32"), "Hi", system_prompt="Be brief").error_kind == "bad_prompt"
