"""The reference cases, and small things that many tests need."""

import contextlib
import functools
import http.server
import io
import json
import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import psutil
import pytest
from PIL import Image, ImageDraw, ImageFont

import sparkvlm

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
EXAMPLES = ROOT / "examples" / "images"
ALL_TESTS = bool(os.environ.get("SPARKVLM_ALL_TESTS"))
ENGINES = ("onnx", "openvino")
VISION = ("tiny_smolvlm", "qwen2vl", "phi3v", "evabyte", "tiny_qwen25vl", "tiny_qwen3vl")
TINY = (*VISION, "tiny_gpt2")
SMOLVLM, SMOLVLM_500M = (f"HuggingFaceTB/SmolVLM-{size}-Instruct" for size in ("256M", "500M"))
SMOLVLM2 = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
SIGLIP, GRANITE = "google/siglip-base-patch16-224", "ibm-granite/granite-docling-258M"
DINOV2, VIT = "facebook/dinov2-small", "google/vit-base-patch16-224"
EMBEDDERS = ("tiny_clip", "tiny_siglip", "tiny_siglip2")
MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"


def shared(path):
    """A folder of material that may not be copied into the project."""
    folder = ROOT.parent / "shared" / path
    if not folder.exists():
        pytest.skip(f"../shared/{path} is not beside this checkout")
    return folder


def checkpoint(family):
    return DATA / "reference" / family / "checkpoint"


def edited_checkpoint(family, folder, file="config.json", **changes):
    shutil.copytree(checkpoint(family), folder, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps({**json.loads((folder / file).read_text()), **changes}))
    return folder


@functools.cache
def reference(family):
    return json.loads((DATA / "reference" / family / "cases.json").read_text(encoding="utf-8"))


@functools.cache
def tiny(family, engine="onnx", precision="fp32"):
    return sparkvlm.load(checkpoint(family), engine=engine, precision=precision, threads=1)


@dataclass(frozen=True)
class Case:
    family: str
    fields: dict

    def __getitem__(self, key):
        return self.fields[key]

    @property
    def arrays(self):
        return np.load(DATA / "reference" / self.family / self["npz"])

    @property
    def pictures(self):
        """Converted as the references were, which drops alpha and colour profiles."""
        folder = DATA / "reference" / self.family
        places = [
            (folder / path, DATA / "photos" / Path(path).name, EXAMPLES / Path(path).name) for path in self["images"]
        ]
        return [Image.open(next(filter(Path.exists, tried))).convert("RGB") for tried in places]

    @property
    def request(self):
        return sparkvlm.Request(self["prompt"], self.pictures)

    @property
    def options(self):
        names = {"eos_token_id": "stop_token_ids", "suppress_tokens": "ignore_token_ids"}
        options = {names.get(key, key): value for key, value in self.fields.get("options", {}).items()}
        if "num_crops" in self.fields:
            options["preprocessor"] = {"num_crops": self["num_crops"]}
        detail = "low" if self.fields.get("do_image_splitting") is False else "reference"
        return {"max_new_tokens": 24, "prompt_format": "raw", "image_detail": detail, **options}


def resizes_as_reference(image):
    """Pillow 13 made the newer references, and Python 3.10 lacks it. Earlier ones round a tall image differently."""
    return int(Image.__version__.partition(".")[0]) >= 13 or image.height <= image.width


def cases(family):
    return [Case(family, fields) for fields in reference(family)["cases"]]


def case(family, name):
    return next(found for found in cases(family) if found["name"] == name)


def one(model, request, **options):
    (result,) = model.generate([request], **options)
    return result


def own_words(model, question, image, answers):
    """Each answer's probability after exactly that question, which `{choices}` filled with nothing leaves as it is."""
    request = sparkvlm.Request(None, [image] if image else [], values={"question": question, "choices": ""})
    return one(model, request, prompt="{question}{choices}", choices=answers).scores


def picture(seed=0, size=(60, 40)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)).resize(size)


