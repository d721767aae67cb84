import io
import itertools
import sys
import tarfile

import av
import pytest
from PIL import ImageDraw

from sparkvlm.core.errors import RowError
from sparkvlm.core.logs import clock
from sparkvlm.images import formats, pages, web
from sparkvlm.images.picture import Frame
from sparkvlm.images.reader import Reader
from sparkvlm.images.video import decoding
from tests.support import DATA, encoded, object_store, picture, serving
from tests.videos import (
    H264,
    RATE,
    SHOWN,
    clip,
    counting,
    distance,
    encoded_video,
    ffmpeg,
    image_of,
    nearest_photo,
    needs_ffmpeg,
    number_on,
    photo,
    played,
    rows,
    with_matrix,
)

pytestmark = needs_ffmpeg
HEVC = "-c:v libx265 -preset ultrafast -x265-params log-level=0:keyint=23:scenecut=0"
VP9 = "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -pix_fmt yuv420p -g 25"
SOUND = "-f lavfi -t 10 -i anullsrc=r=8000:cl=mono"
CODINGS = {
    "mp4": ("mp4", H264),
    "mov": ("mov", H264),
    "mkv": ("mkv", H264),
    "webm": ("webm", VP9),
    "avi": ("avi", "-c:v mpeg4 -q:v 3 -g 25"),
    "divx": ("avi", "-c:v mpeg4 -q:v 3 -g 25 -bf 2"),
    "h264 in avi": ("avi", H264),
    "mjpeg": ("avi", "-c:v mjpeg -q:v 3"),
    "vp8": ("webm", "-c:v libvpx -deadline realtime -cpu-used -16 -b:v 300k -g 25"),
    "hevc, whose groups are open": ("mp4", f"{HEVC} -pix_fmt yuv420p"),
    "open groups": ("mkv", f"{H264} -g 23 -x264-params open-gop=1:b-adapt=0"),
    "gradual refresh": ("mp4", f"{H264} -tune zerolatency -x264-params intra-refresh=1"),
    "one key frame": ("mp4", f"{H264} -g 9999"),
    "fragments": ("mp4", f"{H264} -movflags frag_keyframe+empty_moov"),
    "a browser's recording": ("webm", f"{VP9} -live 1"),
    "with sound": ("webm", f"{SOUND} {VP9}"),
    "late start": ("mkv", f"{H264} -output_ts_offset 7.3"),
    "late start in mp4": ("mp4", f"{H264} -output_ts_offset 7.3"),
}

SAMPLINGS = [
    (20, {"fps": 1}),
    (60, {"fps": 3}),
    (30, {"fps": 25, "page_range": "101-130"}),
    (4, {"fps": 7, "max_frames": 4}),
    (3, {"fps": 10, "page_range": "74-76"}),
]


def hdr(transfer):
    signal = "tin=bt709:pin=bt709:min=gbr:rin=full:agamma=0"
    light = f"format=gbrpf32le,zscale={signal}:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    return f"-vf {light} {HEVC} -color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc"


TONE_MAPPED = (
    "zscale=t=linear:npl=203:agamma=0,format=gbrpf32le,zscale=p=bt709,tonemap=mobius:desat=0:peak=4.926,zscale=t=bt709,"
)
ODDITIES = {
    "upright phone": lambda: with_matrix(clip("mp4", f"-vf transpose=2 {H264}"), 0, 1, -1, 0),
    "other way up": lambda: with_matrix(clip("mp4", f"-vf transpose=1 {H264}"), 0, -1, 1, 0),
    "upside down": lambda: with_matrix(clip("mp4", f"-vf hflip,vflip {H264}"), -1, 0, 0, -1),
    "mirror": lambda: with_matrix(clip("mp4", f"-vf hflip {H264}"), -1, 0, 0, 1),
    "flipped": lambda: with_matrix(clip("mp4", f"-vf vflip {H264}"), 1, 0, 0, -1),
    "turned mirror": lambda: with_matrix(clip("mp4", f"-vf transpose=0 {H264}"), 0, 1, 1, 0),
    "other turned mirror": lambda: with_matrix(clip("mp4", f"-vf transpose=3 {H264}"), 0, -1, -1, 0),
    "wide pixels": lambda: clip("mp4", f"-vf scale=128:128,setsar=3/2 {H264}"),
    "narrow pixels": lambda: clip("webm", f"-vf scale=256:128,setsar=3/4 {VP9}"),
    "variable rate": lambda: clip("mkv", rf"-vf select=lt(n\,12)+not(mod(n\,20))+gt(n\,74) -vsync vfr {H264}"),
    "variable rate in mp4": lambda: clip("mp4", rf"-vf select=not(mod(n\,20))+gt(n\,70) -vsync vfr {H264}"),
    "full range": lambda: clip("webm", f"-vf scale=out_range=pc {VP9} -color_range pc"),
    "bt709": lambda: clip("mp4", f"-vf scale=out_color_matrix=bt709 {H264} -colorspace bt709"),
    "10 bits": lambda: clip("mkv", f"{HEVC} -pix_fmt yuv420p10le"),
    "prores": lambda: clip("mov", "-c:v prores"),
    "odd size": lambda: clip("webm", f"-vf scale=191:127,setsar=1 {VP9}"),
    "pq": lambda: clip("mp4", hdr("smpte2084")),
    "hlg": lambda: clip("mov", hdr("arib-std-b67")),
}


