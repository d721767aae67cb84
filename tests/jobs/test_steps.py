"""The loop's own decisions, on a runner that only keeps count."""

import contextlib
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvlm import TooManyErrors
from sparkvlm.core.errors import WorkerDied
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import pace, steps
from sparkvlm.jobs.claim import Claim, JobError
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.jobs.job import Answers, Audit, Job, Overlap, Step, WorkList
from sparkvlm.jobs.local.sink import LocalScratch
from sparkvlm.jobs.options import JobOptions
from sparkvlm.jobs.stats import Tally


class Counting:
    """Its keys are their own positions. The first step takes `loading` seconds more."""

    workers, overlap = 2, Overlap()

    def __init__(
        self, folder, keys, deadly=(), seconds=0.0, loading=0.0, kind=lambda key: None, fresh=lambda key: True
    ):
        self.name = self.identity = str(folder)
        self.claim = Claim(LocalScratch(folder), self.name)
        self.keys, self.deadly, self.seconds, self.loading = keys, set(deadly), seconds, loading
        self.kind, self.fresh, self.clock, self.rows, self.sizes = kind, fresh, 0.0, [], []

    def check_output(self):
        pass

    def is_interrupted(self):
        return False

    def has_rows(self):
        return bool(self.rows)

    def fingerprints(self):
        return ()

    def stage(self, overwrite):
        self.clock += 7
        return contextlib.nullcontext(WorkList(self.keys, self.keys, 0, self.overlap))

    def start(self, fingerprint, resuming):
        return Usage()

    def prepare(self):
        return 0

    def next_step(self, after, keys):
        return Step(after, after + keys, keys)

    def answer(self, step, fingerprint, micros, error, spent):
        keys = range(step.after + 1, min(step.last + 1, self.keys))
        if not error and self.deadly & set(keys):
            raise WorkerDied
        self.clock += self.seconds * len(keys) + (0 if self.sizes else self.loading)
        self.sizes.append(len(keys))
        rows = [(key, error.kind if error else self.kind(key)) for key in keys]

        def commit(clear):
            self.rows = rows if clear else self.rows + rows
            return 0

        return Answers([Tally(kind, self.fresh(key), 1, example="It broke.") for key, kind in rows], commit)

    def check_workers(self, step):
        pass

    def prune(self):
        pass

    def audit(self, started):
        return Audit(self.keys - len(self.rows), 0, [])


def run(runner, **settings):
    with pytest.MonkeyPatch.context() as patch:
        for module in steps, pace:
            patch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: runner.clock, time_ns=lambda: 0))
        return steps.run(Job(RunFingerprint([], [], []), JobOptions(**settings)), runner)


def test_steps_grow_to_ten_minutes_and_the_start_is_told_apart(tmp_path):
    stats = run(runner := Counting(tmp_path, 30_000, seconds=0.0625, loading=20))
    assert runner.sizes == [200, 2000, 9600, 9600, 8600]
    assert (stats.rows, stats.startup_seconds, stats.steady_rows_per_second, stats.seconds) == (30_000, 27, 16, 1902)


def test_slow_rows_make_short_steps(tmp_path):
    run(runner := Counting(tmp_path, 260, seconds=30))
    assert runner.sizes == [200, 20, 20, 20]


@given(st.integers(1, 500), st.sets(st.integers(0, 499), max_size=4), st.none() | st.integers(1, 50))
def test_only_the_deadly_rows_get_errors(tmp_path, keys, deadly, size):
    stats = run(runner := Counting(tmp_path, keys, deadly), rows_per_step=size)
    assert runner.rows == [(key, "worker_died" if key in deadly else None) for key in range(keys)]
    assert stats.errors == stats.errors_by_kind.get("worker_died", 0) == len(deadly & set(range(keys)))


def test_a_worker_that_dies_once_blames_no_row(tmp_path):
    runner = Counting(tmp_path, 1, [0])
    runner.check_workers = lambda step: runner.deadly.clear()
    assert (run(runner).errors, runner.rows) == (0, [(0, None)])


def test_a_worker_that_dies_on_any_row_fails_the_job(tmp_path):
    def check_workers(step):
        raise MemoryError("The model does not fit.")

    runner = Counting(tmp_path, 50, range(50))
    runner.check_workers = check_workers
    with pytest.raises(MemoryError, match="does not fit"):
        run(runner)
    assert runner.rows == []


def test_a_job_that_goes_bad_halfway_is_stopped(tmp_path):
    runner = Counting(tmp_path, 1000, kind=lambda key: "timeout" if key >= 300 else None)
    with pytest.raises(TooManyErrors, match=r"100 of 100 rows failed.*It broke"):
        run(runner, rows_per_step=100)
    assert len(runner.rows) == 400


def test_rows_that_failed_before_are_no_sample(tmp_path):
    runner = Counting(tmp_path, 200, kind=lambda key: "timeout" if key % 5 < 3 else None, fresh=lambda key: key % 5 > 1)
    assert run(runner).errors_by_kind == {"timeout": 120}


def test_an_output_that_lacks_rows_is_no_success(tmp_path):
    runner = Counting(tmp_path, 40)
    runner.audit = lambda started: Audit(5, 0, [])
    with pytest.raises(JobError, match="40 keys: 5 are missing"):
        run(runner)


def test_a_run_that_answers_none_of_the_rows_that_it_tries_again(tmp_path):
    runner = Counting(tmp_path, 25, kind=lambda key: "timeout", fresh=lambda key: False)
    with pytest.raises(TooManyErrors, match="25 of 25 rows failed"):
        run(runner)


@pytest.mark.parametrize(
    ("keys", "failing", "said"), [(5, 5, "5 of 5"), (19, 18, "18 of 19"), (30, 20, "20 of 30"), (0, 0, "empty")]
)
def test_an_output_is_overwritten_only_by_a_step_that_succeeds(tmp_path, keys, failing, said):
    runner = Counting(tmp_path, keys, kind=lambda key: "timeout" if key < failing else None)
    runner.rows = ["old"]
    with pytest.raises((TooManyErrors, ValueError), match="not overwritten") as raised:
        run(runner, overwrite=True)
    assert (runner.rows, said in str(raised.value)) == (["old"], True)


def test_failed_steps_wait_for_the_one_that_overwrites(tmp_path):
    runner = Counting(tmp_path, 5, kind=lambda key: "not_an_image" if key < 2 else None)
    runner.rows, seen = ["old"], []
    steps.run(
        Job(RunFingerprint([], [], []), JobOptions(overwrite=True, rows_per_step=1)),
        runner,
        lambda _: seen.append(len(runner.rows)),
    )
    assert (seen, sorted(key for key, _ in runner.rows)) == ([1, 1, 3, 4, 5], [0, 1, 2, 3, 4])


@pytest.mark.parametrize(
    ("keys", "gone", "most", "allowed"),
    [(12, 10, 0.2, True), (12, 11, 0.2, False), (55, 11, 0.2, True), (54, 11, 0.2, False), (12, 11, None, True)],
)
def test_the_brake_on_pruning(tmp_path, keys, gone, most, allowed):
    runner = Counting(tmp_path, 1)
    runner.overlap = Overlap(keys, gone, lambda: ["a.jpg", "https://h/b.jpg"])
    refusal = pytest.raises(ValueError, match=rf"remove {gone} of the {keys} keys .* a\.jpg, https://h/b\.jpg\. That")
    with contextlib.nullcontext() if allowed else refusal:
        assert run(runner, prune=True, max_prune=most).pruned == gone
    assert bool(runner.rows) == allowed
