"""Runs a command and watches its memory, and measures the machine's arithmetic limit."""

import contextlib
import os
import platform
import re
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
from onnx import helper, numpy_helper

from sparkvlm.runtimes.ov.runtime import ov as openvino
from sparkvlm.runtimes.processor import flags, has_bf16

op = openvino.opset13
CORES, SIZE = len(os.sched_getaffinity(0)), 2048
INSTRUCTIONS = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "asimddp", "sve")


def watched(command, stdin=""):
    """Return the last line printed, and the peak resident bytes of its processes other than the JVM."""
    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as log,
    ):
        print(stdin, file=given, flush=True)
        given.seek(0)
        process, peak = psutil.Popen(command, stdin=given, stdout=out, stderr=log), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(item.memory_info().rss for item in family if item.name() != "java"))
            time.sleep(0.25)
        out.seek(0)
        log.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()[-3000:]}")
        return out.read().strip().rpartition("\n")[2], peak


def processor():
    """Its name, and which of the instruction sets that matter it has."""
    info = dict(re.findall(r"(?m)^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text()))
    name = f"{info.get('model name', platform.machine())}, family {info.get('cpu family')}, model {info.get('model')}"
    return {"name": name, "cores": CORES, "instructions": [flag for flag in INSTRUCTIONS if flag in flags()]}


def rates():
    """Billions of operations a second in large matrix products on all cores, in each type, by the faster runtime."""
    values = np.random.default_rng(0).integers(0, 64, (SIZE, SIZE))
    floats = values.astype(np.float32)
    found = {
        "fp32": max(_rate(_ort("MatMul", floats, floats)), _rate(_ov(floats, floats, "f32"))),
        "int8": max(
            _rate(_ort("MatMulInteger", values.astype(np.uint8), values.astype(np.int8))),
            _rate(_ov(floats, values.astype(np.int8), "f32")),
        ),
    }
    return found | ({"bf16": _rate(_ov(floats, floats, "bf16"))} if has_bf16() else {})


def _ort(kind, x, weight):
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    node, result = helper.make_node(kind, ["x", "w"], ["y"]), helper.make_empty_tensor_value_info("y")
    graph = helper.make_graph([node], "g", [given], [result], [numpy_helper.from_array(weight, "w")])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})


def _ov(x, weight, hint):
    given = op.parameter(x.shape, x.dtype)
    sides = given, op.constant(weight)
    if weight.dtype == np.int8:
        ends = (op.constant(np.float32(end)) for end in (0, 127.5) * 2)
        sides = op.fake_quantize(given, *ends, 256), op.multiply(op.convert(sides[1], np.float32), np.float32(0.5))
    model = openvino.Model([op.result(op.matmul(*sides, False, True))], [given])
    settings = {"INFERENCE_NUM_THREADS": CORES, "INFERENCE_PRECISION_HINT": hint}
    request = openvino.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)


def _rate(multiply, times=5):
    return round(2 * SIZE**3 / min(timeit.repeat(multiply, number=1, repeat=times)) / 1e9)