def printed_page(size, letters=12, lines=None):
    """Lines of prose, in letters that many pixels high."""
    page = Image.new("RGB", size, "white")
    text = ("Boats under nine metres pay half the rate in winter. " * 9 + "\n") * (lines or size[1] // letters)
    ImageDraw.Draw(page).text((20, 20), text, "black", ImageFont.load_default(letters), spacing=letters // 2)
    return page


def encoded(image, format="PNG", **settings):
    buffer = io.BytesIO()
    image.save(buffer, format, **settings)
    return buffer.getvalue()


def document(count, format="PDF"):
    """Page n is a flat grey of 4n, as far as greys go."""
    first, *rest = (Image.new("RGB", (72, 36), (4 * page % 256,) * 3) for page in range(1, count + 1))
    return encoded(first, format, save_all=True, append_images=rest)


def locked_pdf():
    import pypdf

    writer, buffer = pypdf.PdfWriter(clone_from=io.BytesIO(document(1))), io.BytesIO()
    writer.encrypt("secret")
    writer.write(buffer)
    return buffer.getvalue()


def png_header(width, height):
    """A PNG that claims that size, with a few bytes behind its header."""
    import zlib

    data = bytearray(encoded(Image.new("L", (1, 1))))
    data[16:24] = width.to_bytes(4, "big") + height.to_bytes(4, "big")
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4, "big")
    return bytes(data)


def bad_files():
    """Bytes for each kind of error that a file's content can cause."""
    jpeg, png = encoded(picture(size=(300, 200)), "JPEG"), encoded(picture())
    return {
        "empty_image": b"",
        "not_an_image": b"just some words",
        "html_page": b"\n<!DOCTYPE html><html><body>Please sign in</body></html>",
        "truncated_image": jpeg[: len(jpeg) // 2],
        "damaged_image": png[:60] + bytes(40) + png[100:],
        "encrypted_pdf": locked_pdf(),
        "too_many_pixels": png_header(50_000, 50_000),
    }


@contextlib.contextmanager
def serving(respond, tls=None):
    """A loopback server. `respond(handler)` returns (status, headers, body), or writes its own reply."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self)
            with contextlib.suppress(ConnectionError):
                if reply := respond(self):
                    status, headers, body = reply
                    self.send_response(status)
                    for name, value in {"Content-Length": len(body), **headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_POST = do_CONNECT = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 256
        server.server_bind()
        server.server_activate()
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


class Arrays(dict):
    """Weights for a graph that is built by hand."""

    def shape(self, name):
        return self[name].shape

    def read(self, name, rows=slice(None)):
        return self[name][rows]


class Recorder:
    """Notes what a model's decoder is fed and returns, and how often its tower runs."""

    def __init__(self, model, monkeypatch):
        self.steps, self.logits, self.views = [], [], []
        loaded, decoder, tower = model._backend.loaded, model._backend.loaded.decoder, model._backend.loaded.tower
        loaded.limit_reuse(0)
        monkeypatch.setattr(loaded, "decoder", self)
        monkeypatch.setattr(loaded, "tower", lambda view: self.views.append(view) or tower(view))
        self._decoder = decoder

    def batch(self, *args):
        batch = self._decoder.batch(*args)
        run = batch.run

        def recording(feeds):
            self.steps.append(feeds)
            self.logits.append(run(feeds))
            return self.logits[-1]

        batch.run = recording
        return batch

    @property
    def tokens_fed(self):
        return sum(len(feed) for feeds in self.steps for feed in feeds)


def kill_client(request):
    """End the process behind a request to a test's server. It is always one of this process's descendants."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(tuple(item.laddr) == request.client_address for item in child.net_connections("tcp4")):
                child.kill()


def slow_pdf(points=2_000_000):
    """One page, with one long and jagged path."""
    import pypdf
    from pypdf.generic import DecodedStreamObject

    places = np.random.default_rng(0).integers(0, 600, (points, 2)).tolist()
    writer, stream, buffer = pypdf.PdfWriter(), DecodedStreamObject(), io.BytesIO()
    stream.set_data(("0 0 m\n" + "".join(f"{x} {y} l\n" for x, y in places) + "S").encode())
    writer.add_blank_page(600, 600).replace_contents(stream)
    writer.write(buffer)
    return buffer.getvalue()


def huge_png(side=17_000):
    """Wholly transparent, and so small on disk."""
    import zlib

    packer, line = zlib.compressobj(1), bytes(1 + 4 * side)
    body = b"".join(packer.compress(line) for _ in range(side)) + packer.flush()
    chunks = {b"IHDR": side.to_bytes(4, "big") * 2 + bytes([8, 6, 0, 0, 0]), b"IDAT": body, b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4, "big") + name + data + zlib.crc32(name + data).to_bytes(4, "big")
        for name, data in chunks.items()
    )


def child_environment(**changes):
    return {**os.environ, **{key: str(value) for key, value in changes.items()}}


@contextlib.contextmanager
def object_store(objects):
    """A stand-in for S3 that lists and serves a dict of keys. Yields the query that makes a URI lead to it."""

    def respond(request):
        address = urlsplit(request.path)
        key, query = unquote(address.path).removeprefix("/bucket").lstrip("/"), dict(parse_qsl(address.query))
        if not key:
            listed = "".join(
                f"<Contents><Key>{escape(name)}</Key><Size>{len(data)}</Size>"
                "<LastModified>2026-01-02T03:04:05.000Z</LastModified></Contents>"
                for name, data in sorted(objects.items())
                if name.startswith(query.get("prefix", ""))
            )
            about = f"<IsTruncated>false</IsTruncated><KeyCount>{listed.count('<Key>')}</KeyCount>"
            return 200, {}, f"<ListBucketResult>{about}{listed}</ListBucketResult>".encode()
        if key not in objects:
            return 404, {}, b""
        size, headers = len(objects[key]), {"Last-Modified": "Fri, 02 Jan 2026 03:04:05 GMT"}
        if "Range" in request.headers:
            first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
            return 206, {**headers, "Content-Range": f"bytes {first}-{last}/{size}"}, objects[key][first : last + 1]
        return 200, headers, objects[key]

    with serving(respond) as (url, _), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        yield f"?region=us-east-1&scheme=http&endpoint_override={url.removeprefix('http://')}"
