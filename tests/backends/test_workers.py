import pytest

from sparkvlm.backends import workers
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.bundles.bundle import FileEntry, Manifest
from sparkvlm.core import hardware


def model(gigabytes, file):
    return ModelIdentity(Manifest("m", "r", "int8", "", 0, {file: FileEntry(int(gigabytes * 1e9), "")}), "r")


SMALL, LARGE = model(0.3, "vision.onnx"), model(4.3, "decoder.onnx")


@pytest.mark.parametrize(
    ("cores", "most", "threads"),
    [(8, 8, 1), (8, 99, 1), (8, 7, 2), (8, 3, 4), (8, 0, 8), (12, 5, 3), (7, 4, 2), (1, 1, 1)],
)
def test_the_fewest_threads_that_keep_to_the_workers(cores, most, threads):
    assert hardware.threads_per_worker(cores, most) == threads


@pytest.mark.parametrize(
    ("models", "gigabytes", "rows", "threads"),
    [
        ([SMALL], 32, 10_000, 1),
        ([SMALL], 16, 10_000, 2),
        ([LARGE], 32, 10_000, 4),
        ([SMALL, LARGE], 16, 10_000, 16),
        ([LARGE], 1, 10_000, 16),
        ([SMALL], 32, 1, 4),
    ],
)
def test_a_jobs_split_of_sixteen_cores_follows_its_models_memory_and_rows(
    monkeypatch, models, gigabytes, rows, threads
):
    monkeypatch.setattr(hardware, "free_memory", lambda: gigabytes * 1e9)
    assert hardware.threads_per_worker(16, workers.job_workers(models, rows, 16)) == threads


def test_a_machine_with_the_gpu_runtime_gets_one_worker(monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "free_memory", lambda: 32e9)
    assert workers.usual_workers() == 12
    (info := tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert workers.usual_workers() == 1
