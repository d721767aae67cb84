"""A stand-in for a server that speaks OpenAI's chat completions. It has no model: a test says what it replies."""

import base64
import contextlib
import io
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from tests.support import encoded, picture, serving

MODEL = "mock"


@dataclass
class Seen:
    body: dict
    headers: dict
    at: float = field(default_factory=time.monotonic)

    @property
    def text(self):
        content = self.body["messages"][-1]["content"]
        return content if isinstance(content, str) else content[-1]["text"]

    @property
    def images(self):
        content = self.body["messages"][-1]["content"]
        urls = [] if isinstance(content, str) else [part["image_url"]["url"] for part in content if "image_url" in part]
        return [Image.open(io.BytesIO(base64.b64decode(url.partition("base64,")[2]))) for url in urls]

    @property
    def schema(self):
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


@dataclass
class Mock:
    url: str = ""
    seen: list = field(default_factory=list)
    in_flight: int = 0
    peak: int = 0


def token(text, probability=0.9, **rivals):
    top = [token(name, value) for name, value in rivals.items()]
    return {"token": text, "bytes": list(text.encode()), "logprob": math.log(probability), "top_logprobs": top}


def completion(content, tokens=None, finish="stop", usage=(100, 10), **message):
    """Each word, and each other character, is a token of probability 0.9. With `tokens=()` there are no logprobs."""
    content = content if isinstance(content, (str, type(None))) else json.dumps(content, ensure_ascii=False)
    tokens = [token(text) for text in re.findall(r"(?s)\w+|.", content or "")] if tokens is None else tokens
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    body = {"choices": [{**choice, "logprobs": {"content": tokens} if tokens else None}]}
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return 200, {}, json.dumps(body).encode()


def error(status, message="It broke.", **headers):
    body = json.dumps({"error": {"message": message}}).encode()
    return status, {name.replace("_", "-"): value for name, value in headers.items()}, body


def echo(seen):
    return seen.text


@contextlib.contextmanager
def chat_server(reply=echo, seconds=0.0, key=None, owner="vllm", models=None):
    """`reply(seen)` gives the content, or a whole response as `completion` and `error` do.

    `models` is a whole response in place of the list of models.
    """
    mock, lock = Mock(), threading.Lock()

    def respond(request):
        data = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if key and request.headers["Authorization"] != f"Bearer {key}":
            return error(401, f"Incorrect key: {request.headers['Authorization']}")
        if request.path == "/v1/models":
            return models or (200, {}, json.dumps({"data": [{"id": MODEL, "owned_by": owner}]}).encode())
        if request.path != "/v1/chat/completions":
            return error(404, "Not Found")
        seen = Seen(json.loads(data), {name.lower(): value for name, value in request.headers.items()})
        with lock:
            mock.seen.append(seen)
            mock.in_flight += 1
            mock.peak = max(mock.peak, mock.in_flight)
        try:
            if seen.body["model"] != MODEL and owner not in ("sglang", "llamacpp"):
                return error(404, f"The model `{seen.body['model']}` does not exist.")
            time.sleep(seconds)
            said = reply(seen)
            return said if isinstance(said, tuple) else completion(said)
        finally:
            with lock:
                mock.in_flight -= 1

    with serving(respond) as (url, _):
        mock.url = f"{url}/v1"
        yield mock


def recognising(files):
    """Returns a function from a request to the index of the file that its image was made from."""

    def thumbnail(image):
        return np.asarray(image.convert("RGB").resize((24, 24), Image.Resampling.BOX), float).ravel()

    known = np.stack([thumbnail(Image.open(io.BytesIO(data))) for data in files])
    return lambda seen: int(np.square(known - thumbnail(seen.images[0])).sum(axis=1).argmin())


def tinted(count, start=0):
    """Noise that is warm for even numbers, and cold for odd ones. Any embedder tells the two apart."""
    tints = [Image.new("RGB", (60, 40), name) for name in ("red", "blue")]
    return [encoded(Image.blend(picture(seed), tints[seed % 2], 0.5)) for seed in range(start, start + count)]


def is_warm(seen):
    red, _, blue = np.asarray(seen.images[0]).mean(axis=(0, 1))
    return {"answer": "yes" if red > blue else "no"}
