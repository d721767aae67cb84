"""Exports the tiny checkpoints in reference/, and packs the folders as exports.tar.xz. It imports nothing of sparkvlm.

Usage: make_exports.py FOLDER OPTIMUM_CLI ONNX_OPTIMUM_CLI. The two need environments of their own, each with
transformers 4.57.6: optimum-intel 2.4 and optimum-onnx 0.1 made the committed file. Run this in the first.
"""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import nncf
import onnx
import openvino as ov
import torch
import transformers as tf
from onnxruntime.quantization import matmul_nbits_quantizer, quantize_dynamic
from safetensors.torch import load_file

HERE = Path(__file__).parent
WORK, INTEL, ONNX = Path(sys.argv[1]), *sys.argv[2:4]
VISION = ["--task", "image-text-to-text"]
INT4 = ["--weight-format", "int4", "--group-size", "16", "--ratio", "1"]
OPTIMUM = {
    "smolvlm": ("tiny_idefics3", *VISION, "--weight-format", "fp32"),
    "smolvlm_int8": ("tiny_idefics3", *VISION, "--weight-format", "int8"),
    "smolvlm_int4": ("tiny_idefics3", *VISION, *INT4),
    "qwen2vl_int4": ("qwen2vl", *VISION, *INT4, "--sym"),
    "qwen25vl": ("tiny_qwen25vl", *VISION, "--weight-format", "fp32"),
    "qwen3vl": ("tiny_qwen3vl", *VISION, "--weight-format", "fp32"),
    "gpt2": ("tiny_gpt2", "--task", "text-generation-with-past", "--weight-format", "fp32"),
    "gpt2_int4": ("tiny_gpt2", "--task", "text-generation-with-past", *INT4),
    "clip": ("tiny_clip", "--task", "zero-shot-image-classification", "--weight-format", "fp32"),
    "siglip": ("tiny_siglip", "--task", "zero-shot-image-classification", "--weight-format", "fp32"),
    "gpt2_onnx": ("tiny_gpt2", "--task", "text-generation-with-past"),
    "clip_onnx": ("tiny_clip", "--task", "zero-shot-image-classification"),
    "siglip_onnx": ("tiny_siglip", "--task", "zero-shot-image-classification"),
}


def for_transformers_4(name):
    """A copy of the checkpoint, with its configs as release 4 writes them."""
    folder = shutil.copytree(HERE / "reference" / name / "checkpoint", WORK / "sources" / name, dirs_exist_ok=True)

    def edit(file, change):
        if (folder / file).exists():
            change(content := json.loads((folder / file).read_text()))
            (folder / file).write_text(json.dumps(content))

    def rope(config):
        config.get("vision_config", {}).pop("rope_parameters", None)
        if config.get("vision_config", {}).get("model_type", "").startswith("qwen"):
            del config["vision_config"]["model_type"]
        if scaling := config.get("text_config", {}).pop("rope_parameters", None):
            config["text_config"].update(rope_theta=scaling.pop("rope_theta"), rope_scaling=scaling)
            config["text_config"]["tie_word_embeddings"] = config.get("tie_word_embeddings", False)

    def tokenizer(config):
        config.pop("extra_special_tokens", None)
        if config.get("tokenizer_class") == "TokenizersBackend":
            config["tokenizer_class"] = "PreTrainedTokenizerFast"

    def processor(config):
        config.pop("video_processor", None)
        if nested := config.pop("image_processor", None):
            (folder / "preprocessor_config.json").write_text(json.dumps(nested))

    edit("config.json", rope), edit("tokenizer_config.json", tokenizer), edit("processor_config.json", processor)
    return folder


def by_optimum(target, name, *flags):
    command = [ONNX, "export", "onnx"] if target.name.endswith("onnx") else [INTEL, "export", "openvino"]
    source = for_transformers_4(name)
    subprocess.run([*command, "-m", source, *flags, target], check=True)
    for path in (*target.glob("openvino_*tokenizer.*"), *target.glob("openvino_config.json")):  # it has this path
        path.unlink()


def traced(target, name, module, *inputs, bits=None):
    """As Spark NLP's notebooks do it: one part of the model at a time."""
    model = ov.convert_model(module.eval(), example_input=inputs)
    if bits:
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=16)
    ov.save_model(model, target / f"{name}.xml", compress_to_fp16=False)


class Calling(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x):
        return self.call(self.model, x)


def decoding(model):
    model.config.use_cache, model.config._attn_implementation = False, "eager"

    def call(model, x):
        return model(inputs_embeds=x, attention_mask=torch.zeros(1, 1, 3, 3))[0]

    return Calling(model, call), torch.randn(1, 3, model.config.hidden_size)