def error_of(source, **options):
    (row,) = rows(source, **options)
    assert row.error_kind
    return row.error_kind


@pytest.mark.parametrize("name", CODINGS)
def test_each_time_gets_the_frame_that_is_shown_then(name):
    data = counting(*CODINGS[name])
    for count, options in SAMPLINGS:
        found = rows(data, **options)
        assert [number_on(image_of(row)) for row in found] == [int(row.seconds * RATE + 1e-3) for row in found]
        assert len(found) == count
    assert [(row.number, row.seconds) for row in found] == [(74, 7.3), (75, 7.4), (76, 7.5)]
    for page in (
        45,
        46,
        47,
        50,
        51,
        52,
    ):  # each alone, on both sides of a key frame, as the report and Spark's tasks read them
        assert number_on(image_of(*rows(data, fps=10, page_range=str(page)))) == page - 1


@pytest.mark.parametrize("name", ODDITIES)
def test_a_frame_is_what_ffmpeg_shows(name, tmp_path):
    (path := tmp_path / "clip").write_bytes(ODDITIES[name]())
    found, expected = rows(path), played(path, TONE_MAPPED if name in ("pq", "hlg") else "")
    assert [(row.seconds, nearest_photo(image_of(row))) for row in found] == list(enumerate(SHOWN))
    assert max(distance(image_of(row), image) for row, image in zip(found, expected, strict=True)) < 3


def test_a_trimmed_clip_starts_and_ends_where_its_edit_says(tmp_path):
    (whole := tmp_path / "whole.mp4").write_bytes(counting())
    ffmpeg("-ss", 3.3, "-i", whole, "-t", 4, "-c", "copy", path := tmp_path / "trimmed.mp4")
    numbers = [number_on(image_of(row)) for row in rows(path)]
    assert numbers[:4] == [33, 43, 53, 63] and numbers == list(map(number_on, played(path)))


@pytest.mark.parametrize(
    ("suffix", "codecs"),
    [("mp4", f"{H264} -c:a aac"), ("mkv", f"{H264} -c:a pcm_s16le -output_ts_offset 100"), ("webm", "-c:v libvpx")],
)
def test_the_last_slide_stays_while_the_sound_goes_on(suffix, codecs):
    slides = "-vf select=eq(n\\,0)+eq(n\\,25)+eq(n\\,45)+eq(n\\,65) -vsync vfr"
    found = rows(clip(suffix, f"-f lavfi -i sine=d=9.7 {slides} {codecs}"))
    assert [round(row.seconds) for row in found] == list(range(10))
    shown = 3 * ["astronaut"] + 2 * ["cat"] + 2 * ["coffee"] + 3 * ["rocket"]
    assert [nearest_photo(image_of(row)) for row in found] == shown


@pytest.mark.parametrize(("seconds", "count"), [(8.2, 8), (9.7, 10)])
@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_only_a_sound_that_clearly_outlasts_the_picture_adds_frames(suffix, seconds, count):
    found = rows(clip(suffix, f"-f lavfi -i sine=d={seconds} {H264} -c:a pcm_s16le"))
    assert [nearest_photo(image_of(row)) for row in found] == [*SHOWN, "rocket", "rocket"][:count]


