"""Nights of a changing input, with outages, budgets and kills, by either runner. A reader looks after every change."""

import contextlib
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.dataset as ds
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from sparkvlm.jobs import storage
from sparkvlm.jobs.local.sink import LocalScratch
from sparkvlm.spark.files import HadoopFiles
from sparkvlm.spark.writing.scratch import FolderScratch
from sparkvlm.spark.writing.target import Target
from tests.cli.helpers import outcome
from tests.mock_server import MODEL, chat_server, completion, error, recognising
from tests.support import encoded, picture

# All that changes an output or its scratch space.
CHANGES = [
    *((LocalScratch, "mark"), (LocalScratch, "drop"), (LocalScratch, "close"), (storage, "replace_file")),
    *((storage.ArrowFolder, name) for name in ("write", "replace", "delete")),
    *((Target, "write"), (Target, "write_files"), (HadoopFiles, "delete"), (FolderScratch, "_save")),
]
SEEDS = st.integers(0, 3)
# A file is its pages' pictures. With none, it is listed but cannot be seen.
FILES = st.dictionaries(st.sampled_from("abcdef"), st.lists(SEEDS, max_size=3).map(tuple), min_size=1)
TRANSIENT = {"server_error", "over_budget", "file_not_found"}
ACTIONS = {
    "resume": ["--append"],
    "prune": ["--append", "--prune", "--max-prune", 0.5],
    "prune all": ["--prune", "--max-prune", 1],
    "redo": ["--append", "--redo", "cut_off"],
    "overwrite": ["--overwrite"],
}
seed_of = recognising([encoded(picture(seed, (56, 56))) for seed in range(4)])


@dataclass
class Night:
    files: dict
    action: str = "resume"
    faults: dict = field(default_factory=dict)  # pictures for which the server is "down", or "refuses"
    budget: int | None = None
    step: int = 9
    life: int = 10**6  # how many changes it makes before it is killed
    in_commit: bool = False  # whether only those count that it makes while a commit is half done
    on_spark: bool = False


class Killed(BaseException):
    pass


@contextlib.contextmanager
def watched(night, out, look):
    """Once it is killed every change is refused, so that no cleaning up happens, as after SIGKILL."""
    left = [night.life]

    def guarded(change):
        def call(*args):
            left[0] -= left[0] < 0 or not night.in_commit or is_committing(out)
            if left[0] < 0:
                raise Killed
            result = change(*args)
            look()
            return result

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr("sparkvlm.jobs.guards._FREE_TO_PRUNE", 1)
        for owner, name in CHANGES:
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        yield


def is_committing(out):
    return (out / "_sparkvlm_commit" / "plan.json").exists()


def lay_out(folder, files):
    (folder / "list.csv").write_text("path\n" + "".join(f"{name}\n" for name in files))
    for name, pages in files.items():
        (folder / name).unlink(missing_ok=True)
        if pages:
            first, *rest = (picture(seed, (56, 56)) for seed in pages)
            (folder / name).write_bytes(encoded(first, "TIFF", save_all=True, append_images=rest))
            os.utime(folder / name, (0, int("".join(map(str, [1, *pages])))))


def read(out):
    """Each file's rows, by page, as any reader of Parquet sees them."""
    if not any(out.glob("*=*/*.parquet")):
        return {}
    names = ["path", "page", "answer", "error_kind", "sparkvlm_version", "sparkvlm_time", "sparkvlm_state"]
    rows, found = ds.dataset(out, partitioning="hive").to_table(names).to_pylist(), {}
    for row in rows:
        found.setdefault(os.path.basename(row["path"]), {})[row["page"]] = row
    assert max(Counter((row["path"], row["page"]) for row in rows).values()) == 1
    for pages in found.values():
        (time, state), *others = {(row["sparkvlm_time"], row["sparkvlm_state"]) for row in pages.values()}
        assert time and not others and (state == "retry") == bool(errors_in(pages) & TRANSIENT)
    return found


def errors_in(pages):
    return {row["error_kind"] for row in pages.values()} - {None}


class Reader:
    """Holds each change to the rules."""

    def __init__(self, out):
        self.out, self.seen = out, {}

    def look(self, night, before, answered):
        now = read(self.out)
        for name, old in list(self.seen.items()):
            new = now.get(name)
            if night.action == "overwrite" and new != old and answered:
                del self.seen[name]
            elif new is None and "prune" in night.action and name not in night.files:
                gone = before.keys() - night.files.keys()
                assert night.action == "prune all" or len(gone) <= max(1, len(before) / 2)
                del self.seen[name]
            elif new is None:  # only on its way out of `retry`, where the next run finds it
                assert is_committing(self.out) and errors_in(old) & TRANSIENT
            elif new != old:
                self.check_replacement(night, old, new)
        self.seen.update(now)

    def check_replacement(self, night, old, new):
        failed = {page for page, row in new.items() if row["error_kind"]}
        if errors_in(new) & TRANSIENT:
            assert errors_in(old) & TRANSIENT
        if any(row["answer"] and failed & {page, None} for page, row in old.items()):
            versions = {row["sparkvlm_version"] for row in (*old.values(), *new.values())}
            assert len(versions) == 2 and errors_in(new) == {"refused"}
            assert night.action != "redo" or self.is_recovering


