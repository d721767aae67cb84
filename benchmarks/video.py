"""Measures how fast a video's frames are sampled, beside the ffmpeg command, and the memory that a long video takes.

python -m benchmarks.video speed [VIDEO]
python -m benchmarks.video memory [--model MODEL] [--spark]

`speed` has each side turn the same frames into RGB pixels, in turns, and gives the median of three. ffmpeg is tried
with several settings, and its best counts. Without VIDEO, it makes a minute of 720p H.264 from the example photos.
`memory` runs `sparkvlm embed` on a minute and on an hour, and gives the peak of its Python processes. Run it on an idle
machine.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.dataset as ds

from sparkvlm.images.reader import Reader

ROOT = Path(__file__).parent.parent
ROUNDS, FEW = 3, 8
TO_PIXELS = ["-an", "-pix_fmt", "rgb24", "-vsync", "passthrough", "-f", "rawvideo", os.devnull]


def ffmpeg(*args):
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, args)], check=True)


def make_minute(folder, size="1280x720"):
    """A pan across each photo, with a camera's noise and a key frame every two seconds. Twelve seconds, five times."""
    photos = sorted((ROOT / "examples" / "images").iterdir())
    pan = f"scale=1920:1280,setsar=1,format=yuv420p,loop=89:1,setpts=N/30/TB,crop=1280:720:n*5:n*3,scale={size}"
    graph = "".join(f"[{at}]{pan}[p{at}];" for at in range(len(photos))) + "".join(
        f"[p{at}]" for at in range(len(photos))
    )
    inputs = [part for path in photos for part in ("-framerate", 30, "-i", path)]
    coding = ["-r", 30, "-c:v", "libx264", "-preset", "veryfast", "-g", 60, part := folder / "part.mp4"]
    ffmpeg(*inputs, "-filter_complex", f"{graph}concat={len(photos)},noise=alls=6:allf=t", *coding)
    return repeated(part, 5, folder / "minute.mp4")


def repeated(path, times, target):
    ffmpeg("-stream_loop", times - 1, "-i", path, "-c", "copy", target)
    return target


def ours(path, **options):
    video = Reader.of({"pages": "each", "allowed_roots": None, **options}).document(path)
    times = [frame.seconds for frame in video.frames.values()]
    assert all(image.mode == "RGB" for image in video.images(times))
    return times


def timed(work):
    before, started = os.times(), time.perf_counter()
    work()
    return time.perf_counter() - started, sum(os.times()[:4]) - sum(before[:4])


def contests(path):
    """For each piece of work, our options and ffmpeg's commands."""
    times = ours(path, max_frames=FEW)
    seeks = [part for seconds in times for part in ("-ss", seconds, "-i", path)]
    firsts = [part for at in range(len(times)) for part in ("-map", f"{at}:v", "-frames:v", 1, *TO_PIXELS)]
    every_second = ["-i", path, "-vf", "fps=1:round=up", *TO_PIXELS]
    return {
        "1 frame a second": (
            {"fps": 1},
            {
                "fps filter": [every_second],
                "fps filter, a thread a core": [["-threads", psutil.cpu_count(), *every_second]],
                # It gives a neighbour of the right frame wherever that is a B-frame, which is less work than ours.
                "fps filter, -skip_frame noref": [["-skip_frame", "noref", *every_second]],
            },
        ),
        "key frames": (
            {"key_frames": True},
            {
                "-skip_frame nokey": [["-skip_frame", "nokey", "-i", path, *TO_PIXELS]],
                "-discard nokey": [["-discard", "nokey", "-skip_frame", "nokey", "-i", path, *TO_PIXELS]],
            },
        ),
        f"{FEW} frames, spread evenly": (
            {"max_frames": FEW},
            {
                "-ss, one process": [[*seeks, *firsts]],
                "-ss, a process a frame": [["-ss", at, "-i", path, "-frames:v", 1, *TO_PIXELS] for at in times],
            },
        ),
    }


def speed(path):
    print("| Work | Sampled by | Seconds | Processor seconds |\n|---|---|---|---|")
    for work, (options, settings) in contests(path).items():
        sides = {"sparkvlm": lambda options=options: ours(path, **options)}
        for name, commands in settings.items():
            sides[f"ffmpeg, {name}"] = lambda commands=commands: [ffmpeg(*command) for command in commands]
        rounds = [{name: timed(side) for name, side in sides.items()} for _ in range(ROUNDS)]
        medians = {name: [statistics.median(one[name][at] for one in rounds) for at in (0, 1)] for name in sides}
        for name, (wall, processor) in medians.items():
            print(f"| {work} | {name} | {wall:.2f} | {processor:.2f} |")
        own, *others = (wall for wall, _ in medians.values())
        print(f"| {work} | ffmpeg's best over ours | {min(others) / own:.2f} | |", flush=True)


def memory(folder, model, spark):
    minute = make_minute(folder, "640x360")
    for path in minute, minute, repeated(minute, 60, folder / "hour.mp4"):  # the first run converts the model
        command = ["-m", "sparkvlm", "embed", path, "-m", model, "-o", output := folder / "vectors", "--overwrite"]
        flags = ["--quiet", *([] if spark else ["--no-spark"])]
        process, peak = psutil.Popen([sys.executable, *command, *flags], stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [item for item in (process, *process.children(True)) if "java" not in item.name()]
                peak = max(peak, sum(item.memory_info().rss for item in family))
            time.sleep(0.1)
        assert process.returncode == 0
        rows = ds.dataset(output, partitioning="hive").count_rows(filter=ds.field("error").is_null())
        print(f"{path.name}, {path.stat().st_size / 1e6:.0f} MB: {rows} rows, {peak / 1e6:.0f} MB at most", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["speed", "memory"])
    parser.add_argument("video", nargs="?", type=Path)
    parser.add_argument("--model", default=str(ROOT / "tests/data/reference/tiny_siglip/checkpoint"))
    parser.add_argument("--spark", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.measure == "speed":
            speed(args.video or make_minute(Path(folder)))
        else:
            memory(Path(folder), args.model, args.spark)


if __name__ == "__main__":
    main()
