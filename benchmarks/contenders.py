"""One timed run of one tool, in that tool's own environment. speed.py starts it, with a spec on stdin.

Each contender is a function from its spec to `answer(rows)`, where a row is (image path or None, prompt).
"""

import atexit
import base64
import json
import multiprocessing
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}


def sparkvlm_options(spec):
    if "labels" in spec:
        return {"choices": spec["labels"]}
    if "new_tokens" not in spec:  # a classifier, which has its own labels
        return {}
    options = {
        "max_new_tokens": spec["new_tokens"],
        "stop_token_ids": spec.get("stop_ids", []),
        **spec.get("options", {}),
    }
    options.update({"min_new_tokens": spec["new_tokens"]} if spec.get("exact_length") else {})
    return {**options, **({"image_detail": "low"} if spec.get("one_tile") else {})}


def sparkvlm_direct(spec):
    import sparkvlm

    started = time.perf_counter()
    model = sparkvlm.load(spec["model"], **spec.get("load", {}))
    spec["load_seconds"] = time.perf_counter() - started

    def answer(rows):
        requests = (sparkvlm.Request(prompt, [path] if path else []) for path, prompt in rows)
        results = list(model.generate(requests, on_error="fail", **sparkvlm_options(spec)))
        spec["prompt_tokens"] = results[-1].prompt_tokens
        spec["mean_new_tokens"] = sum(len(result.token_ids) for result in results) / len(results)
        return [result.text for result in results]

    return answer


def table(spark, rows, partitions):
    data = [(at, Path(path).read_bytes(), prompt) for at, (path, prompt) in enumerate(rows)]
    return spark.createDataFrame(
        spark.sparkContext.parallelize(data, partitions), "id int, content binary, text string"
    )


def session_and_stage(spec):
    import sparkvlm
    from sparkvlm.annotator import CLIPForZeroShotClassification, SmolVLMTransformer, ViTForImageClassification

    spark = sparkvlm.start(params=QUIET, workers=spec.get("workers"))
    kind = SmolVLMTransformer if "new_tokens" in spec else ViTForImageClassification
    kind = CLIPForZeroShotClassification if "labels" in spec else kind
    stage = kind.pretrained(spec["model"]).setParams(inputCols="image", outputCol="answer", onError="fail")
    params = {setting.option: setting.name for setting in stage._settings()}
    stage.setParams(**spec.get("load", {}), **{params[name]: value for name, value in sparkvlm_options(spec).items()})
    return spark, stage


def sparkvlm_write(spec):
    """A whole job on a new session, from a list of paths to a Parquet folder."""
    import pyarrow.parquet as pq
    from pyspark.ml import PipelineModel

    import sparkvlm
    from sparkvlm.base import ImageAssembler

    spark, stage = session_and_stage(spec)

    def answer(rows):
        paths = [path for path, _ in rows]
        assembler = ImageAssembler(inputCol="path", outputCol="image", allowedRoots=os.path.commonpath(paths))
        df = spark.createDataFrame(list(enumerate(paths)), "id int, path string")
        with tempfile.TemporaryDirectory() as folder:
            sparkvlm.write(PipelineModel([assembler, stage]), df, f"{folder}/out", key="id")
            written = pq.read_table(f"{folder}/out", columns=["id", "answer"]).sort_by("id")
        return [found[0]["result"] for found in written["answer"].to_pylist()]

    return answer


def sparkvlm_spark(spec):
    from sparkvlm.base import ImageAssembler

    spark, stage = session_and_stage(spec)
    workers = CORES // int(spark.conf.get("spark.task.cpus"))

    def answer(rows):
        images = ImageAssembler(inputCol="content", outputCol="image").transform(table(spark, rows, workers))
        found = sorted(stage.transform(images).select("id", "answer.result").collect())
        spec["worker_peak_gb"] = worker_peak_bytes() / 1e9
        return [row[1][0] for row in found]

    return answer


def worker_peak_bytes():
    import psutil

    # `as_dict` gives None for a child that has just ended.
    children = (child.as_dict(["pid", "cmdline"]) for child in psutil.Process().children(recursive=True))
    workers = [child["pid"] for child in children if "sparkvlm.spark.daemon" in (child["cmdline"] or ())]
    statuses = (Path(f"/proc/{worker}/status").read_text() for worker in workers)
    return 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)


