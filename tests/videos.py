"""Clips of the example photos, which the ffmpeg command makes, and plays back as the reference."""

import functools
import io
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from sparkvlm.images import pages
from sparkvlm.images.reader import Reader
from tests.support import EXAMPLES

PHOTOS = {"astronaut": "astronaut.png", "cat": "chelsea.png", "coffee": "coffee.png", "rocket": "rocket.jpg"}
SIZE, RATE = (192, 128), 10
SHOWN = [name for name in PHOTOS for _ in range(2)]  # in each second of `clip`
H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -g 25 -sc_threshold 0"
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg command is not installed")


def ffmpeg(*args, given=None):
    done = subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, args)], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@functools.cache
def photo(name):
    return ImageOps.fit(Image.open(EXAMPLES / PHOTOS[name]).convert("RGB"), SIZE)


def encoded_video(frames, suffix, settings):
    size = "x".join(map(str, frames[0].size))
    source = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {RATE} -i -"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"clip.{suffix}"
        ffmpeg(*source.split(), *settings.split(), path, given=b"".join(frame.tobytes() for frame in frames))
        return path.read_bytes()


@functools.cache
def clip(suffix="mp4", settings=H264):
    """Each photo for two seconds."""
    return encoded_video([photo(name) for name in SHOWN for _ in range(RATE)], suffix, settings)


@functools.cache
def counting(suffix="mp4", settings=H264, count=200):
    """A moving photo, under its frame's number in black and white bits."""
    frames = []
    for number in range(count):
        pixels = np.roll(np.array(photo("cat")), 3 * number, 1)
        pixels[:32] = np.repeat([255 * (number >> bit & 1) for bit in range(12)], 16)[:, None]
        frames.append(Image.fromarray(pixels))
    return encoded_video(frames, suffix, settings)


def number_on(image):
    return sum(int(image.getpixel((16 * bit + 8, 16))[1] > 127) << bit for bit in range(12))


def with_matrix(mp4, a, b, c, d):
    """As a phone saves a clip: the pixels as the sensor had them, and how to turn them."""
    at = mp4.rindex(b"tkhd") + 44
    return mp4[:at] + struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16) + mp4[at + 20 :]


def played(path, filters=""):
    """What ffmpeg shows at each whole second."""
    chain = f"fps=1:round=up:start_time=0,{filters}scale=iw*sar:ih,format=rgb24"
    stream = ffmpeg("-i", path, "-vf", chain, "-f", "image2pipe", "-c:v", "ppm", "-")
    size = Image.open(io.BytesIO(stream)).size
    length = len(b"P6\n%d %d\n255\n" % size) + 3 * size[0] * size[1]
    return [Image.open(io.BytesIO(stream[at : at + length])) for at in range(0, len(stream), length)]


def rows(source, **options):
    reader = Reader.of({"pages": "each", "allowed_roots": None, **(options or {"fps": 1})})
    return list(pages.render(reader, next(pages.locate(reader, [[source]]))))


def image_of(row):
    assert not row.error, row.error
    return row.page.image.decompress()


def distance(one, other):
    assert one.size == other.size
    return np.abs(np.asarray(one, float) - np.asarray(other, float)).mean()


def nearest_photo(image):
    return min(PHOTOS, key=lambda name: distance(photo(name), image.resize(SIZE)))
