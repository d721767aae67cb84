"""How images become tokens at each level of detail."""

import io

import numpy as np
import pytest
from PIL import Image

import sparkvlm
from sparkvlm.images.picture import Picture
from sparkvlm.models import evabyte, phi3v
from sparkvlm.models.family import ImageOptions, Prompt
from tests.models.test_reference import input_ids
from tests.support import (
    DATA,
    ENGINES,
    EXAMPLES,
    VISION,
    Recorder,
    case,
    cases,
    edited_checkpoint,
    encoded,
    one,
    picture,
    printed_page,
    reference,
    tiny,
)


def image_tokens(family, size, **options):
    """What one image adds to a prompt, its markup included."""
    model = tiny(family)
    return model.count_tokens(sparkvlm.Request("Hi", [picture(size=size)]), **options) - model.count_tokens("Hi")


@pytest.mark.parametrize("family", VISION)
@pytest.mark.parametrize("size", [(1, 1), (90, 60), (500, 375), (700, 1900)])
def test_detail_orders_the_cost(family, size):
    low, auto, exact = (image_tokens(family, size, image_detail=detail) for detail in ("low", "auto", "reference"))
    assert 0 < low <= auto <= exact


@pytest.mark.parametrize(("family", "views"), [("tiny_smolvlm", (1, 5)), ("phi3v", (1, 5))])
def test_auto_spends_tiles_only_on_pixels(family, views, monkeypatch):
    for size, expected in zip([(400, 300), (800, 700)], views, strict=True):
        seen = Recorder(tiny(family), monkeypatch)
        one(tiny(family), sparkvlm.Request("Hi", [picture(size=size)]), max_new_tokens=1)
        assert len(seen.views) == expected


@pytest.mark.parametrize(("family", "side"), [("tiny_smolvlm", 1024), ("phi3v", 672)])
def test_a_tile_is_encoded_once_and_the_answer_stays(family, side, monkeypatch):
    """Two pages of four tiles, blank but for a corner, and an overview each."""
    pages, model = [Image.new("RGB", (side, side), "white") for _ in range(2)], tiny(family)
    for seed, page in enumerate(pages):
        page.paste(picture(seed))
    requests, loaded = [sparkvlm.Request("Hi", [page]) for page in pages], model._backend.loaded
    seen = Recorder(model, monkeypatch)
    found = list(model.generate(requests, max_new_tokens=3))
    assert len(seen.views) == 5
    assert list(model.generate(requests, max_new_tokens=3, reuse_bytes=0)) == found and len(seen.views) == 5 + 6
    monkeypatch.setattr(loaded, "encode", lambda views: list(map(loaded.tower, views)))
    assert list(model.generate(requests, max_new_tokens=3, reuse_bytes=0)) == found and len(seen.views) == 11 + 10


@pytest.mark.parametrize("family", ["tiny_smolvlm", "phi3v"])
def test_auto_enlarges_small_print_and_nothing_else(family):
    def tokens(image, **options):
        return tiny(family).count_tokens(sparkvlm.Request("Hi", [image]), **options)

    size, photo = (400, 400), Image.open(EXAMPLES / "astronaut.png").resize((400, 400))
    small = printed_page(size, letters=10)
    assert tokens(small) == tokens(encoded(small.rotate(2), "JPEG")) == tokens(small, image_detail="reference")
    for image in (photo, printed_page(size, letters=40), printed_page(size, letters=10, lines=1)):
        assert tokens(image) == tokens(image, image_detail="low") < tokens(small)


def test_auto_caps_qwens_tokens_unless_the_user_has(tmp_path):
    model = sparkvlm.load(edited_checkpoint("qwen2vl", tmp_path, "preprocessor_config.json", max_pixels=12_845_056))

    def tokens(image, **options):
        return model.count_tokens(sparkvlm.Request("Hi", [image]), **options) - model.count_tokens("Hi") - 2

    photo, page = (encoded(image, "JPEG") for image in (picture(size=(4032, 3024)), printed_page((2480, 3508), 40)))
    assert tokens(photo, image_detail="reference") == 144 * 108
    assert 1200 < tokens(photo) <= 1280 and 4000 < tokens(page) <= 4096
    assert 7800 < tokens(photo, max_image_tokens=8000) == tokens(photo, preprocessor={"max_pixels": 8000 * 28 * 28})


@pytest.mark.parametrize(("family", "cap"), [("tiny_smolvlm", 250), ("qwen2vl", 30), ("phi3v", 500), ("evabyte", 400)])
def test_the_token_cap_holds(family, cap):
    markup = 12  # tokens around the image's own
    assert image_tokens(family, (900, 800), max_image_tokens=cap) <= cap + markup < image_tokens(family, (900, 800))


