"""Gives an optimum-intel export a vision tower with 8-bit activations, by NNCF. Run it in that peer's environment.

python benchmarks/calibrate.py MODEL EXPORT INT8_EXPORT TARGET IMAGE...
"""

import shutil
import sys
from pathlib import Path

import nncf
import openvino
import transformers
from PIL import Image

TOWER = "openvino_vision_embeddings_model.xml"


def main(repo, export, compressed, target, *images):
    processor = transformers.AutoProcessor.from_pretrained(repo)
    pictures = [Image.open(path).convert("RGB") for path in images]
    if (Path(export) / TOWER).exists():
        from optimum.intel import OVModelForVisualCausalLM

        name, model, samples = TOWER, OVModelForVisualCausalLM.from_pretrained(export), []
        tower, processor.image_processor.do_image_splitting = model.vision_embeddings, False
        tower.compile()
        request = tower.request
        tower.request = lambda inputs: samples.append(inputs) or request(inputs)
        for picture in pictures:
            inputs = processor(text="<image>", images=[picture], return_tensors="pt")
            model.generate(**inputs, max_new_tokens=1)
    else:
        name, texts = "openvino_model.xml", ["This is a photo of a cat."]
        samples = [dict(processor(text=texts, images=[p], padding="max_length", return_tensors="np")) for p in pictures]
    graph = openvino.Core().read_model(Path(export) / name)
    quantised = nncf.quantize(graph, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER)
    shutil.copytree(compressed, target)
    openvino.save_model(quantised, Path(target) / name, compress_to_fp16=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
