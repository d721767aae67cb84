import io

import numpy as np
import png
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from sparkvlm import RowError
from sparkvlm.images.documents import Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.picture import Pixels
from sparkvlm.images.reader import Reader
from tests.support import DATA, EXAMPLES, bad_files, document, encoded, picture, png_header, shared, slow_pdf

SAMPLE = picture(size=(96, 64))
FILES = {
    "jpeg": encoded(SAMPLE, "JPEG", quality=95),
    "progressive": encoded(SAMPLE, "JPEG", quality=95, progressive=True),
    "cmyk": encoded(SAMPLE.convert("CMYK"), "JPEG", quality=95),
    "mpo": encoded(SAMPLE, "MPO", quality=95, save_all=True, append_images=[picture(1)]),
    "gif": encoded(SAMPLE.quantize(kmeans=3), "GIF", save_all=True, append_images=[picture(1, SAMPLE.size)]),
    "heic": (DATA / "sample.heic").read_bytes(),
    **{name: encoded(SAMPLE, name, quality=95) for name in ("PNG", "WEBP", "AVIF", "BMP")},
    "tiff": encoded(SAMPLE, "TIFF", compression="tiff_lzw"),
}


def seen(source, **settings):
    (found,) = Reader(**settings).pictures(source)
    image = found.rgb()
    assert (image.mode, image.size) == ("RGB", found.size)
    return np.asarray(image, int)


def kind_of(source, **settings):
    with pytest.raises(RowError) as caught:
        [found.rgb() for found in Reader(**settings).pictures(source)]
    return caught.value.kind


@pytest.mark.parametrize("name", FILES)
def test_each_format(name):
    assert np.abs(seen(FILES[name]) - np.asarray(SAMPLE)).mean() < 6


def test_png_suite_against_pypng():
    paths = sorted(shared("images/png").glob("*.png"))
    assert len(paths) > 40
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # advisory, and viewers do not apply it
        width, height, rows, info = reader.asRGBA()
        values = np.array([list(row) for row in rows]).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        expected = 255 * (values[..., :3] * values[..., 3:] + 1 - values[..., 3:])
        # Cutting 16 bits to 8 loses up to one level, in the colour and again in the alpha.
        assert np.abs(seen(path.read_bytes()) - expected).max() <= (2 if info["bitdepth"] == 16 else 0.51), path.name


def test_the_eight_orientations():
    folder = shared("images/orientation")
    upright, *others = (seen((folder / f"Landscape_{number}.jpg").read_bytes()) for number in range(1, 9))
    assert all(np.abs(other - upright).mean() < 5 for other in others)  # each has its own number painted on


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_orientation_in_each_container(format):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    data = encoded(SAMPLE, format, exif=exif)
    for source in (data, Image.open(io.BytesIO(data))):
        assert np.abs(seen(source) - np.rot90(np.asarray(SAMPLE), -1)).mean() < 8


def test_a_colour_profile_is_applied():
    """Adobe RGB (1998) to sRGB, by the two standards' own formulas."""
    stored = Image.open(EXAMPLES / "rocket.jpg")
    linear = (np.asarray(stored) / 255) ** (563 / 256) @ np.array(
        [[1.3984, 0, 0], [-0.3984, 1, -0.0429], [0, 0, 1.0429]]
    )
    linear = linear.clip(0, 1)
    expected = 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    assert np.abs(seen((EXAMPLES / "rocket.jpg").read_bytes()) - expected).mean() < 0.6
    assert np.abs(np.asarray(stored) - expected).mean() > 2
    assert (seen(stored.convert("RGB")) == np.asarray(stored)).all()


@pytest.mark.parametrize("profile", [b"junk", ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()])
def test_an_unusable_profile_is_passed_over(profile):
    assert (seen(encoded(SAMPLE, icc_profile=profile)) == np.asarray(SAMPLE)).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_deep_grey_and_transparent_art(format):
    deep = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert seen(encoded(deep, format))[0, :, 0].tolist() == [0, 100, 255]
    art = Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8))
    assert seen(encoded(art, format))[0, :, 0].tolist() == [0, 255]


