"""The loop's own decisions, on a runner that only keeps count."""

import contextlib
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkvlm import TooManyErrors
from sparkvlm.core.errors import WorkerDied
from sparkvlm.jobs import steps
from sparkvlm.jobs.claim import Claim, JobError
from sparkvlm.jobs.local.sink import LocalScratch
from sparkvlm.jobs.stamp import Stamp
from sparkvlm.jobs.stats import Tally


class Counting:
    """Its keys are their own positions. The first step takes `loading` seconds more."""

    workers = 2

    def __init__(
        self, folder, keys, deadly=(), seconds=0.0, loading=0.0, kind=lambda key: None, fresh=lambda key: True
    ):
        self.name = self.identity = str(folder)
        self.claim = Claim(LocalScratch(folder), self.name)
        self.keys, self.deadly, self.seconds, self.loading = keys, set(deadly), seconds, loading
        self.kind, self.fresh, self.clock, self.rows, self.sizes = kind, fresh, 0.0, [], []

    def stamps(self, overwrite):
        return ()

    def stage(self, resume):
        self.clock += 7
        return contextlib.nullcontext(steps.WorkList(self.keys, self.keys, 0))

    def prepare(self, clear):
        pass

    def next_step(self, after, keys):
        return steps.Step(after, after + keys, keys)

    def commit(self, step, stamp, micros, error, spent):
        keys = range(step.after + 1, min(step.last + 1, self.keys))
        if not error and self.deadly & set(keys):
            raise WorkerDied
        self.clock += self.seconds * len(keys) + (0 if self.sizes else self.loading)
        self.sizes.append(len(keys))
        self.rows += (rows := [(key, error.kind if error else self.kind(key)) for key in keys])
        return [Tally(kind, self.fresh(key), 1, example="It broke.") for key, kind in rows]

    def check_workers(self, step):
        pass

    def finish(self, prune, started):
        return steps.Audit(self.keys - len(self.rows), 0, 0, [])


def run(runner, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "time", types.SimpleNamespace(monotonic=lambda: runner.clock, time_ns=lambda: 0))
        return steps.run(steps.Job(Stamp([], [], []), **settings), runner)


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
    runner.finish = lambda prune, started: steps.Audit(5, 0, 0, [])
    with pytest.raises(JobError, match="40 keys: 5 are missing"):
        run(runner)
