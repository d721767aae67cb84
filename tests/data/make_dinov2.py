"""Writes the tiny DINOv2 in reference/, and transformers' vectors for it and for DINOv2 small.

Needs torch and transformers (4.57.6 and Pillow 13.0.0 made the committed files). It imports nothing of sparkvlm.
"""

import json

import numpy as np
import torch
import transformers as tf
from make_tiny import HERE, randomised
from PIL import Image

TINY_IMAGES = [f"../qwen2vl/images/{name}.png" for name in ("landscape_1", "portrait_half_1", "two_images_1")]
PHOTOS = ["chelsea.png", "coffee.png", "rocket.jpg", "../../photos/camera.png"]


def tiny_dinov2(folder):
    """As published, its position embeddings are for a larger image than its crop."""
    config = tf.Dinov2Config(
        hidden_size=32, mlp_ratio=2, num_hidden_layers=2, num_attention_heads=2, image_size=70, patch_size=14
    )
    images = tf.BitImageProcessor(size={"shortest_edge": 48}, crop_size={"height": 42, "width": 42})
    images.save_pretrained(folder / "checkpoint")
    return randomised(tf.Dinov2Model(config), torch.float16, folder), images, TINY_IMAGES


def dinov2(folder):
    name = "facebook/dinov2-small"
    return tf.Dinov2Model.from_pretrained(name), tf.BitImageProcessor.from_pretrained(name), PHOTOS


def record(folder, model, images, paths):
    files = [folder / path if "/" in path else HERE.parents[2] / "examples/images" / path for path in paths]
    found = model(**images([Image.open(file).convert("RGB") for file in files], return_tensors="pt")).pooler_output
    np.savez_compressed(folder / "vectors.npz", images=torch.nn.functional.normalize(found))
    (folder / "cases.json").write_text(json.dumps({"versions": {"transformers": tf.__version__}, "images": paths}))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for make in (tiny_dinov2, dinov2):
        (target := HERE / make.__name__).mkdir(exist_ok=True)
        record(target, *make(target))
