"""DINOv2 against transformers' vectors, and what it refuses."""

import numpy as np
import pytest
from PIL import Image

import sparkvlm
from sparkvlm import CheckpointError, Request
from tests.backends.test_embedder import expected, vectors
from tests.support import DINOV2, ENGINES, edited_checkpoint, picture, tiny


@pytest.mark.parametrize("engine", ENGINES)
def test_vectors_are_transformers(engine):
    _, images, right = expected("tiny_dinov2")
    assert np.abs(vectors(tiny("tiny_dinov2", engine), images) - right["images"]).max() < 1e-4


@pytest.mark.real_weights(DINOV2)
@pytest.mark.parametrize("engine", ENGINES)
def test_real_vectors_are_transformers(engine):
    _, images, right = expected("dinov2")
    exact, quantised = (sparkvlm.load(DINOV2, engine=engine, precision=precision) for precision in ("fp32", "int8"))
    assert np.abs(vectors(exact, images) - right["images"]).max() < 1e-4
    assert (vectors(quantised, images) * right["images"]).sum(axis=1).min() > 0.99


def test_the_whole_image_is_squashed_to_the_crops_size():
    image, model = picture(size=(90, 50)), tiny("tiny_dinov2")
    found = vectors(model, [Request(None, [image])], preprocessor={"whole_image": True})
    squashed = Request(None, [image.resize((42, 42), Image.Resampling.BICUBIC)])
    assert np.abs(found - vectors(model, [squashed], preprocessor={"do_resize": False})).max() < 1e-6


def test_it_reads_no_text():
    _, images, _ = expected("tiny_dinov2")
    text, image = tiny("tiny_dinov2").embed(["a cat", images[0]])
    assert (text.error_kind, "embeds only images" in text.error, len(image.embedding)) == ("bad_prompt", True, 32)
    with pytest.raises(ValueError, match="teach it choices"):
        tiny("tiny_dinov2").generate(images, choices=["cat", "dog"])


def test_the_giant_model_is_refused(tmp_path):
    with pytest.raises(CheckpointError, match="use_swiglu_ffn"):
        sparkvlm.load(edited_checkpoint("tiny_dinov2", tmp_path, use_swiglu_ffn=True))