def test_sparks_pixel_orders():
    assert seen(Pixels(1, 1, 1, b"\x07")).tolist() == [[[7, 7, 7]]]
    assert seen(Pixels(1, 1, 3, b"\x01\x02\x03")).tolist() == [[[3, 2, 1]]]
    assert seen(Pixels(2, 1, 4, b"\x01\x02\x03\xff\x01\x02\x03\x00")).tolist() == [[[3, 2, 1], [255, 255, 255]]]


def test_a_200_megapixel_photo_passes_and_is_decoded_small():
    (found,) = Reader().pictures(encoded(Image.new("L", (16_320, 12_240), 90), "JPEG"))
    assert found.size == (16_320, 12_240)
    assert found.rgb((512, 512)).size == (2040, 1530)
    assert Image.MAX_IMAGE_PIXELS is not None


@pytest.mark.parametrize(("kind", "data"), bad_files().items(), ids=list(bad_files()))
def test_each_bad_file_says_what_it_is(kind, data):
    assert kind_of(data) == kind


@pytest.mark.parametrize(
    "data", [FILES["PNG"], FILES["WEBP"], FILES["BMP"], document(2)], ids=["png", "webp", "bmp", "pdf"]
)
def test_truncated_files(data):
    assert kind_of(data[: len(data) // 2]) == "truncated_image"


def test_limits_are_judged_from_the_header():
    assert kind_of(png_header(11, 10), limits=Limits(pixels=100)) == "too_many_pixels"
    assert kind_of(FILES["PNG"], limits=Limits(bytes=100)) == "too_many_bytes"
    assert kind_of(document(3), paging=Paging("together"), limits=Limits(pages=2)) == "too_many_pages"
    assert kind_of(document(1), paging=Paging(resolution=100_000)) == "too_many_pixels"


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_pages_are_chosen_and_never_dropped(format):
    data = document(6, format)
    pages = Reader(paging=Paging("together", "2-3, 5-", 144)).pictures(data)
    assert [round(page.rgb().getpixel((9, 9))[0] / 4) for page in pages] == [2, 3, 5, 6]
    assert pages[0].size == ((144, 72) if format == "PDF" else (72, 36))
    assert len({page.digest for page in pages}) == 4
    assert kind_of(data) == "several_pages"
    assert kind_of(data, paging=Paging(range="7-")) == "no_pages"


@pytest.mark.parametrize("data", [*FILES.values(), document(2), document(2, "TIFF")], ids=[*FILES, "pdf", "pages"])
@pytest.mark.filterwarnings("ignore")
@given(changes=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), max_size=4), keep=st.floats(0, 2))
def test_damaged_bytes_give_a_picture_or_a_row_error(data, changes, keep):
    damaged = bytearray(data)
    for at, value in changes:
        damaged[at % len(damaged)] = value
    try:
        for found in Reader(paging=Paging("together"), limits=Limits(pixels=10**6)).pictures(
            damaged[: int(keep * len(data))]
        ):
            assert found.rgb((64, 64)).mode == "RGB"
    except RowError as error:
        assert error.kind in (*bad_files(), "no_pages", "unsupported_image")


def test_a_page_that_takes_too_long_costs_only_itself():
    reader = Reader(limits=Limits(seconds=1))
    with pytest.raises(RowError, match="renderTimeout") as caught:
        reader.pictures(slow_pdf(300_000))[0].rgb()
    assert caught.value.kind == "render_timeout"
    assert Reader().pictures(document(1))[0].rgb().getpixel((9, 9)) == (4, 4, 4)


def test_the_pixel_limit_follows_the_workers_memory(monkeypatch):
    large, size = Image.new("RGB", (5000, 4000)), (100, 80)
    files = {name: encoded(large, name) for name in ("PNG", "JPEG")}
    assert Reader().pictures(files["PNG"])[0].rgb(size).size == large.size
    monkeypatch.setattr("sparkvlm.core.hardware.worker_memory", lambda: 100_000_000)
    with pytest.raises(RowError, match=r"5000 x 4000.*0\.1 GB free"):
        Reader().pictures(files["PNG"])[0].rgb(size)
    assert Reader().pictures(files["JPEG"])[0].rgb(size).size == (625, 500)  # which is never whole in memory
