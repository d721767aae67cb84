import base64
import threading
import time

import pandas as pd
import pytest

from sparkvlm import RowError
from sparkvlm.images import pages, sources, web
from sparkvlm.images.limits import Limits
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.jobs.inputs.lists import listed_path
from sparkvlm.jobs.inputs.parquet import parquet_table
from tests.support import encoded, picture, serving

JPEG = encoded(picture(), "JPEG")
LOOPBACK = {"hosts": ["127.0.0.1"]}


def read(reference, most_bytes=10**6, **access):
    return sources.read(str(reference), Access(**access), Limits(bytes=most_bytes))


def refusal(reference, **settings):
    with pytest.raises(RowError) as caught:
        read(reference, **settings)
    return caught.value


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """Pauses between attempts are noted, not sat out."""
    noted = []
    monkeypatch.setattr(web, "time", type("Clock", (), {"sleep": noted.append, "monotonic": time.monotonic}))
    return noted


def test_inline_images_need_no_permission():
    text = base64.b64encode(JPEG).decode()
    for reference in (
        text,
        base64.encodebytes(JPEG).decode(),
        base64.urlsafe_b64encode(JPEG).decode(),
        f"data:image/jpeg;base64,{text}",
    ):
        assert read(reference) == JPEG
        assert sources.origin_of(reference) == "(inline image)"
    assert refusal("data:image/png;base64,@@").kind == "bad_source"


def test_paths_stay_under_their_roots(tmp_path):
    root, secret = tmp_path / "photos", tmp_path / "photos-private" / "b.jpg"
    for path in (root / "a b%.jpg", secret):
        path.parent.mkdir()
        path.write_bytes(JPEG)
    (root / "link.jpg").symlink_to(secret)
    allowed = {"roots": [str(root)]}
    for reference in root / "a b%.jpg", "a b%.jpg", (root / "a b%.jpg").as_uri(), f"file:{root}/a b%.jpg":
        assert read(reference, **allowed) == JPEG
    assert refusal(root / "a b%.jpg").kind == "not_allowed"
    for reference in secret, "../photos-private/b.jpg", "link.jpg", secret.as_uri():
        assert refusal(reference, **allowed).kind == "not_allowed"
    kinds = [refusal(reference, **allowed).kind for reference in ("absent.jpg", root, "nul\0.jpg", " ")]
    assert kinds == ["file_not_found", "bad_source", "bad_source", "missing_image"]


def test_a_files_name_does_not_decide_its_error(tmp_path, monkeypatch):
    (path := tmp_path / "Forbidden IMG_4031.jpg").symlink_to(path)
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "test")
    with serving(lambda request: (403 if "closed" in request.path else 400, {}, b"")) as (url, _):
        root = f"s3://bucket?region=us-east-1&scheme=http&endpoint_override={url.removeprefix('http://')}"
        for reference, roots, kind in [
            (str(path), None, "read_failed"),
            ("s3://bucket/403/403 Forbidden.jpg", [root], "read_failed"),
            ("s3://bucket/closed/E", [root], "access_denied"),
        ]:
            with pytest.raises(RowError) as raised:
                sources.read(reference, Access(roots), Limits())
            assert raised.value.kind == kind


def test_a_volume_is_not_under_the_dbfs_mount():
    paths = map(sources.local_path, ("dbfs:/Volumes/main/a.jpg", "dbfs:/mnt/a.jpg"))
    assert list(paths) == ["/Volumes/main/a.jpg", "/dbfs/mnt/a.jpg"]


def test_hosts_must_be_listed_and_private_ones_by_name():
    with serving(lambda _: (200, {}, JPEG)) as (url, seen):
        for hosts in [], ["*"], ["127.*"], ["*.example.com"], ["127.0.0.1:1"]:
            assert refusal(url, hosts=hosts).kind == "not_allowed"
        assert not seen
        assert read(url, **LOOPBACK) == read(url, hosts=[url.removeprefix("http://")]) == JPEG


def test_redirects_are_checked_and_carry_no_password():
    with serving(lambda _: (200, {}, JPEG)) as (other, arrived):
        places = {"/away": other, "/loop": "/loop", "/file": "file:///photo.jpg"}
        with serving(lambda request: (302, {"Location": places[request.path]}, b"")) as (url, seen):
            assert refusal(f"{url}/away", hosts=[url.removeprefix("http://")]).kind == "not_allowed"
            assert not arrived
            assert read(url.replace("//", "//me:p%40ss@") + "/away", **LOOPBACK) == JPEG
            assert seen[-1].headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
            assert "Authorization" not in arrived[0].headers
            assert [refusal(url + path, **LOOPBACK).kind for path in ("/loop", "/file")] == [
                "http_error",
                "not_allowed",
            ]


@pytest.mark.parametrize(
    ("status", "kind", "attempts"), [(404, "http_not_found", 1), (403, "access_denied", 1), (500, "server_error", 3)]
)
def test_statuses_and_secrets(status, kind, attempts):
    with serving(lambda _: (status, {}, b"no")) as (url, seen):
        reference = url.replace("//", "//me:hunter2@") + "/a.jpg?token=hunter2#hunter2"
        error = refusal(reference, **LOOPBACK)
    assert (error.kind, len(seen)) == (kind, attempts)
    assert error.message.startswith(f"{url}/a.jpg: ")
    assert "hunter2" not in error.message + sources.origin_of(reference)
    assert error.__suppress_context__


