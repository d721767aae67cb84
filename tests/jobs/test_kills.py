"""Nights of a changing input, killed at any point and by either runner, end with every key once."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import sparkvlm
from sparkvlm.jobs import storage
from sparkvlm.jobs.local.sink import LocalScratch, LocalSink
from sparkvlm.spark.files import HadoopFiles
from sparkvlm.spark.writing.scratch import FolderScratch
from sparkvlm.spark.writing.target import Target
from tests.cli.helpers import MODEL, invoke, written
from tests.support import encoded, one, picture, tiny

# All that changes an output or its scratch space.
CHANGES = [
    *((LocalSink, "add"), (LocalScratch, "mark"), (LocalScratch, "drop"), (LocalScratch, "close")),
    *((storage, "replace_file"), (Target, "write"), (HadoopFiles, "delete"), (FolderScratch, "_save")),
]
# A file is its pages' pictures. With none, it is listed but absent.
PAGES = st.lists(st.integers(0, 3), max_size=3).map(tuple)
FILES = st.dictionaries(st.sampled_from("abcdef"), PAGES, min_size=1)


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(count):
    """From then on every change is refused, so that no cleaning up happens, as after SIGKILL."""
    left = [count]

    def guarded(change):
        def call(*args):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return change(*args)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        for owner, name in CHANGES:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield left


@functools.cache
def logprob(seed):
    return one(tiny("qwen2vl"), sparkvlm.Request(None, [picture(seed, (56, 56))]), max_new_tokens=2).logprob


def lay_out(folder, files):
    (folder / "list.csv").write_text("path\nalways\n" + "".join(f"{name}\n" for name in files))
    for name, pages in {"always": (0,), **files}.items():
        if pages:
            first, *rest = (picture(seed, (56, 56)) for seed in pages)
            (folder / name).write_bytes(encoded(first, "TIFF", save_all=True, append_images=rest))
            os.utime(folder / name, (0, int("".join(map(str, [1, *pages])))))


def found(folder):
    rows, pages = written(folder / "out") if any(folder.glob("out/*=*/*.parquet")) else [], {}
    for row in rows:
        pages.setdefault(os.path.basename(row["path"]), []).append(row["error_kind"] or row["logprob"])
    return pages


def check_nights(nights, last_mode):
    """A night is its files, whether to prune, the step's size, how many changes it lives for, and its mode."""
    with tempfile.TemporaryDirectory() as name:
        folder, on_disk = Path(name), {}
        flags = ["run", folder / "list.csv", *MODEL, "--max-new-tokens", 2, "-o", folder / "out", "--resume"]
        for files, prune, size, life, mode in [*nights, (nights[-1][0], True, 9, 10**6, last_mode)]:
            before = found(folder)
            lay_out(folder, files)
            on_disk.update({name: pages for name, pages in {"always": (0,), **files}.items() if pages})
            with killed_after(life) as left:
                invoke(*flags, *mode, "--rows-per-step", size, *["--prune"] * prune)
            listed, after = {"always", *files}, found(folder)
            assert after.keys() >= (before.keys() & listed if prune else before.keys())
            if left[0] >= 0:
                right = {
                    name: [pytest.approx(logprob(seed), abs=1e-6) for seed in on_disk.get(name, ())]
                    or ["file_not_found"]
                    for name in listed
                }
                assert {name: pages for name, pages in after.items() if prune or name in listed} == right
                assert not (folder / "out" / "_sparkvlm").exists()


def nights(lives, modes, most):
    return st.lists(st.tuples(FILES, st.booleans(), st.integers(1, 4), lives, modes), min_size=2, max_size=most)


@pytest.mark.only_on(3)
@given(nights(st.integers(0, 12), st.just(["--no-spark"]), 5))
def test_in_process(nights):
    check_nights(nights, ["--no-spark"])


FIRST = ({"a": (1, 2, 3), "b": (), "c": (1,), "d": (2,)}, False, 9, 99, ["--no-spark"])


@pytest.mark.only_on(4)
@settings(max_examples=2, phases=[Phase.explicit, Phase.generate])
@given(nights=nights(st.integers(3, 12), st.sampled_from([[], ["--no-spark"]]), 2), last=st.just([]))
# Killed between copying a file's other rows and deleting it, and then between two deletions.
@example(nights=[FIRST, ({"a": (2,), "b": (3,), "c": (1,)}, True, 9, 7, [])], last=[])
@example(nights=[FIRST, ({"a": (2,), "b": (3,), "c": (1,)}, True, 9, 8, [])], last=["--no-spark"])
@pytest.mark.only_on(3)
def test_on_spark_and_by_turns(on_spark, nights, last):
    check_nights(nights, last)