def with_assets(target, source):
    shutil.copytree(source, target / "assets", ignore=shutil.ignore_patterns("model*", "*.xml", "*.bin", "*.onnx"))


def spark_nlp_smolvlm(target):
    source = for_transformers_4("tiny_idefics3")
    whole = tf.Idefics3ForConditionalGeneration.from_pretrained(source, dtype=torch.float32)
    tower, text, x = whole.model.vision_model, whole.model.text_model, torch.randn(1, 64, 32)
    with_assets(target, source)
    traced(target, "image_embed", tower.embeddings, torch.randn(1, 3, 64, 64), torch.ones(1, 8, 8, dtype=torch.bool))
    traced(target, "image_encoder", Calling(tower, lambda m, x: m.post_layernorm(m.encoder(x)[0])), x)
    traced(target, "image_connector", whole.model.connector, x)
    traced(target, "text_embeddings", text.embed_tokens, torch.ones(1, 3, dtype=torch.long))
    traced(target, "language_model", *decoding(text))
    traced(target, "lm_head", whole.lm_head, x)


class Phi3Images(torch.nn.Module):
    """The publisher's modules under the publisher's names. Only the weights' uses matter here, and not the layout."""

    def __init__(self, config):
        super().__init__()
        self.img_processor = tf.CLIPVisionModel(tf.CLIPVisionConfig(**config["vision_config_override"]))
        wide, width = 4 * config["img_processor"]["image_dim_out"], config["hidden_size"]
        linear = torch.nn.Linear
        self.img_projection = torch.nn.Sequential(linear(wide, width), torch.nn.GELU(), linear(width, width))
        self.glb_GN, self.sub_GN = (torch.nn.Parameter(torch.zeros(*[1] * n, wide)) for n in (2, 3))

    def forward(self, pixels):
        x = self.img_processor(pixels, output_hidden_states=True).hidden_states[-2][:, 1:]
        x = x.reshape(1, 12, 12, -1)
        x = torch.cat([x, self.sub_GN.repeat(1, x.shape[1], 1, 1)], 2).flatten(1, 2)
        return self.img_projection(torch.cat([x, self.glb_GN], 1))


def spark_nlp_phi3v(target):
    source = HERE / "reference/phi3v/checkpoint"
    config = json.loads((source / "config.json").read_text())
    tensors = {name: value.float() for path in source.glob("*.safetensors") for name, value in load_file(path).items()}
    sizes = {key: value for key, value in config.items() if key.endswith(("_size", "_heads", "_layers", "_id"))}
    text, images, top = tf.Phi3ForCausalLM(tf.Phi3Config(**sizes)), Phi3Images(config), "model.vision_embed_tokens."
    text.load_state_dict({name: tensors.get(name, tensors.get(f"{top}wte.weight")) for name in text.state_dict()})
    images.load_state_dict({name: tensors[top + name] for name in images.state_dict()})
    with_assets(target, source)
    traced(target, "reshape_model", images, torch.randn(1, 3, 336, 336))
    traced(target, "wte_model", text.model.embed_tokens, torch.ones(1, 3, dtype=torch.long))
    traced(target, "language_model", *decoding(text))


def gpt2_onnx_int8(target):
    shutil.copytree(WORK / "gpt2_onnx", target, ignore=shutil.ignore_patterns("*.onnx"))
    quantize_dynamic(WORK / "gpt2_onnx/model.onnx", target / "model_quantized.onnx", per_channel=True)


def clip_onnx_int4(target):
    shutil.copytree(WORK / "clip_onnx", target, ignore=shutil.ignore_patterns("*.onnx"))
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(onnx.load(WORK / "clip_onnx/model.onnx"), block_size=16)
    quantiser.process()
    (target / "onnx").mkdir()
    quantiser.model.save_model_to_file(str(target / "onnx/model_q4.onnx"), use_external_data_format=True)


if __name__ == "__main__":
    makers = {name: lambda target, job=job: by_optimum(target, *job) for name, job in OPTIMUM.items()}
    makers |= {make.__name__: make for make in (spark_nlp_smolvlm, spark_nlp_phi3v, gpt2_onnx_int8, clip_onnx_int4)}
    for name, make in makers.items():
        if not (WORK / name).exists():
            make(WORK / name)
    with tarfile.open(HERE / "exports.tar.xz", "w:xz", preset=9) as archive:
        for name in makers:
            archive.add(WORK / name, name)