def test_a_cap_below_the_smallest_view_is_an_error():
    result = one(tiny("phi3v"), sparkvlm.Request("Hi", [picture()]), max_image_tokens=10)
    assert result.error_kind == "image_token_cap"


@pytest.mark.parametrize("family", VISION)
@pytest.mark.parametrize("size", [(1, 1), (10_000, 3), (3, 10_000)])
@pytest.mark.parametrize("detail", ["auto", "reference"])
def test_extreme_shapes(family, size, detail):
    result = one(
        tiny(family), sparkvlm.Request("Hi", [encoded(picture(size=size))]), max_new_tokens=1, image_detail=detail
    )
    refused = family not in ("tiny_smolvlm", "evabyte") and size != (1, 1)
    assert result.error_kind == ("image_shape" if refused else None)


def test_the_publishers_geometry():
    for line in reference("phi3v")["geometry"]:
        size = phi3v._fit(Picture(tuple(line["size_wh"]), b"", None), line["num_crops"], ImageOptions("reference"))
        assert phi3v._tokens(size) == line["num_img_tokens"]
    for line in reference("evabyte")["geometry"]:
        assert list(evabyte._within(tuple(line["size_wh"]), 384)) == line["resized_wh"]


def test_qwen_pixel_limits():
    def tokens(**limits):
        return image_tokens("qwen2vl", (280, 280), preprocessor=limits) - 2

    assert [tokens(), tokens(max_pixels=140 * 140), tokens(min_pixels=420 * 420)] == [100, 25, 225]


def test_image_settings_are_honoured_or_refused(monkeypatch):
    model, request = tiny("tiny_smolvlm"), sparkvlm.Request("Hi", [Image.new("RGB", (9, 9), (255, 0, 51))])
    seen = Recorder(model, monkeypatch)
    one(model, request, max_new_tokens=1, preprocessor={"image_mean": [0, 0.5, 0.1], "image_std": [2, 1, 0.1]})
    np.testing.assert_allclose(seen.views[0]["patches"][0].reshape(3, -1)[:, 0], [0.5, -0.5, 1], atol=1e-6)
    with pytest.raises(ValueError, match="no image setting 'jpeg_quality'"):
        model.generate([request], preprocessor={"jpeg_quality": 9})


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("multibyte", [False, True])
def test_evabyte_across_many_windows(engine, multibyte):
    every, options = cases("evabyte"), {"max_new_tokens": 100, "prompt_format": "raw", "multibyte": multibyte}
    results = tiny("evabyte", engine).generate([given.request for given in every], **options)
    assert [result.token_ids for result in results] == [given["greedy_ids_extended"] for given in every]


def test_evabytes_cache_is_bounded(monkeypatch):
    given, seen = case("evabyte", "long"), Recorder(tiny("evabyte"), monkeypatch)
    one(tiny("evabyte"), given.request, **given.options)
    assert max(feed.past + len(feed) for (feed,) in seen.steps) <= (given["prompt_length"] + 24) / 4 + 32


def test_evabyte_quality_and_open_image():
    model, request = tiny("evabyte"), sparkvlm.Request("<image_placeholder>", [picture()])
    closed = input_ids(model, request, prompt_format="raw")
    assert input_ids(model, request, prompt_format="raw", preprocessor={"strip_ending_sentinel": True}) == closed[:-1]
    assert model.count_tokens(request, prompt_format="raw", preprocessor={"jpeg_quality": 90}) > len(closed)


@pytest.mark.parametrize("in_prompt", [0, 200])
def test_evabytes_images_come_back_as_whole_jpegs(in_prompt):
    stream = [7, *(case("evabyte", "landscape").arrays["jpeg_1"].astype(int) + 64).tolist(), 8]
    prompt = Prompt([1, *stream[:in_prompt]])
    answer = tiny("evabyte")._backend.loaded.family.answer(
        prompt, [*stream[in_prompt:], 64 + ord("!"), 7, 99], ImageOptions()
    )
    (jpeg,) = answer.images
    assert answer.text == "<image_placeholder>!"
    assert (jpeg.count(b"\xff\xdb"), jpeg.count(b"\xff\xc4")) == (2, 4)  # quantisation and Huffman tables
    original = Image.open(DATA / "reference/evabyte/roundtrip/landscape_1.jpg")
    # The publisher restores one chrominance entry as 32 where its encoder used 34.
    assert np.abs(np.asarray(Image.open(io.BytesIO(jpeg)), int) - np.asarray(original)).mean() < 255 * 2 / 34 / 4
