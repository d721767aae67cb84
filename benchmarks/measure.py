"""Runs a command and watches its memory, and measures the machine's arithmetic limit."""

import contextlib
import os
import subprocess
import tempfile
import time

import numpy as np
import onnxruntime
import psutil
from onnx import TensorProto, helper, numpy_helper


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


def gigaflops(seconds=1.5):
    """The sustained rate of large float32 matrix products on all cores."""
    size = 2048
    matrix = np.random.default_rng(0).random((size, size), np.float32)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [size, size])] for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ends, [numpy_helper.from_array(matrix, "w")]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    session.run(None, {"x": matrix})
    count, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        session.run(None, {"x": matrix})
        count += 1
    return 2 * size**3 * count / (time.perf_counter() - started) / 1e9