@pytest.mark.parametrize("secret", ["hun/ter2", "hun#ter2", "hun?ter2", "hun@ter2"])
def test_even_a_malformed_urls_password_stays_out(secret):
    reference = f"http://me:{secret}@127.0.0.1/a.jpg"
    said = refusal(reference).message + sources.origin_of(reference)
    assert "hun" not in said
    assert "ter2" not in said


def test_retry_after_is_honoured_within_reason(waits):
    replies = [(429, {"Retry-After": 7}, b""), (503, {}, b""), (200, {}, JPEG), (503, {"Retry-After": 3600}, b"")]
    with serving(lambda _: replies.pop(0)) as (url, _):
        assert read(url, **LOOPBACK) == JPEG
        assert refusal(url, **LOOPBACK).kind == "server_error"
    assert waits == [7, 1]


def test_an_endless_or_dripping_or_broken_body():
    def respond(request):
        length = b"Content-Length: 99999\r\n" if request.path == "/broken" else b""
        request.wfile.write(b"HTTP/1.0 200 OK\r\n" + length + b"\r\n")
        for _ in range(40):
            request.wfile.write(bytes(1000))
            time.sleep(0.05 * (request.path == "/drip"))

    with serving(respond) as (url, _):
        assert refusal(url, most_bytes=5000, **LOOPBACK).kind == "too_many_bytes"
        assert refusal(f"{url}/drip", timeout=0.2, retries=0, **LOOPBACK).kind == "timeout"
        assert refusal(f"{url}/broken", retries=0, **LOOPBACK).kind == "unreachable"


def test_fetches_run_side_by_side():
    four = threading.Barrier(4, timeout=20)
    with serving(lambda _: (four.wait(), (200, {}, JPEG))[1]) as (url, _):
        rows = pages.locate(Reader(Access(retries=0, **LOOPBACK)), [[url]] * 4)
        assert [page.data for (page,) in rows] == [JPEG] * 4


def test_an_object_store():
    def respond(request):
        return (
            (200 if request.command == "HEAD" else 206, {}, JPEG)
            if request.path == "/bucket/in/a.jpg"
            else (404, {}, b"")
        )

    with serving(respond) as (url, seen):
        root = f"s3://bucket/in?region=us-east-1&scheme=http&endpoint_override={url.removeprefix('http://')}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ACCESS_KEY_ID", "test")
            patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
            assert read("s3://bucket/in/a.jpg", roots=[root]) == JPEG
            assert refusal("s3://bucket/in/b.jpg", roots=[root]).kind == "file_not_found"
            count = len(seen)
            for reference in "s3://bucket/inner/a.jpg", "s3://bucket/in/../a.jpg":
                assert refusal(reference, roots=[root]).kind == "not_allowed"
            assert len(seen) == count


@pytest.mark.parametrize(
    ("reference", "shown"),
    [
        ("https://me:pw@h/a@2x.png?sig=1#x", "https://h/a@2x.png"),
        ("http://[::1]/a@2x.png?sig=1", "http://[::1]/a@2x.png"),
        ("//cdn.example.com/a?sig=1", "//cdn.example.com/a"),
        ("cdn.example.com/a.jpg?sig=1", "cdn.example.com/a.jpg"),
        ("s3://key:se/cret@b/a@2x.png", "s3://b/a@2x.png"),
        ("s3://b/job #1/a?x=1.png", "s3://b/job #1/a?x=1.png"),
        ("gs://b/a.jpg#token=1", "gs://b/a.jpg"),
        ("scans/what? #2.png", "scans/what? #2.png"),
    ],
)
def test_every_route_shows_a_reference_alike(reference, shown, tmp_path):
    pd.DataFrame({"content": [JPEG], "url": [reference]}).to_parquet(tmp_path / "t.parquet")
    (split,) = parquet_table(str(tmp_path / "t.parquet"), None, None).splits
    assert sources.origin_of(reference) == next(split.rows(sources.Access()))["path"] == shown
    assert listed_path(reference, tmp_path / "a.csv") in (shown, f"{tmp_path}/{shown}")
    assert refusal(reference).message.startswith((f"{shown}:", f"{shown} is"))


def test_a_file_saved_with_its_query_keeps_its_name(tmp_path):
    (tmp_path / "a.jpg?w=100").write_bytes(JPEG)
    assert listed_path("a.jpg?w=100", tmp_path / "a.csv") == f"{tmp_path}/a.jpg?w=100"


def test_backslashes_part_folders_unless_a_name_has_them(tmp_path):
    (tmp_path / "in" / "img").mkdir(parents=True)
    for name in "in/img/a.png", "in/img/b.png", "in/img\\b.png", "secret.png":
        (tmp_path / name).write_text(name)
    access = sources.Access([str(tmp_path / "in")])
    assert sources.read(".\\img\\a.png", access, Limits()) == b"in/img/a.png"
    assert sources.read("img\\b.png", access, Limits()) == b"in/img\\b.png"
    assert refusal("..\\secret.png", roots=access.roots).kind == "not_allowed"
    for path in "C:\\photos\\a.png", "\\\\server\\share\\a.png":
        assert "is a path on a Windows machine" in refusal(path, roots=access.roots).message