def test_a_long_wait_for_a_key_frame_holds_few_packets(monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_HELD", 2000)
    assert [number_on(image_of(row)) for row in rows(counting(*CODINGS["one key frame"]), max_frames=3)] == [
        0,
        100,
        190,
    ]


@pytest.mark.parametrize("name", ["mp4", "webm", "avi", "late start"])
def test_key_frames(name):
    found = rows(counting(*CODINGS[name]), key_frames=True)
    assert [(row.seconds, number_on(image_of(row))) for row in found] == [(n / RATE, n) for n in range(0, 200, 25)]


def test_max_frames_are_spread_over_the_whole_clip():
    assert [row.seconds for row in rows(counting(), max_frames=5)] == [0, 5, 10, 14, 19]
    assert [row.seconds for row in rows(counting(), max_frames=1)] == [10]
    assert len(rows(counting(), max_frames=500)) == 20


def test_only_frames_that_differ():
    assert [row.seconds for row in rows(clip(), min_frame_change=0.01)] == [0, 2, 4, 6]
    ImageDraw.Draw(marked := photo("cat").copy()).rectangle((0, 0, 31, 15), "white")  # a fiftieth of it
    data = encoded_video([photo("cat")] * 20 + [marked] * 20, "mp4", H264)
    assert [row.seconds for row in rows(data, min_frame_change=0.01)] == [0, 2]
    assert [row.seconds for row in rows(data, min_frame_change=0.05)] == [0]


def test_a_frame_is_the_same_picture_with_and_without_spark():
    reader = Reader.of({"pages": "together", "max_frames": 3})
    stored = pages.render(reader, next(pages.locate(reader, [[clip()]])), as_png=True)
    direct, crossed = reader.pictures(clip()), [Reader().pictures(row.data)[0] for row in stored]
    assert [item.frame for item in direct] == [Frame(0, 8, 1), Frame(4, 8, 2), Frame(7, 8, 3)]
    assert [(item.frame, item.digest) for item in crossed] == [(item.frame, item.digest) for item in direct]
    assert len({item.digest for item in direct}) == 3


def test_a_whole_clip_fits_in_a_row_unless_told_otherwise():
    assert len(Reader.of({"pages": "together", "fps": 10}).row_pictures([counting()], 64)) == 64
    with pytest.raises(RowError, match="maxImages"):
        Reader.of({"pages": "together", "fps": 10, "max_frames": 65}).row_pictures([counting()], 64)
    with pytest.raises(RowError, match="This is a video, with 8 frames"):
        Reader().pictures(clip())
    with pytest.raises(ValueError, match="not both"):
        Reader.of({"fps": 2, "key_frames": True})


def test_limits(tmp_path):
    (path := tmp_path / "clip.mp4").write_bytes(clip())
    assert len(rows(path, fps=1, max_image_bytes=100, max_pages=2)) == 8
    assert error_of(clip(), fps=1, max_image_bytes=100) == "too_many_bytes"
    assert error_of(path, fps=1, max_video_bytes=100) == "too_many_bytes"
    assert error_of(path, fps=1, max_video_seconds=7) == "video_too_long"
    assert error_of(path, fps=1, max_image_pixels=100) == "too_many_pixels"
    assert error_of(path, fps=1e9) == "too_many_pages"
    assert error_of(path, fps=1, allowed_roots=[]) == "not_allowed"
    assert "--fps" in rows(path, pages="each")[0].error


@pytest.mark.parametrize("coding", [("mp4", H264), ("avi", "-c:v mpeg4 -g 25")])
def test_a_decoder_that_falls_behind_a_player_is_stopped(coding, monkeypatch):
    def kinds(seconds_a_packet, **options):
        monkeypatch.setattr(decoding, "monotonic", itertools.count(0, seconds_a_packet).__next__)
        return [row.error_kind for row in rows(clip(*coding), **options)]

    assert kinds(1, fps=1) == [None] * 8  # over a minute in all
    assert kinds(1 / RATE, max_frames=2, render_timeout=1.5) == [None] * 2  # as fast as it plays
    slow = kinds(1, fps=1, render_timeout=4)
    assert len(slow) == 8 and set(slow[2:]) == {"render_timeout"}
    assert kinds(1, min_frame_change=0.3, render_timeout=4) == ["render_timeout"]


def test_colours_that_cannot_be_converted_are_no_damage():
    found = rows(clip("mp4", f"{H264} -bsf:v h264_metadata=matrix_coefficients=8"))  # YCgCo, which some FFmpegs take
    assert len(found) == 8 and {row.error_kind for row in found} <= {None, "unsupported_video"}


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (row,) = rows(clip())
    assert row.error_kind == "missing_decoder" and "sparkvlm[video]" in row.error


def test_photos_in_the_same_container_stay_photos():
    for data in (DATA / "sample.heic").read_bytes(), encoded(picture(), "AVIF"):
        (row,) = rows(data)
        assert (row.number, row.seconds, row.data) == (1, None, data)
    for head in b"\0\0\0\x18ftypcrx \0\0\0\1crx isom", b"\0\0\0\x18ftypjpeg\0\0\0\0mif1jpeg", b"The free lunch":
        assert formats.video_container(head) is None


def test_sound_with_a_cover_has_no_picture(tmp_path):
    photo("cat").save(cover := tmp_path / "cover.jpg")
    ffmpeg(*SOUND.split(), tmp_path / "plain.mp4")
    ffmpeg(*SOUND.split(), "-i", cover, "-c:v", "copy", "-disposition:v", "attached_pic", tmp_path / "song.mp4")
    assert error_of(tmp_path / "plain.mp4") == error_of(tmp_path / "song.mp4") == "no_picture"


@pytest.mark.parametrize("name", ["mp4", "mkv", "avi", "fragments", "a browser's recording", "index first"])
def test_a_video_that_is_cut_short_is_an_error(name):
    data = counting(*CODINGS.get(name, ("mp4", f"{H264} -movflags faststart")))
    assert {error_of(data[: int(len(data) * share)]) for share in (0.001, 0.31, 0.6, 0.93)} == {"truncated_video"}


def test_what_a_camera_appends_is_no_damage():
    for name in "mp4", "mkv", "avi":
        assert [row.error for row in rows(counting(*CODINGS[name]) + b"\xff\x01trailer" * 9)] == [None] * 20


@pytest.mark.parametrize("name", ["mp4", "mkv", "webm", "avi", "divx", "fragments", "hevc, whose groups are open"])
def test_damage_in_the_middle_loses_no_frame_silently(name):
    data = counting(*CODINGS[name])
    whole = rows(data, fps=RATE)
    with av.open(io.BytesIO(data)) as container:
        places = [packet.pos + packet.size // 2 for packet in container.demux() if packet.size]
    for start, stop in ((places[at], places[at + 3]) for at in (50, 87, 133)):
        found = rows(data[:start] + bytes(stop - start) + data[stop:], fps=RATE)
        assert {row.error_kind for row in found} - {None} == {"damaged_video"}
        if len(found) > 1:
            assert [row.seconds for row in found] == [row.seconds for row in whole]
            assert not found[0].error and not found[-1].error
            assert all(row.error or row.page.image == good.page.image for row, good in zip(found, whole, strict=True))


@pytest.mark.parametrize("name", ["mp4", "mkv", "avi", "fragments"])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_key_frame_that_is_wiped_out_is_reported_and_no_other_stands_in(name, lost):
    data = counting(*CODINGS[name])
    with av.open(io.BytesIO(data)) as container:
        key = [bytes(packet) for packet in container.demux() if packet.is_keyframe][lost]
    for options, numbers in ({"fps": 1}, range(0, 200, 10)), ({"key_frames": True}, range(0, 200, 25)):
        found = rows(data.replace(key, bytes(len(key))), **options)
        right = ["damaged_video" if number // 25 == lost else number for number in numbers]
        assert [row.error_kind or number_on(image_of(row)) for row in found] == right


def test_content_opens_no_other_file_or_address(tmp_path):
    (secret := tmp_path / "secret.mp4").write_bytes(clip())
    with serving(lambda _: (200, {}, clip())) as (url, seen):
        for target in secret, "secret.mp4", f"{url}/secret.mp4":
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\n{target}\n#EXT-X-ENDLIST\n".encode()
            for text in playlist, f"ffconcat version 1.0\nfile {target}\n".encode():
                for head in b"", b"\0\0\0\x08free", b"RIFF\0\0\0\0AVI ", b"\x1a\x45\xdf\xa3\x80":
                    (path := tmp_path / "list.mp4").write_bytes(head + text)
                    assert error_of(path, fps=1, allowed_hosts=["127.0.0.1"])
    assert not seen


def test_a_movie_whose_frames_are_in_another_file(tmp_path):
    data = clip("mov")
    (tmp_path / "other.mov").write_bytes(data)
    name = b"/other.mov"
    alias = bytes(4 + 10 + 28 + 12 + 64 + 16) + b"\0\1\0\1" + bytes(16) + b"\0\2\0\x0a" + name + b"\xff\xff\0\0"
    at = data.rindex(b"url ") - 4
    movie = bytearray(data[:at] + (8 + len(alias)).to_bytes(4, "big") + b"alis" + alias + data[at + 12 :])
    for box in b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref":
        start = data.rindex(box) - 4
        movie[start : start + 4] = (int.from_bytes(data[start : start + 4], "big") + len(alias) - 4).to_bytes(4, "big")
    (path := tmp_path / "movie.mov").write_bytes(movie)
    allowed = ffmpeg("-enable_drefs", 1, "-i", path, "-frames:v", 1, "-f", "rawvideo", "-")
    assert allowed, "ffmpeg follows the reference if it may"
    assert error_of(path) == "no_picture"


def in_ranges(data):
    def respond(request):
        if "Range" not in request.headers:
            return 200, {"Accept-Ranges": "bytes"}, data
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        return 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]

    return respond


def test_urls_stores_and_archives(tmp_path, monkeypatch):
    def numbers(source, **options):
        return [number_on(image_of(row)) for row in rows(source, max_frames=3, allowed_hosts=["127.0.0.1"], **options)]

    data = counting()
    with serving(in_ranges(data)) as (url, _), object_store({"a.mp4": data, "b": data}) as query:
        for source in f"{url}/a", "s3://bucket/a.mp4", "s3://bucket/b":  # each is over the limit for a whole file
            assert numbers(source, max_image_bytes=1000, allowed_roots=[f"s3://bucket{query}"]) == [0, 100, 190]
    with serving(lambda _: (200, {}, data)) as (url, seen):
        assert numbers(url) == [0, 100, 190] and len(seen) == 1
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        (member := tarfile.TarInfo("a.mp4")).size = len(data)
        tar.addfile(member, io.BytesIO(data))
    assert numbers(tmp_path / "shard.tar" / "a.mp4") == [0, 100, 190]


def test_a_small_file_from_a_server_of_ranges_is_fetched_whole():
    for data in encoded(picture(size=(4, 4))), encoded(photo("cat")), clip():
        with serving(in_ranges(data)) as (url, seen):
            assert rows(url, max_frames=1, allowed_hosts=["127.0.0.1"])[0].error is None and len(seen) == 1
            fetched = Reader.of({"allowed_hosts": ["127.0.0.1"]}).read(url)
            assert getattr(fetched, "data", fetched) == data


def test_a_server_that_fails_part_of_the_way_gives_errors_to_try_again(monkeypatch):
    monkeypatch.setattr(web, "_RANGE_BYTES", 4096)
    monkeypatch.setattr("sparkvlm.images.video.track._BUFFER", 4096)
    data, failing = counting("mp4", f"{H264} -movflags faststart"), []

    def respond(request):
        is_late = int(request.headers.get("Range", "=0-").split("=")[1].split("-")[0]) > len(data) * 0.7
        return (503, {}, b"") if failing and is_late else in_ranges(data)(request)

    reader = Reader.of({"pages": "each", "fps": 1, "allowed_hosts": ["127.0.0.1"], "fetch_retries": 0})
    with serving(respond) as (url, _):
        located = next(pages.locate(reader, [[url]]))
        failing.append(True)
        found = list(pages.render(reader, located))
    assert len(found) == 20 and {row.error_kind for row in found} == {None, "server_error"}
    assert all(row.error or number_on(image_of(row)) == row.seconds * RATE for row in found)


def test_a_time_is_shown_as_a_player_shows_it():
    assert list(map(clock, (0, 7, 10, 59.9999, 750.5, 3723))) == ["0:00", "0:07", "0:10", "1:00", "12:30.5", "1:02:03"]
