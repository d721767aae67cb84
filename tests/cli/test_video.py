import base64
import io
import os
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageFont

import sparkvlm
from sparkvlm.jobs.inputs.kinds import table_of
from tests.cli.helpers import SHORT, invoke, lines, written
from tests.mock_server import MODEL, chat_server
from tests.support import SIGLIP, checkpoint, document, encoded, object_store, one, tiny
from tests.videos import H264, PHOTOS, SHOWN, clip, encoded_video, nearest_photo, needs_ffmpeg, photo, played, rows

pytestmark = [needs_ffmpeg, pytest.mark.only_on(4)]
EMBEDDER = ["--model", checkpoint("tiny_siglip"), "--precision", "fp32"]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "clip.mp4").write_bytes(clip())
    (folder / "cat.png").write_bytes(encoded(photo("cat")))
    return folder


def embed(source, output, *flags, **how):
    return invoke("embed", source, "-o", output, *EMBEDDER, *flags, **how)


def plain(output):
    return [{**row, "embedding": list(row["embedding"])} for row in written(output)]


def places(output):
    return [(os.path.basename(row["path"]), row["page"], row["seconds"]) for row in written(output)]


def test_a_folders_videos_are_read_only_when_asked_for(folder, tmp_path):
    output = tmp_path / "out"
    assert "clip.mp4 (a video; to read it, pass --fps 1)" in embed(folder, output, "--no-spark")
    (before,) = plain(output)
    assert "seconds" not in before
    embed(folder, output, "--no-spark", "--resume")
    assert plain(output) == [before]

    assert "8 row(s) in" in embed(folder, output, "--no-spark", "--resume", "--fps", 1)
    assert places(output) == [("cat.png", 1, None), *(("clip.mp4", at + 1, at) for at in range(8))]
    assert plain(output)[0] == {**before, "seconds": None}
    assert {row["sparkvlm_run"] for row in written(output)} == {before["sparkvlm_run"]}

    # Once begun, the job goes on with its videos, so that forgetting the flag prunes none of them.
    (folder / "more.mkv").write_bytes(clip("mkv"))
    embed(folder, output, "--no-spark", "--prune")
    assert len(places(output)) == 17
    assert "settings" in embed(folder, output, "--no-spark", "--resume", "--fps", 2, ok=False)


def test_an_earlier_output_starts_on_no_video_when_its_photos_are_gone(folder, tmp_path):
    embed(folder, tmp_path / "out", "--no-spark")
    (folder / "cat.png").unlink()
    assert "no images" in embed(folder, tmp_path / "out", "--no-spark", "--append", ok=False)


def test_an_input_that_is_video_needs_no_flag(folder, tmp_path):
    (listing := folder / "list.csv").write_text("path,seconds\nclip.mp4,long\n")
    for at, source in enumerate([folder / "clip.mp4", folder / "*.mp4"]):
        assert "clip.mp4 at 0:01" in embed(source, tmp_path / str(at), "--no-spark")
        assert len(places(tmp_path / str(at))) == 8
    embed(listing, tmp_path / "listed", "--no-spark")
    found = [(row["seconds"], row["sparkvlm_seconds"]) for row in written(tmp_path / "listed")]
    assert found == [("long", at) for at in range(8)]
    with object_store({"in/a.mp4": clip(), "in/b.png": b""}) as query:
        counts = [table_of(f"s3://bucket/in{name}{query}", None, "", videos=None).count for name in ("", "/a.mp4")]
        assert (*counts, table_of(f"s3://bucket/in{query}", None, "", videos=True).count) == (1, 1, 2)


def test_a_tables_videos_that_failed_unasked_can_be_redone(tmp_path):
    pq.write_table(pa.table({"image": [clip(), encoded(photo("cat"))]}), table := tmp_path / "in.parquet")
    embed(table, output := tmp_path / "out", "--no-spark")
    assert {row["error_kind"] for row in written(output)} == {"not_an_image", None}
    embed(table, output, "--no-spark", "--fps", 1, "--redo", "not_an_image")
    assert [(row["seconds"], row["error"]) for row in written(output, "seconds")] == [
        (second, None) for second in (*range(8), None)
    ]


@pytest.mark.parametrize("how", [["--pages", "together"], ["--pages", "single", "--page-range", 1]])
def test_an_output_of_whole_clips_goes_on_with_them(folder, tmp_path, how):
    flags = [folder, "-o", tmp_path / "out", *SHORT, *how, "--image-detail", "low", "--no-spark"]
    invoke("run", *flags, "--fps", 1)
    invoke("run", *flags, "--prune")
    assert [(os.path.basename(row["path"]), row["error"]) for row in written(tmp_path / "out")] == [
        ("cat.png", None),
        ("clip.mp4", None),
    ]


def test_an_archives_videos(folder, tmp_path):
    packed = shutil.make_archive(str(tmp_path / "shard"), "gztar", folder)
    assert "clip.mp4 (a video; to read it, pass --fps 1)" in embed(packed, tmp_path / "out", "--no-spark")
    embed(packed, tmp_path / "out", "--no-spark", "--resume", "--fps", 1)
    assert len(places(tmp_path / "out")) == 9


