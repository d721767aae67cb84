"""SigLIP and CLIP against transformers' vectors, and as a model like any other."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sparkvlm
from sparkvlm import CheckpointError, Request, RowError
from sparkvlm.backends.embedder.labels import _with_lead
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.models.siglip import Siglip
from tests.support import (
    DATA,
    EMBEDDERS,
    ENGINES,
    EXAMPLES,
    ROOT,
    SIGLIP,
    Case,
    bad_files,
    checkpoint,
    document,
    edited_checkpoint,
    encoded,
    one,
    picture,
    reference,
    resizes_as_reference,
    shared,
    tiny,
)

PHOTO = [encoded(picture())]


def expected(family):
    case = Case(family, {**reference(family), "npz": "vectors.npz"})
    pictures = case.pictures
    kept = [at for at, image in enumerate(pictures) if resizes_as_reference(image)]
    by_image = ("images", "logits", "anything")
    arrays = {name: array[kept] if name in by_image else array for name, array in case.arrays.items()}
    return case, [Request(None, [pictures[at]]) for at in kept], arrays


def vectors(model, requests, **options):
    return np.array([result.embedding for result in model.embed(requests, on_error="fail", **options)])


def scores(model, requests, **options):
    return np.array([list(result.scores.values()) for result in model.generate(requests, **options)])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


def check_against_transformers(model, family):
    case, images, right = expected(family)
    found = list(model.embed([*case["texts"], *images]))
    difference = np.array([result.embedding for result in found]) - np.concatenate([right["texts"], right["images"]])
    assert np.abs(difference).max() < 1e-4
    assert [result.finish_reason for result in found[:5]] == ["stop", "stop", "stop", "length", "stop"]
    assert np.abs(scores(model, images, choices=case["labels"]) - softmax(right["logits"])).max() < 1e-4


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", EMBEDDERS)
def test_vectors_and_scores_are_transformers(family, engine):
    check_against_transformers(tiny(family, engine), family)


@pytest.mark.real_weights(SIGLIP)
@pytest.mark.parametrize("engine", ENGINES)
def test_real_vectors_and_scores_are_transformers(engine):
    check_against_transformers(sparkvlm.load(DEFAULT_EMBEDDER, engine=engine, precision="fp32"), "siglip")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", EMBEDDERS[:2])
def test_int8_is_close_and_no_row_depends_on_its_neighbours(family, engine):
    (case, images, right), model = expected(family), tiny(family, engine, "int8")
    found = vectors(model, [*images, *case["texts"]], batch_size=8)
    assert (found * np.concatenate([right["images"], right["texts"]])).sum(axis=1).min() > 0.995
    assert np.abs(found - vectors(model, [*images, *case["texts"]], batch_size=1)).max() < 1e-6


def test_templates_are_averaged_and_descriptions_stand_in_for_names():
    (case, images, right), model = expected("tiny_siglip"), tiny("tiny_siglip")
    mean = right["labels"].mean(axis=0)
    wanted = softmax(right["scale"] * right["images"] @ (mean / np.linalg.norm(mean, axis=1, keepdims=True)).T)
    coded = {"A1": "cat", "cup of coffee": "", "{0}": "rocket"}
    assert np.abs(scores(model, images, choices=coded, label_template=case["templates"]) - wanted).max() < 1e-4


@pytest.mark.parametrize("family", EMBEDDERS[:2])
def test_each_label_has_its_own_probability(family):
    case, images, right = expected(family)
    logits = right["logits"] + (-right["anything"] if family == "tiny_clip" else Siglip.label_bias)
    for row in logits if family != "tiny_clip" else ():  # the best label gains half of its lead, and at most 3
        row[row.argmax()] += min((row.max() - np.median(np.sort(row)[:-1])) / 2, 3)
    found = list(tiny(family).generate(images, choices=case["labels"], multi_label=True))
    assert np.abs([list(result.scores.values()) for result in found] - 1 / (1 + np.exp(-logits))).max() < 1e-4
    for result, row in zip(found, logits, strict=True):
        assert result.value == json.loads(result.text) == [case["labels"][at] for at in np.argsort(-row) if row[at] > 0]


@pytest.mark.parametrize(
    ("logits", "raised"),
    [([-9], [-9]), ([-9, -11], [-8, -11]), ([-9, -10, -20, -21], [-6, -10, -20, -21]), ([-9, -9, -13], [-8, -8, -13])],
)
def test_the_best_label_gains_half_of_its_lead_up_to_3(logits, raised):
    assert list(_with_lead(dict(zip("abcd", logits, strict=False))).values()) == raised


def test_labels_are_encoded_once_whatever_their_list_or_order(monkeypatch):
    model, runs = sparkvlm.load(checkpoint("tiny_clip"), precision="fp32"), []
    towers, text = model._backend.towers, model._backend.towers.text
    monkeypatch.setattr(towers, "text", lambda tokens: runs.append(tokens) or text(tokens))
    lists = [None, ["c", "b", "a"], ["a", "d"], ["a", "a"]]
    fixed, turned, own, bad = model.generate([Request(None, PHOTO, choices=some) for some in lists], choices=[*"abc"])
    assert (fixed.scores, list(own.scores), bad.error_kind) == (turned.scores, ["a", "d"], "bad_choices")
    assert fixed.confidence == fixed.scores[fixed.text] == max(fixed.scores.values())
    asked = {"first": {"choices": [*"abc"]}, "second": {"choices": ["a", "d"], "multiLabel": True}}
    assert one(model, Request(None, PHOTO), questions=asked).answers["first"] == fixed
    assert len(runs) == 5  # and "something"


def test_labels_that_the_model_cannot_read_are_pointed_out():
    with pytest.warns(UserWarning, match=r"'C\+\+' and 'c#' are the same"):
        assert one(tiny("tiny_siglip"), Request(None, PHOTO), choices=["C++", "c#", "d"]).error is None
    scores = one(tiny("tiny_siglip"), Request(None, PHOTO), choices=["a", "c"]).scores
    loser, winner = sorted(scores, key=scores.get)
    own = [Request(None, PHOTO, choices=["a", "c", f"{name}+"]) for name in (winner, loser)]
    assert [result.error_kind for result in tiny("tiny_siglip").generate(own)] == ["bad_choices", None]
    with pytest.warns(UserWarning, match="is cut"):
        assert one(tiny("tiny_siglip"), Request(None, PHOTO), choices=["a", "cat " * 99]).finish_reason == "length"


def test_special_strings_stay_text():
    assert tiny("tiny_clip").count_tokens("<|endoftext|>") > 3 == tiny("tiny_clip").count_tokens("a")
    assert tiny("tiny_siglip2").count_tokens("<eos>") > 2 == tiny("tiny_siglip2").count_tokens("a")
    assert next(tiny("tiny_siglip").embed(["lone \ud800"])).error is None


def test_a_text_in_a_script_that_the_model_lacks_gets_no_vector():
    results = tiny("tiny_siglip").embed(["一只睡觉的猫", "a cat, or 猫"])
    assert [(result.error_kind, bool(result.embedding)) for result in results] == [("bad_prompt", False), (None, True)]


@pytest.mark.parametrize("method", ["embed", "generate"])
@pytest.mark.parametrize(
    ("rows", "shown"),
    [(pd.DataFrame({"text": ["a"]}), r"\(frame\['text'\]\)"), ("cat.jpg", r"\(\[text\]\)"), ({"a": "b"}, "values")],
)
def test_what_is_no_list_of_rows_is_refused(method, rows, shown):
    with pytest.raises(TypeError, match=f"{method} takes a list of rows.*{shown}"):
        getattr(tiny("tiny_clip"), method)(rows)
    assert len(list(tiny("tiny_clip").embed(pd.Series(["a", "b"])))) == 2


def test_a_bad_row_spoils_no_other():
    model, bad = tiny("tiny_clip"), {kind: Request(None, [data]) for kind, data in bad_files().items()}
    bad.update(
        empty_prompt=" ",
        prompt_too_long="a" * 101,
        missing_image=Request(None, [None]),
        several_pages=Request(None, [document(2)]),
        too_many_images=Request(None, PHOTO * 2),
        bad_prompt=Request("What?", PHOTO),
        bad_choices=Request(None, PHOTO, choices=["a"]),
    )
    found = list(
        model.embed([row for item in bad.values() for row in (item, Request(None, PHOTO))], max_prompt_chars=100)
    )
    assert [(result.error_kind, result.embedding) for result in found[::2]] == [(kind, None) for kind in bad]
    assert np.abs([result.embedding for result in found[1::2]] - vectors(model, Request(None, PHOTO))).max() < 1e-6
    assert one(model, "a text", choices=["a", "b"]).error_kind == "missing_image"
    with pytest.raises(RowError, match="Row 1: "):
        vectors(model, ["a", ""])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "writes no text.*SmolVLM"),
        ({"output_schema": "a INT"}, "no output_schema.*SmolVLM"),
        ({"output_regex": "a"}, "no output_regex"),
        ({"questions": {"a": "What?"}}, "no prompt"),
        ({"choices": ["a"], "prompt": "What?"}, "label_template"),
        ({"choices": ["a"], "max_new_tokens": 3}, "no max_new_tokens"),
        ({"choices": ["a"], "label_template": "a photo"}, "where the label goes"),
        ({"choices": ["A+", "A-"]}, "the same to SigLIP"),
        ({"choices": ["a", "b"], "label_template": "cat " * 80 + "{}"}, "Shorten them, or label_template"),
        ({"choices": ["a"], "preprocessor": {"image_std": [0, 1, 1]}}, "not 0"),
        ({"choices": ["a"], "preprocessor": {"size": 64}}, "fix size at 48"),
    ],
)
def test_what_it_cannot_do_is_refused_at_once(options, words):
    with pytest.raises(ValueError, match=words):
        tiny("tiny_siglip").generate([Request(None, PHOTO)], **options)


def test_other_refusals(tmp_path):
    with pytest.raises(ValueError, match=r"gives no vectors.*siglip"):
        tiny("qwen2vl").embed(["a"])
    with pytest.raises(ValueError, match="label_template is for"):
        tiny("qwen2vl").generate(["a"], choices=["a"], label_template="a {}")
    with pytest.raises(ValueError, match="choices has no effect"):
        tiny("tiny_clip").embed(["a"], choices=["a"])
    with pytest.raises(ValueError, match="int8 or fp32"):
        tiny("tiny_clip", precision="int4")
    with pytest.raises(CheckpointError, match="do_center_crop"):
        sparkvlm.load(edited_checkpoint("tiny_clip", tmp_path, "preprocessor_config.json", do_center_crop=False))


def test_clips_older_configs_and_a_thin_strip(tmp_path):
    older = edited_checkpoint("tiny_clip", tmp_path, "preprocessor_config.json", size=48, crop_size=48)
    check_against_transformers(model := sparkvlm.load(older, precision="fp32"), "tiny_clip")
    strip = Image.new("RGB", (3_000_000, 2), "red")
    strip.paste("blue", (1_499_000, 0, 1_501_000, 2))
    found, centre = vectors(model, [Request(None, [image]) for image in (strip, Image.new("RGB", (48, 48), "blue"))])
    assert np.abs(found - centre).max() < 1e-6


def test_a_large_jpeg_is_decoded_small_unless_the_detail_is_reference():
    data = encoded(Image.open(DATA / "photos" / "camera.png").convert("RGB"), "JPEG")
    model, whole = tiny("tiny_siglip"), Request(None, [Image.open(io.BytesIO(data))])
    exact, auto = (vectors(model, Request(None, [data]), image_detail=name)[0] for name in ("reference", "auto"))
    assert np.array_equal(exact, vectors(model, whole)[0])
    assert not np.array_equal(exact, auto) and exact @ auto > 0.999


@pytest.mark.real_weights(SIGLIP)
def test_the_default_model_tags_and_finds_real_photos():
    model, names = sparkvlm.load(DEFAULT_EMBEDDER), ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"]
    photos, labels = (
        [Request(None, [EXAMPLES / name]) for name in names],
        ["an astronaut", "a cat", "coffee", "a rocket"],
    )
    assert [result.text for result in model.generate(photos, choices=labels)] == labels
    tagged = model.generate(photos[1:], choices=["a cat", "a cup", "a saucer", "a bicycle"], multi_label=True)
    assert [sorted(result.value) for result in tagged] == [["a cat"], ["a cup", "a saucer"], []]
    assert (vectors(model, photos) @ vectors(model, ["a hot drink"])[0]).argmax() == 2


@pytest.mark.real_weights(SIGLIP)
def test_the_default_models_vectors_do_not_depend_on_the_batch():
    model, photos = sparkvlm.load(DEFAULT_EMBEDDER), [Request(None, [path]) for path in EXAMPLES.iterdir()]
    alone = np.concatenate([vectors(model, [photo]) for photo in photos])
    assert np.array_equal(vectors(model, photos), alone)


@pytest.mark.real_weights(SIGLIP)
def test_most_photos_get_their_broad_label():
    """Without the bonus for the best label, fewer than half do."""
    folder = shared("quality/objects")
    departments = json.loads((ROOT / "benchmarks/departments.json").read_text(encoding="utf-8"))
    rows = sorted((file, name) for name, files in departments.items() for file in files.split() if int(file) % 2 == 0)
    requests = [Request(None, [folder / f"{file}.jpg"]) for file, _ in rows[::3]]
    results = sparkvlm.load(DEFAULT_EMBEDDER).generate(requests, choices=list(departments), multi_label=True)
    assert np.mean([name in result.value for result, (_, name) in zip(results, rows[::3], strict=True)]) >= 0.6


@pytest.mark.real_weights(SIGLIP)
def test_the_default_model_on_labelled_objects():
    folder = shared("quality")
    items = [json.loads(line) for line in (folder / "objects.jsonl").read_text(encoding="utf-8").splitlines()][1::10]
    requests = [Request(None, [folder / item["file"]], choices=item["choices"]) for item in items]
    results = sparkvlm.load(DEFAULT_EMBEDDER).generate(requests)
    assert sum(result.text == item["label"] for result, item in zip(results, items, strict=True)) >= 0.95 * len(items)
