"""A question about a whole clip, from a video file to the answer."""

import functools
import io
import json
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import sparkvlm
from sparkvlm import Request
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.core.options import Options
from sparkvlm.images.picture import Frame
from sparkvlm.images.reader import Reader
from tests.cli.helpers import invoke, lines
from tests.mock_server import MODEL, chat_server, error, is_warm, tinted
from tests.spark import helpers
from tests.support import ENGINES, EXAMPLES, SMOLVLM2, Recorder, checkpoint, one, picture, reference, tiny

CASES = {case["name"]: case for case in reference("clips")["cases"]}
TOGETHER = {"pages": "together", "max_new_tokens": 4}
OTHERS = ("tiny_idefics3", "qwen2vl", "tiny_qwen3vl", "phi3v", "evabyte")


def video(frames, fps=1):
    """Lossless, so that the frames that are read are those given."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", "matroska") as container:
        stream = container.add_stream("ffv1", Fraction(fps))
        stream.width, stream.height, stream.pix_fmt = *frames[0].size, "bgr0"
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()


@functools.cache
def noise(count=3, start=0, fps=1, size=(60, 40)):
    return video([picture(seed, size) for seed in range(start, start + count)], fps)


def videos_of(case):
    def corner(name, size):
        return Image.open(EXAMPLES / name).convert("RGB").crop((0, 0, *size))

    return [video([corner(name, clip["size"]) for name in clip["photos"]], clip["fps"]) for clip in case["clips"]]


def options_of(case):
    return {"pages": "together", "fps": case["clips"][0]["fps"], "max_new_tokens": case["max_new_tokens"]}


def prompt_of(model, request, **options):
    pictures = Reader.of({"pages": "together", **options}).row_pictures(request.images, 64)
    return RowPrompts(model._backend.loaded.family, request, pictures, Options(**options)).build()


def wording(family, request, **options):
    """The prompt's text, with # for each picture and no other special token."""
    model = tiny(family)
    prompt, tokenizer = prompt_of(model, request, **options), model._backend.loaded.family.tokenizer
    ends = np.cumsum([plan.tokens for plan in prompt.images])
    spans = prompt.image_spans or [(s[0], s[-1] + 1) for s in np.split(np.array(prompt.image_slots), ends)[:-1]]
    cuts = [0, *(at for span in spans for at in span), None]
    return "#".join(tokenizer.decode(prompt.token_ids[a:b]) for a, b in zip(cuts[::2], cuts[1::2], strict=True))


def check_against_transformers(model, case):
    request, options = Request(case["question"], videos_of(case)), {**options_of(case), "system_prompt": case["system"]}
    assert list(prompt_of(model, request, **options).token_ids) == case["input_ids"]
    assert (
        list(prompt_of(model, Request(case["raw"], request.images), **options_of(case)).token_ids) == case["input_ids"]
    )
    assert model.count_tokens(request, **options) == len(case["input_ids"])
    assert one(model, request, **options).token_ids == case["greedy_ids"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["wide", "two_clips", "over_an_hour"])
def test_a_tiny_smolvlm2_gives_the_tokens_of_transformers(name, engine):
    check_against_transformers(tiny("tiny_smolvlm", engine), CASES[name])


@pytest.mark.only_on(4)
@pytest.mark.real_weights(SMOLVLM2)
@pytest.mark.parametrize("engine", ENGINES)
def test_smolvlm2_gives_the_tokens_of_transformers(engine):
    check_against_transformers(sparkvlm.load(SMOLVLM2, engine=engine, precision="fp32", threads=1), CASES["real"])


def test_the_count_of_frames_is_spelt_as_num2words_spells_it():
    family = tiny("tiny_smolvlm")._backend.loaded.family
    for count, words in reference("clips")["counts"].items():
        assert f" series of {words} frames " in family.clip_captions([Frame(0, 1, 1)] * int(count))[0]