def check_nights(nights, last_on_spark=False):
    night, answered, asked = nights[0], [], []

    def reply(seen):
        asked.append(seed := seed_of(seen))
        if fault := night.faults.get(seed):
            return error(500) if fault == "down" else completion(None, refusal="No.")
        answered.append(seed)
        return completion(f"picture {seed}", finish="length" if seed % 2 else "stop")

    with tempfile.TemporaryDirectory() as name, chat_server(reply) as mock:
        folder, reader = Path(name), Reader(out := Path(name) / "out")
        flags = ["run", folder / "list.csv", "--endpoint", mock.url, "-m", MODEL, "--request-retries", 0, "-o", out]
        files = {name: pages or (0,) for name, pages in nights[-1].files.items()}
        for night in [*nights, Night(files, "prune all", on_spark=last_on_spark)]:
            lay_out(folder, night.files)
            answered.clear(), asked.clear()
            reader.is_recovering, before, status = is_committing(out), dict(reader.seen), None
            more = [*ACTIONS[night.action], *["--no-spark"] * (not night.on_spark), "--rows-per-step", night.step]
            more += ["--request-budget", night.budget] if night.budget else []
            with watched(night, out, lambda: reader.look(night, before, answered)):  # noqa: B023
                status, said = outcome(*flags, *more)
            if status is not None:
                assert read(out) == reader.seen and not (out / "_sparkvlm").exists() and not is_committing(out)
                assert status == 1 or answered or not asked, said
                assert "does not match" not in said
                assert status == 1 or reader.seen.keys() >= night.files.keys()
        found = {
            name: [row["answer"] or row["error_kind"] for _, row in sorted(pages.items())]
            for name, pages in read(out).items()
        }
        refused = {seed for night in nights for seed, fault in night.faults.items() if fault == "refuses"}
        assert found.keys() == files.keys()
        for name, pages in files.items():
            for seed, text in zip(pages, found[name], strict=True):
                assert text == f"picture {seed}" or (text == "refused" and seed in refused)


def nights(lives, on_spark, most):
    night = st.builds(
        Night,
        FILES,
        st.sampled_from(["resume", "resume", "prune", "redo", "overwrite"]),
        st.dictionaries(SEEDS, st.sampled_from(["down", "down", "refuses"])),
        st.none() | st.integers(1, 6),
        st.integers(1, 4),
        lives | st.just(10**6),
        st.booleans(),
        on_spark,
    )
    return st.lists(night, min_size=2, max_size=most)


def recovering(life, on_spark):
    """A document with a page left to answer, a key that leaves `retry`, one that stays there, and a changed one."""
    first = Night({"a": (1, 2, 3), "b": (), "c": (1,), "d": (0,), "e": (), "f": (0,)}, faults={2: "down"})
    files = {"a": (1, 2, 3), "b": (3,), "c": (2,), "d": (0,), "e": ()}
    return [first, Night(files, "prune", life=life, in_commit=True, on_spark=on_spark)]


def outages(on_spark):
    """A redo in which a page fails, a server is down and a changed file is refused. Then an overwrite that fails."""
    return [
        Night({"a": (1, 2), "b": (3,), "c": (1,), "d": (1,)}),
        Night({"a": (1, 3), "b": (3,), "c": (2,), "d": (1,)}, "redo", {3: "down", 2: "refuses"}, on_spark=on_spark),
        Night({"a": (1, 3), "b": (3,), "c": (2,)}, "overwrite", dict.fromkeys(range(4), "down"), on_spark=on_spark),
    ]


@pytest.mark.only_on(3)
@settings(max_examples=60)
@given(nights(st.integers(0, 12), st.just(False), 5))
@example(recovering(0, False))
@example(recovering(1, False))
@example(recovering(2, False))
@example(outages(False))
def test_in_process(nights):
    check_nights(nights)


@pytest.mark.only_on(3)
@settings(max_examples=2, phases=[Phase.explicit, Phase.generate])
@given(nights=nights(st.integers(3, 12), st.booleans(), 2), last=st.just(True))
# Each runner finishes the other's commit.
@example(nights=recovering(2, True), last=False)
@example(nights=recovering(1, False), last=True)
@example(nights=outages(True), last=True)
def test_on_spark_and_by_turns(on_spark, nights, last):
    check_nights(nights, last)
