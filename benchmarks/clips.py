"""Questions about whole clips, which are made from the example photos. Each shows three photos, for two seconds each.

python benchmarks/clips.py [--model NAME] [--descriptions]
"""

import argparse
import io
import itertools
from pathlib import Path

import av
from PIL import Image, ImageOps

import sparkvlm

PHOTOS = {"an astronaut": "astronaut.png", "a cat": "chelsea.png", "coffee": "coffee.png", "a rocket": "rocket.jpg"}
FOLDER = Path(__file__).parent.parent / "examples" / "images"
SIZE, RATE, SECONDS = (640, 480), 10, 2


def clip(names):
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        stream = container.add_stream("libx264", RATE)
        stream.width, stream.height = SIZE
        for name in names:
            photo = ImageOps.pad(Image.open(FOLDER / PHOTOS[name]).convert("RGB"), SIZE)
            for _ in range(RATE * SECONDS):
                container.mux(stream.encode(av.VideoFrame.from_image(photo)))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    parser.add_argument("--descriptions", action="store_true", help="Also print a description of every third clip")
    args = parser.parse_args()
    model, orders = sparkvlm.load(args.model), list(itertools.permutations(PHOTOS, 3))
    questions = {
        "shown": {"choices": list(PHOTOS), "multi_label": True},
        **{end: {"prompt": f"What is shown {end} in the video?", "choices": list(PHOTOS)} for end in ("first", "last")},
    }
    requests, options = [sparkvlm.Request(None, [clip(order)]) for order in orders], {"pages": "together"}
    results = model.generate(requests, questions=questions, on_error="fail", **options)
    pairs = [(order, result.answers) for order, result in zip(orders, results, strict=True)]
    print(model.name, model.precision, len(orders), "clips")
    print("photos found:", sum(len({*order} & {*said["shown"].value}) for order, said in pairs), "of", 3 * len(orders))
    print("absent ones named:", sum(len({*said["shown"].value} - {*order}) for order, said in pairs))
    print("first right:", sum(said["first"].text == order[0] for order, said in pairs))
    print("last right:", sum(said["last"].text == order[-1] for order, said in pairs), flush=True)
    if args.descriptions:
        results = model.generate(requests[::3], prompt="Describe this video.", **options)
        for order, result in zip(orders[::3], results, strict=True):
            print(order, result.finish_reason, repr(result.text))


if __name__ == "__main__":
    main()