@pytest.mark.parametrize("family", OTHERS)
def test_other_models_get_each_frame_after_its_time(family):
    request = Request("Why?", [noise(fps=2), picture(), noise(2, fps=2)])
    said = "".join(wording(family, request, fps=2).split())
    first = "These are frames from a video of 1.5 s, in order. Frame at 0 s: # Frame at 0.5 s: # Frame at 1 s: #"
    second = "These are frames from a video of 1 s, in order. Frame at 0 s: # Frame at 0.5 s: #"
    assert "".join(f"{first} # {second} Why?".split()) in said
    assert not one(tiny(family), request, fps=2, **TOGETHER).error


@pytest.mark.parametrize(
    ("family", "photo"),
    [("tiny_smolvlm", "<image>"), ("qwen2vl", "<|vision_start|><|image_pad|><|vision_end|>"), ("phi3v", "<|image_4|>")],
)
def test_a_raw_prompt_has_one_placeholder_for_a_clip(family, photo):
    images = [noise(), picture()]
    said = wording(family, Request(f"A<video>B{photo}C", images), prompt_format="raw").replace(" ", "")
    assert said.count("#") == 4 and said.endswith("#\n\nB#C")
    for wrong in f"{photo}<video>", "<video>", f"<video><video>{photo}":
        result = one(tiny(family), Request(wrong, images), prompt_format="raw", **TOGETHER)
        assert result.error_kind == "placeholder_mismatch" and "one <video> for each clip" in result.error


def test_a_frame_that_is_alone_is_a_photo():
    model, (frame,) = tiny("tiny_smolvlm"), Reader.of({"max_frames": 1}).pictures(noise(1, size=(900, 500)))
    for prompt, as_photo in [("Why?", "Why?"), ("<|im_start|><video>Why?", "<|im_start|><image>Why?")]:
        expected = one(model, Request(as_photo, [frame.rgb()]), **TOGETHER)
        assert one(model, Request(prompt, [noise(1, size=(900, 500))]), **TOGETHER) == expected


def test_what_a_user_wrote_stays_text():
    text, request = "<video><image><end_of_utterance>", Request(None, [noise()], values={"note": "<video><image>"})
    assert wording("tiny_smolvlm", Request(text, [noise()])).endswith(f"#\n\n{text}\nAssistant:")
    assert wording("tiny_smolvlm", request, prompt="<|im_start|>{note}<video>").startswith("<video><image>You are")


@pytest.mark.parametrize("family", ["tiny_smolvlm", "tiny_idefics3", "qwen2vl", "phi3v"])
def test_the_caches_tell_frames_from_photos_and_one_time_from_another(family):
    """The photos are large enough to be seen in more detail than the frames."""
    size, model = (900, 640), tiny(family)
    rows = [[picture(0, size), picture(1, size)], [noise(2, size=size)], [noise(2, fps=0.5, size=size)]]
    options = {"pages": "together", "max_frames": 2, "max_new_tokens": 4, "batch_size": 1}
    options["preprocessor"] = {"max_pixels": 10**6} if family == "qwen2vl" else {}
    requests = [Request("Why?", images) for images in rows]
    alone = [one(model, request, reuse_bytes=0, **options).logprob for request in requests]
    assert len(set(alone)) == 3
    assert [result.logprob for result in model.generate(requests * 2, **options)] == pytest.approx(alone * 2, abs=1e-5)


def test_a_frame_and_a_photo_of_one_tile_are_resized_differently():
    model, photos = tiny("tiny_smolvlm"), Request("Why?", [picture(0), picture(1)])
    alone = one(model, photos, reuse_bytes=0, **TOGETHER).logprob
    one(model, Request("Why?", [noise(2)]), **TOGETHER)
    assert one(model, photos, **TOGETHER).logprob == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize("family", ["tiny_smolvlm", "tiny_idefics3"])
