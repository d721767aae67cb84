"""Writes the tiny ViT classifiers in reference/, and transformers' logits for them and for ViT base.

Needs torch and transformers (5.27.1 and Pillow 13.0.0 made the committed files). It imports nothing of sparkvlm.
"""

import json

import numpy as np
import torch
import transformers as tf
from make_dinov2 import PHOTOS, TINY_IMAGES
from make_tiny import HERE, randomised
from PIL import Image

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
# Other preprocessor configs for tiny_vit, each a whole file, as old releases and other processors write them.
PREPROCESSORS = {
    "old": {"feature_extractor_type": "ViTFeatureExtractor", "size": 32},
    "nulls": {"size": {"height": 32, "width": 32}, "crop_size": None, "do_center_crop": None, "do_pad": None},
    "one_mean": {"size": [32, 32], "resample": 3, "image_mean": 0.4, "image_std": 0.2},
    "squashed_and_cropped": {"size": 41, "do_center_crop": True, "crop_size": 32},
    "cropped": {"size": {"shortest_edge": 37}, "do_center_crop": True, "crop_size": {"height": 32, "width": 32}},
    "unnormalised": {"size": 32, "do_normalize": False},
}


def tiny_vit(folder):
    """Under the tensor names of transformers 4, which transformers 5 also writes by default."""
    config = tf.ViTConfig(**SHAPE, image_size=32, id2label=dict(enumerate(["cat", "dog", "tabby, tabby cat", "car"])))
    images = tf.ViTImageProcessorPil(size={"height": 32, "width": 32}, image_mean=[0.4, 0.5, 0.6])
    images.save_pretrained(folder / "checkpoint")
    return randomised(tf.ViTForImageClassification(config), torch.float16, folder), images, TINY_IMAGES, PREPROCESSORS


def tiny_vit_filter(folder):
    """One logit, an oblong image, no bias in attention, and the tensor names that transformers 5 has in memory."""
    config = tf.ViTConfig(**SHAPE, image_size=[24, 40], qkv_bias=False, id2label={0: "unsafe"})
    images = tf.ViTImageProcessorPil(size={"height": 24, "width": 40})
    images.save_pretrained(folder / "checkpoint")
    model = randomised(tf.ViTForImageClassification(config), torch.bfloat16, folder, save_original_format=False)
    return model, images, TINY_IMAGES, {}


def vit(folder):
    name = "google/vit-base-patch16-224"
    return tf.ViTForImageClassification.from_pretrained(name), tf.ViTImageProcessorPil.from_pretrained(name), PHOTOS, {}


def record(folder, model, images, paths, others):
    files = [folder / path if "/" in path else HERE.parents[2] / "examples/images" / path for path in paths]
    pictures = [Image.open(file).convert("RGB") for file in files]
    processors = {
        "logits": images,
        **{name: tf.ViTImageProcessorPil.from_dict({**own}) for name, own in others.items()},
    }
    logits = {name: model(**own(pictures, return_tensors="pt")).logits for name, own in processors.items()}
    np.savez_compressed(folder / "logits.npz", **logits)
    labels = [model.config.id2label[at] for at in logits["logits"].argmax(1).tolist()]
    cases = {"versions": {"transformers": tf.__version__}, "images": paths, "labels": labels, "preprocessors": others}
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for make in (tiny_vit, tiny_vit_filter, vit):
        (target := HERE / make.__name__).mkdir(exist_ok=True)
        record(target, *make(target))
