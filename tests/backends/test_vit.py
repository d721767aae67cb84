"""ViT classifiers against transformers' logits, and checkpoints as people save them."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sparkvlm
from sparkvlm import CheckpointError, Request
from sparkvlm.backends.local import image_options
from sparkvlm.tasks.questions import Classify
from tests.backends.test_embedder import PHOTO, scores, softmax
from tests.support import ENGINES, VIT, Case, edited_checkpoint, one, reference, resizes_as_reference, tiny

LABELS = ["cat", "dog", "tabby, tabby cat", "car"]
PREPROCESSOR = "preprocessor_config.json"


def expected(family="tiny_vit", name="logits"):
    case = Case(family, {**reference(family), "npz": "logits.npz"})
    kept = {at: image for at, image in enumerate(case.pictures) if resizes_as_reference(image)}
    return [Request(None, [image]) for image in kept.values()], case.arrays[name][list(kept)].astype(float)


def logits(model, requests):
    """A result has only probabilities, so the backend's parts are called."""
    backend, task = model._backend, Classify()
    pictures = [task.reader.pictures(request.images[0])[0] for request in requests]
    states = backend._tower.states([backend._family.patches(item, image_options(task)) for item in pictures])
    return np.array([backend._head.logits(state) for state in states])


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def edited(folder, family="tiny_vit", file="config.json", **changes):
    return sparkvlm.load(edited_checkpoint(family, folder, file, **changes), precision="fp32", threads=1)