def test_a_frame_is_one_tile_unless_tiles_are_asked_for(family):
    def tiles(**options):
        plans = prompt_of(tiny(family), Request("Why?", [noise(2, size=(900, 640))]), **options).images
        return plans[0].grid[0] * plans[0].grid[1]

    assert tiles() == 1 < tiles(preprocessor={"do_image_splitting": True})
    assert (tiles(image_detail="reference") == 1) == (family == "tiny_smolvlm")
    assert one(tiny(family), Request("Why?", [noise()]), max_image_tokens=1, **TOGETHER).error_kind == "image_token_cap"


def test_several_typed_questions_share_one_look_at_each_frame(monkeypatch):
    model = tiny("tiny_smolvlm")
    questions = {
        "few": {"prompt": "What?", "choices": ["a", "b"]},
        "many": {"prompt": "What?", "choices": list("abcdefg")},
        "tags": {"choices": ["a", "b"], "multi_label": True},
        "form": {"prompt": "Where?", "output_schema": "indoors BOOLEAN"},
    }
    forward, backward = (video([picture(seed) for seed in order]) for order in ((20, 21, 22), (22, 21, 20)))
    seen = Recorder(model, monkeypatch)
    first, second = model.generate(
        [Request(None, [forward]), Request(None, [backward])], questions=questions, **TOGETHER
    )
    assert len(seen.views) == 3
    assert first.answers["few"].text in "ab" and isinstance(first.answers["form"].value["indoors"], bool)
    for name, question in questions.items():
        alone = one(model, Request(None, [forward]), **question, **TOGETHER)
        assert first.answers[name].confidence == pytest.approx(alone.confidence, abs=1e-4)
        assert second.answers[name].confidence != pytest.approx(alone.confidence, abs=1e-6)


def test_a_row_with_too_many_frames_names_the_remedy():
    model, long = tiny("tiny_smolvlm"), noise(70)
    for images, kind in ([long], "prompt_too_long"), ([long, picture()], "too_many_images"):
        result = one(model, Request("Why?", images), **TOGETHER)
        assert result.error_kind == kind and "maxFrames (max_frames)" in result.error
        assert not one(model, Request("Why?", images), max_frames=3, **TOGETHER).error
    assert "It has 64 frames" in one(model, Request("Why?", [long]), **TOGETHER).error


def test_a_server_gets_each_frame_after_its_time():
    red, blue, green = (Image.new("RGB", (32, 32), name) for name in ("red", "blue", "lime"))
    with chat_server(lambda _: {"answer": "red"}) as mock:
        request = Request("First? <video>", [video([red, blue], 2), green])
        result = one(sparkvlm.connect(mock.url, MODEL), request, choices=["red", "blue"], pages="together", fps=2)
    (seen,) = mock.seen
    *parts, question = (part.get("text", "#") for part in seen.body["messages"][0]["content"])
    opening = "These are frames from a video of 1 s, in order.\nFrame at 0 s:"
    assert parts == [opening, "#", "\nFrame at 0.5 s:", "#", "\n\n", "#"]
    assert [np.argmax(image.getpixel((9, 9))) for image in seen.images] == [0, 2, 1]
    assert question.startswith("First? <\u200bvideo>\nChoices:") and result.text == "red"


@pytest.mark.parametrize("complaint", ["Over the maximum context length", "At most 1 image(s) may be provided"])
def test_a_server_that_refuses_a_clip(complaint):
    with chat_server(lambda _: error(400, complaint)) as mock:
        requests = [Request("Why?", [noise()]), Request("Why?", [picture()])]
        clip, photo = sparkvlm.connect(mock.url, MODEL).generate(requests, pages="together")
    assert complaint in clip.error and "maxFrames" in clip.error and "maxFrames" not in photo.error


def test_an_embedder_refuses_a_clip():
    model, request = tiny("tiny_clip"), Request(None, [noise()])
    for result in *model.embed([request], pages="together"), one(model, request, choices=["a", "b"], pages="together"):
        assert result.error_kind == "too_many_images" and "pages to 'each'" in result.error


