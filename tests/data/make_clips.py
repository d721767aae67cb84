"""Writes reference/clips: what transformers gives for questions about clips, with SmolVLM2 and its tiny stand-in.

Needs torch, torchvision, num2words and transformers (5.27.1 made the committed files). It imports nothing of sparkvlm.
A frame is the top left corner of an example photo, so that no resizing comes before the processor's own.
"""

import json
from pathlib import Path

import numpy as np
import torch
import transformers as tf
from num2words import num2words
from PIL import Image
from transformers.video_utils import VideoMetadata

HERE = Path(__file__).parent / "reference"
PHOTOS = Path(__file__).parents[2] / "examples" / "images"
REAL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"


def clip(photos, size, fps):
    """A video that shows each photo for 1 / fps seconds."""
    return {"photos": photos, "size": size, "fps": fps}


def corner(name, size):
    return Image.open(PHOTOS / name).convert("RGB").crop((0, 0, *size))


def record(model, processor, name, clips, question, new_tokens, system=None):
    content = [*[{"type": "video"}] * len(clips), {"type": "text", "text": question}]
    turns = [{"role": "system", "content": [{"type": "text", "text": system}]}] if system else []
    prompt = processor.apply_chat_template([*turns, {"role": "user", "content": content}], add_generation_prompt=True)
    videos = [np.stack([corner(photo, item["size"]) for photo in item["photos"]]) for item in clips]
    about = [
        VideoMetadata(len(video), item["fps"], duration=len(video) / item["fps"], frames_indices=range(len(video)))
        for item, video in zip(clips, videos, strict=True)
    ]
    inputs = processor(text=prompt, videos=[videos], video_metadata=about, do_sample_frames=False, return_tensors="pt")
    prompt_ids = inputs["input_ids"][0].tolist()
    ids = model.generate(**inputs, max_new_tokens=new_tokens, do_sample=False)[0, len(prompt_ids) :].tolist()
    case = {"name": name, "clips": clips, "question": question, "system": system, "raw": prompt}
    text = processor.decode(ids, skip_special_tokens=True)
    return {**case, "max_new_tokens": new_tokens, "input_ids": prompt_ids, "greedy_ids": ids, "greedy_text": text}


def tiny():
    folder = HERE / "tiny_smolvlm" / "checkpoint"
    model = tf.SmolVLMForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    sizes = {"size": {"longest_edge": 768}, "max_image_size": {"longest_edge": 384}}
    parts = (
        tf.SmolVLMImageProcessor(**sizes),
        tf.AutoTokenizer.from_pretrained(folder),
        tf.SmolVLMVideoProcessor(**sizes),
    )
    processor = tf.SmolVLMProcessor(*parts, image_seq_len=81)
    wide = clip(["chelsea.png", "coffee.png", "astronaut.png"], (320, 180), 2)
    tall = clip(["astronaut.png", "coffee.png", "chelsea.png"], (120, 200), 2)
    slow = clip(["coffee.png", "chelsea.png", "astronaut.png"], (96, 64), 1 / 2048)
    yield record(model, processor, "wide", [wide], "What happens?", 12)
    yield record(model, processor, "two_clips", [wide, tall], "What differs?", 12)
    yield record(model, processor, "over_an_hour", [slow], "What happens?", 12, "Be brief.")


def real():
    model = tf.SmolVLMForConditionalGeneration.from_pretrained(REAL, dtype=torch.float32)
    shown = clip(["chelsea.png", "coffee.png"], (448, 288), 1)
    yield record(model, tf.AutoProcessor.from_pretrained(REAL), "real", [shown], "Describe this video.", 16)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    counts = {count: num2words(count) for count in (2, 12, 19, 20, 21, 45, 64, 99, 100, 101, 115, 230)}
    data = {"versions": {"transformers": tf.__version__}, "model": REAL, "counts": counts, "cases": [*tiny(), *real()]}
    (HERE / "clips").mkdir(exist_ok=True)
    (HERE / "clips" / "cases.json").write_text(json.dumps(data), encoding="utf-8")
