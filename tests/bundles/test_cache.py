import os
import shutil

import pytest

import sparkvlm
from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import FileEntry
from sparkvlm.bundles.source import Source
from tests.cli.helpers import invoke
from tests.support import cases, checkpoint, one

GIVEN = cases("tiny_gpt2")[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("sparkvlm.core.hardware.cores", lambda: 2)  # so that packed weights are shared
    return tmp_path / "cache"


def is_right(model=None):
    loaded = sparkvlm.load(model or checkpoint("tiny_gpt2"), threads=1)
    return one(loaded, GIVEN.request, **GIVEN.options).token_ids == GIVEN["greedy_ids"]


def zeroed(path):
    """Of the same size and time."""
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "pattern", ["bundles/*/decoder.bin", "bundles/*/embeddings.bin", "bundles/*/sparkvlm.json", "prepared/*/packed.bin"]
)
def test_a_damaged_file_of_the_right_size_is_made_again(folder, pattern):
    assert is_right()
    (path,) = folder.glob(pattern)
    zeroed(path)
    assert is_right() and any(path.read_bytes())


def test_a_damaged_bundle_elsewhere_is_refused(tmp_path):
    own = shutil.copytree(Source.resolve(checkpoint("tiny_gpt2")).bundle("fp32").folder, tmp_path / "own")
    assert is_right(own)
    zeroed(own / "decoder.bin")
    with pytest.raises(sparkvlm.CheckpointError, match=r"decoder\.bin does not match"):
        is_right(own)


def test_files_are_hashed_again_only_after_a_restart(monkeypatch):
    assert is_right()
    hashed, entry_of = [], FileEntry.of
    monkeypatch.setattr(FileEntry, "of", lambda path: hashed.append(path.name) or entry_of(path))
    assert is_right() and not hashed
    monkeypatch.setattr("psutil.boot_time", lambda: 0)
    assert is_right() and {"decoder.bin", "packed.bin"} <= set(hashed)


def test_a_later_converter_converts_again(monkeypatch):
    first = Source.resolve(checkpoint("tiny_gpt2")).bundle("fp32").folder
    monkeypatch.setattr("sparkvlm.bundles.convert.CONVERTER_REVISION", 2)
    assert Source.resolve(checkpoint("tiny_gpt2")).bundle("fp32").folder != first


def test_list_verify_and_prune(folder):
    assert "0 MB" in invoke("cache", "list")
    exact, small, old = map(Source.resolve(checkpoint("tiny_gpt2")).bundle, ("fp32", "int8", "fp16"))
    assert "checkpoint, int8" in invoke("cache", "list") and "0 of 3 damaged" in invoke("cache", "verify")
    zeroed(small.folder / "decoder.bin")
    assert "damaged: checkpoint, int8" in invoke("cache", "verify", ok=False)
    (folder / "bundles" / "killed.partial").mkdir()
    os.utime(cache.checks().note(old.folder), (0, 0))
    assert "2 of 3 unused" in invoke("cache", "prune")
    assert [path for path in folder.glob("bundles/*") if path.is_dir()] == [exact.folder]
    assert "1 of 1 unused" in invoke("cache", "prune", "--older-than", 0) and is_right()