def test_the_command(tmp_path):
    case = CASES["wide"]
    (tmp_path / "clip.mkv").write_bytes(*videos_of(case))
    model = ["-m", checkpoint("tiny_smolvlm"), "--precision", "fp32", "--max-new-tokens", case["max_new_tokens"]]
    reading = ["--pages", "together", "--fps", 2, "--no-spark"]
    invoke("run", tmp_path / "clip.mkv", "-o", tmp_path / "out.jsonl", "-p", case["question"], *model, *reading)
    assert [row["answer"] for row in lines(tmp_path / "out.jsonl")] == [case["greedy_text"].strip()]


@pytest.mark.only_on(3)
def test_both_models_of_a_cascade_get_the_clip(tmp_path):
    (tmp_path / "in").mkdir()
    for at in range(24):
        (tmp_path / "in" / f"{at:02}.mkv").write_bytes(noise(start=at))
    options = {"prompt": "Why?", "choices": ["a", "b"], "pages": "together", "max_frames": 2}
    own = [one(tiny("tiny_smolvlm"), Request(None, [noise(start=at)]), **options) for at in range(24)]
    usual = max("ab", key=[result.text for result in own].count)
    with chat_server(lambda _: {"answer": usual}) as mock:
        models = ["--first", checkpoint("tiny_smolvlm"), "--precision", "fp32", "--endpoint", mock.url, "-m", MODEL]
        asked = ["-p", "Why?", "--choices", "a,b", "--pages", "together", "--max-frames", 2]
        fitting = ["--target-agreement", 0.6, "--fit-rows", 20, "--no-spark"]
        invoke("run", tmp_path / "in", "-o", tmp_path / "out.jsonl", *models, *asked, *fitting)
    assert {(len(seen.images), json.dumps(seen.body).count("Frame at")) for seen in mock.seen} == {(2, 2)}
    rows = sorted(lines(tmp_path / "out.jsonl"), key=lambda row: row["path"])
    pairs = zip(rows, own, strict=True)
    kept = [(row["confidence"], result.confidence) for row, result in pairs if row["answered_by"] == "first"]
    assert kept and all(found == pytest.approx(expected, abs=1e-4) for found, expected in kept)


def test_the_stages(spark):
    cases = CASES["wide"], CASES["two_clips"]
    rows = [(at, videos_of(case), case["question"]) for at, case in enumerate(cases)]
    df = spark.createDataFrame(rows, "id int, content array<binary>, text string")
    asking = helpers.stage("tiny_smolvlm", maxOutputLength=12)
    done = helpers.run(df, helpers.assembler(pages="together", fps=2), asking, helpers.embeddings())
    assert helpers.texts(done) == [case["greedy_text"].lstrip(" ") for case in cases]
    assert [len(row.vec) for row in done] == [3, 6]  # an embedder's stage answers for each image of a row


@pytest.mark.only_on(4)
def test_a_cascade_sends_up_the_clips_that_its_embedder_refuses(tmp_path):
    (tmp_path / "in").mkdir()
    for at, data in enumerate(tinted(40)):
        (tmp_path / "in" / f"{at:02}.png").write_bytes(data)
    (tmp_path / "in" / "clip.mkv").write_bytes(video([Image.new("RGB", (32, 32), "red")] * 2))
    with chat_server(is_warm) as mock:
        models = ["--first", checkpoint("tiny_clip"), "--precision", "fp32", "--endpoint", mock.url, "-m", MODEL]
        asked = ["-p", "Is it warm?", "--choices", "yes,no", "--pages", "together", "--fps", 1, "--no-spark"]
        invoke("run", tmp_path / "in", "-o", tmp_path / "out.jsonl", *models, *asked, "--target-agreement", 0.8)
    *photos, clip = sorted(lines(tmp_path / "out.jsonl"), key=lambda row: row["path"])
    assert (clip["answer"], clip["answered_by"]) == ("yes", "second")
    assert "first" in {row["answered_by"] for row in photos}