def with_tensors(folder, change):
    path = edited_checkpoint("tiny_vit", folder) / "model.safetensors"
    save_file(change(load_file(path)), path)
    return sparkvlm.load(folder, precision="fp32", threads=1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", ["tiny_vit", "tiny_vit_filter"])
def test_logits_are_transformers(family, engine):
    images, right = expected(family)
    assert np.abs(logits(tiny(family, engine), images) - right).max() < 1e-4
    assert np.abs(logits(tiny(family, engine, "int8"), images) - right).max() < 0.15


@pytest.mark.real_weights(VIT)
@pytest.mark.parametrize("engine", ENGINES)
def test_real_logits_are_transformers(engine):
    images, right = expected("vit")
    exact, quantised = (sparkvlm.load(VIT, engine=engine, precision=precision) for precision in ("fp32", "int8"))
    assert np.abs(logits(exact, images) - right).max() < 1e-4
    for model in exact, quantised:
        assert [result.text for result in model.generate(images)] == reference("vit")["labels"]


@pytest.mark.parametrize("name", reference("tiny_vit")["preprocessors"])
def test_other_preprocessor_configs(name, tmp_path):
    (edited_checkpoint("tiny_vit", tmp_path) / PREPROCESSOR).write_text(
        json.dumps(reference("tiny_vit")["preprocessors"][name])
    )
    images, right = expected(name=name)
    assert np.abs(logits(sparkvlm.load(tmp_path, precision="fp32"), images) - right).max() < 1e-4


def test_it_needs_no_choices_and_some_of_its_labels_narrow_them():
    (images, right), model = expected(), tiny("tiny_vit")
    results = list(model.generate(images))
    assert [result.text for result in results] == [LABELS[at] for at in right.argmax(1)]
    assert list(results[0].scores) == LABELS and scores(model, images) == pytest.approx(softmax(right), abs=1e-5)
    assert scores(model, images, choices=["car", "dog"]) == pytest.approx(softmax(right[:, [3, 1]]), abs=1e-5)
    own, unknown = model.generate([Request(None, images[0].images, choices=some) for some in (["car", "dog"], ["ox"])])
    assert (own.text, list(own.scores), unknown.error_kind) == ("car", ["car", "dog"], "bad_choices")
    assert model.count_tokens(images[0]) == results[0].prompt_tokens == 16


def test_one_logit_is_the_probability_of_its_label():
    images, right = expected("tiny_vit_filter")
    results = list(tiny("tiny_vit_filter").generate(images))
    assert [result.value for result in results] == [["unsafe"] * (logit > 0) for logit in right[:, 0].tolist()]
    assert {bool(result.value) for result in results} == {True, False}
    assert [result.scores["unsafe"] for result in results] == pytest.approx(sigmoid(right[:, 0]), abs=1e-5)


def test_several_labels_by_the_config_or_for_a_config_that_does_not_say(tmp_path):
    (images, right), model = expected(), edited(tmp_path, problem_type="multi_label_classification")
    assert one(model, images[0]).value == ["cat", "car"]
    assert scores(model, images) == pytest.approx(sigmoid(right), abs=1e-5)
    assert scores(tiny("tiny_vit"), images, multi_label=True) == pytest.approx(sigmoid(right), abs=1e-5)
    with pytest.raises(ValueError, match="scores each label by itself"):
        model.generate(images, multi_label=False)
    with pytest.raises(ValueError, match="picks one label"):
        edited(tmp_path, problem_type="single_label_classification").generate(images, multi_label=True)


def test_a_regression_gives_its_numbers_and_no_probability(tmp_path):
    (images, right), model = expected("tiny_vit_filter"), edited(tmp_path, "tiny_vit_filter", problem_type="regression")
    results = list(model.generate(images))
    assert [result.value["unsafe"] for result in results] == pytest.approx(right[:, 0], abs=1e-4)
    assert (results[0].scores or None, results[0].confidence) == (None, None)
    with pytest.raises(ValueError, match="gives numbers"):
        model.generate(images, choices=["unsafe"])


def test_outputs_that_share_a_name_are_one_label(tmp_path):
    names, (images, right) = dict(enumerate(["pet", "pet", "other", "car"])), expected()
    shares, model = softmax(right), edited(tmp_path, id2label=names)
    assert scores(model, images) == pytest.approx(np.c_[shares[:, :2].sum(1), shares[:, 2:]], abs=1e-5)
    assert scores(model, images, multi_label=True)[:, 0] == pytest.approx(sigmoid(right[:, :2].max(1)), abs=1e-5)


@pytest.mark.parametrize(
    ("config", "labels"),
    [
        ({"id2label": {"3": "d", "0": "", "1": 7}}, ["LABEL_0", "7", "LABEL_2", "d"]),
        ({"id2label": None, "num_labels": 4}, ["LABEL_0", "LABEL_1", "LABEL_2", "LABEL_3"]),
    ],
)
def test_outputs_without_a_name(config, labels, tmp_path):
    images, right = expected()
    found = one(edited(tmp_path, **config), images[0]).scores
    assert found == pytest.approx(dict(zip(labels, softmax(right)[0], strict=True)), abs=1e-5)


def test_two_outputs_need_no_id2label_and_a_compiled_models_names_are_read(tmp_path):
    def first_two(tensors):
        return {f"_orig_mod.{name}": value[:2] if "classifier" in name else value for name, value in tensors.items()}

    with pytest.raises(CheckpointError, match=r"has 2 output\(s\) .* 4 label"):
        with_tensors(tmp_path, first_two)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({key: config[key] for key in config if "label" not in key}))
    images, right = expected()
    found = one(sparkvlm.load(tmp_path, precision="fp32"), images[0]).scores
    assert [found["LABEL_0"], found["LABEL_1"]] == pytest.approx(softmax(right[:, :2])[0], abs=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["ViTModel"]}, "no classification head"),
        ({"id2label": {"1": "a", "2": "b", "3": "c", "4": "d"}}, "numbered from 0"),
        ({"problem_type": "ranking"}, "problem_type"),
        ({"problem_type": "regression", "id2label": dict(enumerate("abcA"))}, "have one name"),
        ({"num_channels": 1}, "num_channels"),
        ({"patch_size": [8, 4]}, "patch_size"),
        ({"patch_size": 16}, "weights are for 16 patches"),
        ({"file": PREPROCESSOR, "size": 48}, "size=48, which does not give the image_size=32"),
        ({"file": PREPROCESSOR, "size": {"shortest_edge": 32}}, "does not give"),
        ({"file": PREPROCESSOR, "crop_pct": 0.875}, "crop_pct"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_rightly_is_refused(changes, message, tmp_path):
    with pytest.raises(CheckpointError, match=message):
        edited(tmp_path, **changes)


def test_a_trainers_output_folder_names_its_checkpoints(tmp_path):
    edited_checkpoint("tiny_vit", tmp_path / "checkpoint-500")
    with pytest.raises(CheckpointError, match="one of its checkpoints: checkpoint-500"):
        sparkvlm.load(tmp_path)


def test_a_head_of_several_layers_and_a_missing_preprocessor_are_refused(tmp_path):
    with pytest.raises(CheckpointError, match="no classification head of one linear layer"):
        with_tensors(tmp_path, lambda old: {name.replace("classifier", "classifier.0"): old[name] for name in old})
    (tmp_path / PREPROCESSOR).unlink()
    with pytest.raises(CheckpointError, match="Save the image processor there too"):
        sparkvlm.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"choices": ["tabby"]}, "no label 'tabby'. Among its 4 are 'tabby, tabby cat'\\."),
        ({"choices": ["cat"]}, "lone choice would be every image's answer"),
        ({"prompt": "What?"}, "takes no prompt"),
        ({"label_template": "A {}"}, "takes no label_template"),
        ({"questions": {"kind": {"choices": ["cat"]}}}, "takes no questions"),
        ({"output_schema": "n INT"}, "takes no output_schema"),
        ({"preprocessor": {"size": 48}}, "fix size at 32"),
    ],
)
def test_options_that_it_cannot_honour(options, message):
    with pytest.raises(ValueError, match=message):
        tiny("tiny_vit").generate([Request(None, PHOTO)], **options)


def test_a_bad_row_is_that_rows_error_and_it_gives_no_vectors():
    rows = [Request(None, [b"broken"]), Request("What?", PHOTO), "a cat", Request(None, PHOTO)]
    kinds = [result.error_kind for result in tiny("tiny_vit").generate(rows)]
    assert kinds == ["not_an_image", "bad_prompt", "missing_image", None]
    with pytest.raises(ValueError, match="vectors"):
        tiny("tiny_vit").embed(rows)