def test_frames_pages_and_faults_in_one_job(folder, tmp_path, mode):
    (folder / "cut.mkv").write_bytes(clip("mkv")[:9000])
    (folder / "two.pdf").write_bytes(document(2))
    embed(folder, output := tmp_path / "out", *mode, "--fps", 2)
    frames = [("clip.mp4", at + 1, at / 2) for at in range(16)]
    others = [("cut.mkv", None, None), ("two.pdf", 1, None), ("two.pdf", 2, None)]
    assert places(output) == [("cat.png", 1, None), *frames, *others]
    found = written(output)
    assert [row["error_kind"] for row in found if row["error"]] == ["truncated_video"]
    requests = [sparkvlm.Request(None, [image]) for image in played(folder / "clip.mp4")]
    vectors = [row.embedding for row in tiny("tiny_siglip").embed(requests)]
    for row in found[1:17]:
        nearest = max(range(8), key=lambda second: row["embedding"] @ vectors[second])
        assert SHOWN[nearest] == SHOWN[int(row["seconds"])]


def test_a_camcorders_video_is_not_read_and_the_remedy_is_named(folder, tmp_path):
    (folder / "00001.MTS").write_bytes(clip("ts"))
    packed = shutil.make_archive(str(tmp_path / "shard"), "zip", folder)
    for source in str(folder), packed:
        (notice,) = table_of(source, None, "", videos=True).skipped
        assert "00001.MTS (a video of a kind that is not read; convert it to MP4" in notice
    assert "If it is a video, convert it to MP4" in rows(folder / "00001.MTS")[0].error


def test_a_cascade_sends_up_the_frames_that_it_is_unsure_of(folder, tmp_path, mode):
    own = {name: one(tiny("tiny_vit"), sparkvlm.Request(None, [photo(name)])) for name in PHOTOS}
    hard = min(own, key=lambda name: own[name].confidence)
    right = {name: item.text for name, item in own.items()} | {hard: min(own[hard].scores, key=own[hard].scores.get)}
    flags = ["--first", checkpoint("tiny_vit"), "-p", "What?", "--choices", "|".join(own[hard].scores), "--fps", 10]
    with chat_server(lambda seen: {"answer": right[nearest_photo(seen.images[0])]}) as mock:
        invoke("run", folder / "clip.mp4", "-o", tmp_path / "out", "--endpoint", mock.url, "-m", MODEL, *flags, *mode)
    found = written(tmp_path / "out", "seconds")
    assert [(row["seconds"], row["answer"]) for row in found] == [(at / 10, right[SHOWN[at // 10]]) for at in range(80)]
    assert {row["answered_by"] for row in found} == {"first", "second"}


def test_a_long_videos_rows_share_a_state(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("sparkvlm.jobs.local.worker._RUN_ROWS", 3)
    embed(folder / "clip.mp4", tmp_path / "out", "--no-spark")
    assert [(row["seconds"], row["sparkvlm_state"]) for row in written(tmp_path / "out")] == [
        (at, "done") for at in range(8)
    ]


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_the_report_shows_each_rows_frame(folder, tmp_path, name):
    flags = ["--choices", "a,b", "--fps", 0.5, "--no-spark", *EMBEDDER]
    invoke("run", folder / "clip.mp4", "-o", tmp_path / name, *flags)
    invoke("report", tmp_path / name, "-o", page := tmp_path / "page.html")
    shown = re.findall(r'src="data:image/webp;base64,([^"]+)".*?clip\.mp4 at 0:0(\d)<', page.read_text(), re.DOTALL)
    found = {int(second): nearest_photo(Image.open(io.BytesIO(base64.b64decode(data)))) for data, second in shown}
    assert found == {second: SHOWN[second] for second in (0, 2, 4, 6)}


def test_a_model_takes_a_whole_clip(folder):
    request = sparkvlm.Request("What happens?", [folder / "clip.mp4"])
    options = {"pages": "together", "max_new_tokens": 1, "image_detail": "low"}
    few, more = (one(tiny("qwen2vl"), request, max_frames=count, **options) for count in (2, 3))
    assert not few.error and few.prompt_tokens < more.prompt_tokens


@pytest.mark.skipif(not shutil.which("tesseract"), reason="Tesseract is not installed")
def test_ocr_reads_each_slide_once(tmp_path):
    slides = [Image.new("RGB", (640, 360), "white") for _ in range(2)]
    for slide, text in zip(slides, ["Harbour fees", "Winter rates"], strict=True):
        ImageDraw.Draw(slide).text((60, 140), text, "black", ImageFont.load_default(48))
    (path := tmp_path / "talk.mp4").write_bytes(encoded_video([slides[0]] * 30 + [slides[1]] * 20, "mp4", H264))
    flags = ["--ocr", "tesseract", "--min-frame-change", 0.005, "--no-spark"]
    invoke("ocr", path, "-o", output := tmp_path / "text.jsonl", *flags)
    assert [(row["seconds"], row["text"]) for row in lines(output)] == [(0, "Harbour fees"), (3, "Winter rates")]


@pytest.mark.real_weights(SIGLIP)
def test_labels_search_and_duplicates_on_real_weights(folder, tmp_path):
    (folder / "cat.png").unlink()
    invoke("run", folder, "-m", SIGLIP, "--choices", ",".join(PHOTOS), "-o", tmp_path / "labels.jsonl", "--no-spark")
    assert [(row["seconds"], row["answer"]) for row in lines(tmp_path / "labels.jsonl")] == list(enumerate(SHOWN))
    invoke("embed", folder, "-m", SIGLIP, "-o", vectors := tmp_path / "vectors", "--no-spark")
    said = invoke("search", vectors, "a cup of coffee", "-k", 2)
    assert sorted(re.findall(r"clip\.mp4 at (\S+)", said)) == ["0:04", "0:05"]
    invoke("duplicates", vectors, "-o", tmp_path / "groups.jsonl")
    assert sorted(SHOWN[int(row["seconds"])] for row in lines(tmp_path / "groups.jsonl") if row["keep"]) == [*PHOTOS]