def generate_with(model, spec):
    """Batched generation through transformers' interface, which optimum-intel shares."""
    import torch
    import transformers
    from PIL import Image

    text_only = spec["model"].endswith("gpt2")
    processor = (transformers.AutoTokenizer if text_only else transformers.AutoProcessor).from_pretrained(spec["model"])
    tokenizer = getattr(processor, "tokenizer", processor)
    tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
    options = {"max_new_tokens": spec["new_tokens"], "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
    options["use_cache"] = True  # granite-docling's config turns it off
    options.update({"min_new_tokens": spec["new_tokens"]} if spec.get("exact_length") else {})
    options.update({"eos_token_id": [tokenizer.eos_token_id, *spec["stop_ids"]]} if "stop_ids" in spec else {})

    if spec.get("one_tile"):
        processor.image_processor.do_image_splitting = False

    def prepare(rows):
        if text_only:
            return tokenizer([prompt for _, prompt in rows], padding=True, return_tensors="pt")
        chats = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for _, text in rows]
        return processor(
            text=processor.apply_chat_template(chats, add_generation_prompt=True),
            images=[[Image.open(source).convert("RGB")] for source, _ in rows],
            padding=True,
            return_tensors="pt",
        )

    def answer(rows):
        texts = []
        for at in range(0, len(rows), spec["batch"]):
            inputs = prepare(rows[at : at + spec["batch"]]).to(spec.get("device", "cpu"))
            spec["prompt_tokens"] = inputs["input_ids"].shape[1]
            with torch.inference_mode():
                ids = model.generate(**inputs, **options)[:, inputs["input_ids"].shape[1] :]
            texts += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return texts

    return answer


def transformers_direct(spec):
    import torch
    import transformers

    torch.set_num_threads(CORES)
    kind = (
        transformers.AutoModelForCausalLM
        if spec["model"].endswith("gpt2")
        else transformers.AutoModelForImageTextToText
    )
    model = kind.from_pretrained(spec["model"], dtype=spec.get("dtype", "float32"))
    return generate_with(model.to(spec.get("device", "cpu")), spec)


def optimum_intel(spec):
    from optimum.intel import OVModelForVisualCausalLM

    return generate_with(OVModelForVisualCausalLM.from_pretrained(spec["export"], ov_config=spec.get("ov")), spec)


def zero_shot(spec):
    """SigLIP in transformers, which encodes the labels once, or with `export` in optimum-intel, which cannot."""
    import torch
    import transformers

    torch.set_num_threads(CORES)
    processor, labels = transformers.AutoProcessor.from_pretrained(spec["model"], use_fast=True), spec["labels"]
    texts = processor(text=[f"This is a photo of {x}." for x in labels], padding="max_length", return_tensors="pt")
    if "export" in spec:
        from optimum.intel import OVModelForZeroShotImageClassification

        model = OVModelForZeroShotImageClassification.from_pretrained(spec["export"], ov_config=spec.get("ov"))

        def logits(pixels):
            return model(pixel_values=pixels, **texts).logits_per_image
    else:
        model = transformers.AutoModel.from_pretrained(spec["model"], dtype=spec.get("dtype", "float32"))
        with torch.inference_mode():
            vectors = torch.cat([model.text_model(ids).pooler_output for ids in texts["input_ids"].split(32)])

        def logits(pixels):
            with torch.inference_mode():
                return model.vision_model(pixels.to(model.dtype)).pooler_output @ (vectors.T / vectors.norm(dim=1))

    return best_labels(spec, processor, logits, labels)


def image_classifier(spec):
    import torch
    import transformers

    torch.set_num_threads(CORES)
    model = transformers.AutoModelForImageClassification.from_pretrained(spec["model"], dtype=spec["dtype"])

    def logits(pixels):
        with torch.inference_mode():
            return model(pixels.to(model.dtype)).logits

    processor = transformers.AutoImageProcessor.from_pretrained(spec["model"], use_fast=True)
    return best_labels(spec, processor, logits, model.config.id2label)


def best_labels(spec, processor, logits, labels):
    from PIL import Image

    def answer(rows):
        best = []
        for at in range(0, len(rows), spec["batch"]):
            images = [Image.open(path).convert("RGB") for path, _ in rows[at : at + spec["batch"]]]
            best += logits(processor(images=images, return_tensors="pt")["pixel_values"]).argmax(1).tolist()
        return [labels[at] for at in best]

    return answer


def predict_batch(spec):
    """What a Spark user would otherwise write: the contender `inside`, in Spark's own UDF for models, on each core."""
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StringType

    os.environ.update(PYSPARK_PYTHON=sys.executable, PYTHONPATH=str(Path(__file__).parent))
    spark = SparkSession.builder.master(f"local[{CORES}]").config(map=QUIET).getOrCreate()

    def load():
        import contenders
        import numpy as np

        contenders.CORES = 1
        inside = getattr(contenders, spec["inside"])(spec)
        return lambda paths, prompts: np.array(inside(list(zip(paths, prompts, strict=True))))

    predict = predict_batch_udf(load, return_type=StringType(), batch_size=spec["batch"])

    def answer(rows):
        df = spark.createDataFrame(spark.sparkContext.parallelize(rows, CORES), "path string, prompt string")
        return [row[0] for row in df.select(predict("path", "prompt")).collect()]

    return answer


def openvino_genai(spec):
    import numpy as np
    import openvino
    import openvino_genai as genai
    from PIL import Image

    pipeline, length = genai.VLMPipeline(spec["export"], "CPU"), spec["new_tokens"]

    def ask(path, prompt):
        image = openvino.Tensor(np.array(Image.open(path).convert("RGB")))
        result = pipeline.generate(prompt, images=[image], max_new_tokens=length, ignore_eos=True)
        spec["prompt_tokens"] = result.perf_metrics.get_num_input_tokens()
        return result.texts[0]

    return lambda rows: [ask(*row) for row in rows]


def llama_cpp(spec):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", port, "-t", CORES, "-np", spec["batch"], "-c", 4096 * spec["batch"]]
    command = [spec["server"], "-m", spec["weights"], "--mmproj", spec["projector"], *spec.get("flags", []), *flags]
    atexit.register(subprocess.Popen(list(map(str, command)), stdout=sys.stderr).terminate)

    def call(path, body=None):
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"})
        return json.load(urllib.request.urlopen(request, timeout=900))

    for _ in range(300):
        try:
            call("/health")
            break
        except OSError:
            time.sleep(0.2)

    def ask(row):
        url = "data:image/jpeg;base64," + base64.b64encode(Path(row[0]).read_bytes()).decode()
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": row[1]}]
        body = {"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": spec["new_tokens"]}
        reply = call("/v1/chat/completions", {**body, "ignore_eos": bool(spec.get("exact_length"))})
        spec["prompt_tokens"] = reply["usage"]["prompt_tokens"]
        return reply["choices"][0]["message"]["content"]

    return lambda rows: list(ThreadPoolExecutor(spec["batch"]).map(ask, rows))


def timed(spec, ready=lambda: None):
    answer = globals()[spec["contender"]](spec)
    if spec["warm_up"]:
        answer(spec["warm_up"])
    warm = time.time()
    ready()
    started = time.perf_counter()
    texts = answer(spec["rows"])
    first_row = warm if spec["warm_up"] else time.time()
    noted = {
        key: spec[key] for key in ("load_seconds", "prompt_tokens", "mean_new_tokens", "worker_peak_gb") if key in spec
    }
    return {"seconds": time.perf_counter() - started, "first_row_at": first_row, "answers": texts, **noted}


def timed_on_each_core(spec):
    """A process for each core, with its share of the rows. They start together."""
    cores, barrier, results = sorted(os.sched_getaffinity(0)), multiprocessing.Barrier(CORES), multiprocessing.Queue()

    def work(at):
        global CORES
        os.sched_setaffinity(0, [cores[at]])
        CORES = 1
        results.put((at, timed({**spec, "rows": spec["rows"][at :: len(cores)]}, lambda: barrier.wait(600))))

    for at in range(CORES):
        multiprocessing.Process(target=work, args=[at]).start()
    parts = dict(results.get(timeout=1800) for _ in cores)
    answers = [parts[at % CORES]["answers"][at // CORES] for at in range(len(spec["rows"]))]
    return {**max(parts.values(), key=lambda part: part["seconds"]), "answers": answers}


def main():
    spec = json.load(sys.stdin)
    print(json.dumps(timed_on_each_core(spec) if spec.get("each_core") else timed(spec)))


if __name__ == "__main__":
    main()
