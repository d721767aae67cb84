"""What the command and the library log, and where it goes."""

import contextlib
import logging
import os
import re
import subprocess
import sys
import threading
from collections import Counter

import psutil
import pytest

import sparkvlm
from sparkvlm.core.errors import RowError
from sparkvlm.core.logs import RetryLog
from sparkvlm.core.process import ChildProcess
from tests.cli.helpers import invoke
from tests.cli.served import FILES, number_of, photos
from tests.mock_server import MODEL, chat_server, error
from tests.support import child_environment, serving

pytestmark = pytest.mark.slow
LINE = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (DEBUG|INFO|WARNING) sparkvlm[\w.]*: .*"
COMMAND = [sys.executable, "-m", "sparkvlm"]


def job(tmp_path, mock, count=4, source=None):
    source = source or photos(tmp_path / "in", range(count))
    flags = ["run", source, "-o", tmp_path / "out", "--no-spark", "--endpoint", mock.url, "-m", MODEL]
    return list(map(str, flags))


def redirected(*args, program=COMMAND, **environment):
    args = [*program, *map(str, args)]
    return subprocess.run(args, capture_output=True, text=True, env=child_environment(**environment), check=False)


def on_a_terminal(*args):
    """All that the command writes to a pseudo-terminal."""
    ours, theirs = pytest.importorskip("pty").openpty()
    environment, written = child_environment(TERM="xterm", COLUMNS=300), b""
    with subprocess.Popen([*COMMAND, *args], stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):  # Linux ends it with EIO
            while chunk := terminal.read(4096):
                written += chunk
    assert process.returncode == 0, written
    return written.decode()


def logged(text, level):
    return [line.partition(": ")[2] for line in text.splitlines() if re.match(LINE, line) and f" {level} " in line]


def test_a_redirected_run_logs_its_work_list_and_each_step(tmp_path):
    with chat_server() as mock:
        flags = job(tmp_path, mock, 3)
        assert "To answer: 1, sampled from 3." in invoke(*flags, "--sample", 1)
        (tmp_path / "in" / "bad.png").write_text("No picture.")
        done = redirected(*flags, "--resume", "--rows-per-step", 2)
    start, first, last = logged(done.stderr, "INFO")
    assert start == "Input rows: 4. Done earlier: 1. To answer: 3."
    assert re.fullmatch(r"Step 1: 2 rows in \d+ s \([\d.]+ rows/s\), .*\. Input rows left: 1, about \d+ s\.", first)
    assert re.fullmatch(r"Step 2: 1 rows in .* Input rows left: 0\.", last)
    assert "1 failed (not_an_image: 1)" in first + last and "none failed" in first + last
    assert "DEBUG" not in done.stderr and "Answering" not in done.stderr
    assert "Wrote 4 row(s)" in done.stdout and "INFO" not in done.stdout


def test_a_long_step_logs_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("sparkvlm.cli.progress.LOG_SECONDS", 0.05)
    with chat_server(seconds=0.2) as mock:
        lines = logged(invoke(*job(tmp_path, mock), "--max-concurrency", 1), "INFO")
    within = lines[: next(at for at, line in enumerate(lines) if line.startswith("Step 1"))]
    assert any(re.fullmatch(r"Running for \d+ s\.", line) for line in within)
    assert any(re.fullmatch(r"Running for \d+ s: [123] rows finished, now at [\d.]+ rows/s\.", line) for line in within)


def test_a_burst_of_retries_in_the_child_is_one_line_without_secrets(tmp_path):
    attempts = Counter()

    def fails_once(seen):
        attempts[number := number_of(seen)] += 1
        return error(503, f"\x1b[2J {seen.text} {seen.headers['authorization']}") if attempts[number] == 1 else "fine"

    with chat_server(fails_once, key="sk-hidden") as mock:
        flags = [*job(tmp_path, mock, 20), "--api-key-env", "MY_KEY", "-p", "A hidden prompt", "--verbose"]
        done = redirected(*flags, MY_KEY="sk-hidden")
    (line,) = logged(done.stderr, "WARNING")
    assert re.match(r"Retrying a request to 127\.0\.0\.1:\d+ in [\d.]+ s \(server_error, HTTP 503\)", line)
    assert len(mock.seen) == 40 and "hidden" not in done.stderr and "\x1b" not in done.stderr


def test_a_retried_fetch_names_only_the_host(tmp_path):
    replies = [(200, {}, FILES[0]), (429, {"Retry-After": 0}, b"")]
    with serving(lambda _: replies.pop()) as (url, _), chat_server() as mock:
        signed = url.replace("//", "//user:hidden@") + "/hidden/a.png?signature=hidden"
        (listing := tmp_path / "list.csv").write_text(f"url\n{signed}\n")
        done = redirected(*job(tmp_path, mock, source=listing), "--allow-host", "127.0.0.1", "--verbose")
    (line,) = logged(done.stderr, "WARNING")
    assert line.startswith(f"Retrying a fetch from {url.removeprefix('http://')} in 0.0 s (server_error, HTTP 429)")
    assert done.returncode == 0 and "hidden" not in done.stderr


def test_later_retries_are_logged_with_their_count(caplog, monkeypatch):
    log, timeout = RetryLog(logging.getLogger("sparkvlm.test"), "a fetch from"), RowError("timeout", "Too slow.")
    for _ in range(5):
        log.retrying("a\nb", timeout, 1)
    monkeypatch.setattr("sparkvlm.core.logs._RETRY_LOG_SECONDS", 0)
    log.retrying("a\nb", timeout, 1)
    assert [re.findall(r"from (\S+) .*so far: (\d+)", line) for line in caplog.messages] == [
        [("a?b", "1")],
        [("a?b", "6")],
    ]


def test_a_worker_death_is_logged(tmp_path):
    before, first = set(psutil.Process().children()), threading.Lock()

    def kills_once(seen):
        if first.acquire(blocking=False):
            (worker,) = set(psutil.Process().children()) - before
            worker.kill()
        return "fine"

    with chat_server(kills_once) as mock:
        said = invoke(*job(tmp_path, mock), "--verbose", child=True)
    assert logged(said, "WARNING") == ["A worker died on 4 input rows. Trying each half, to find the row at fault."]
    assert "ended with status -9" in said and "Step 1: 4 rows" in said


def test_a_terminal_gets_the_bar_and_no_log(tmp_path):
    replies = [error(503, retry_after="0")]
    with chat_server(lambda _: replies.pop() if replies else "fine") as mock:
        said = on_a_terminal(*job(tmp_path, mock, 1))
    assert "Answering" in said and "Wrote 1 row(s)" in said
    assert "Step 1" not in said and "Retrying" not in said and len(mock.seen) == 2


def test_verbose_prints_above_the_bar(tmp_path):
    with chat_server() as mock:
        said = on_a_terminal(*job(tmp_path, mock), "--verbose")
    # The bar's line is erased before each line of the log.
    levels = re.findall(r"\r\x1b\[2K" + LINE.removesuffix(".*"), said)
    assert set(levels) == {"DEBUG", "INFO"} and len(levels) == len(re.findall(LINE, said))
    assert "Answering" in said.rpartition("Step 1:")[2]


def test_quiet_prints_only_errors(tmp_path):
    with chat_server() as mock:
        flags = [*job(tmp_path, mock), "--quiet"]
        (tmp_path / "in" / "notes.txt").write_text("Skipped.")
        assert on_a_terminal(*flags) == "" and len(mock.seen) == 4
        assert invoke(*flags, "--overwrite") == ""
        assert re.fullmatch(r"Error: .* exists already\. .*\n", invoke(*flags, ok=False))


@pytest.mark.parametrize("name", ["run", "embed", "parse"])
def test_both_flags_together_are_refused(name, tmp_path):
    assert "not both" in invoke(name, tmp_path, "-o", tmp_path / "out", "--verbose", "--quiet", ok=False)


def test_the_library_adds_no_handler_and_the_command_leaves_none(tmp_path):
    with chat_server() as mock:
        list(sparkvlm.connect(mock.url, MODEL).generate(["Hi"]))
        invoke(*job(tmp_path, mock, 1))
    logger = logging.getLogger("sparkvlm")
    assert (logger.handlers, logger.level, logger.propagate) == ([], logging.NOTSET, True)


def test_a_childs_threads_log_at_the_parents_level(caplog):
    code = """
import logging, threading
log = logging.getLogger("sparkvlm.test")
def speak():
    for _ in range(50):
        log.info("%s %s", "long" * 5000, threading.Lock())
        log.debug("Hidden.")
threads = [threading.Thread(target=speak) for _ in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
"""
    with contextlib.closing(ChildProcess()) as child, caplog.at_level(logging.INFO, "sparkvlm"):
        caplog.handler.setLevel(logging.NOTSET)
        child.call(exec, code, {})
    assert Counter((record.name, record.levelname) for record in caplog.records) == {("sparkvlm.test", "INFO"): 200}


def test_a_spark_worker_can_log_to_its_stderr():
    code = (
        "import logging; from sparkvlm.core.logs import log_to_stderr; logging.basicConfig();"
        "log_to_stderr(logging.DEBUG); log_to_stderr(logging.INFO);"
        r"log = logging.getLogger('sparkvlm.test'); log.info('Two\nlines\x1b[2J'); log.debug('Hidden.')"
    )
    said = redirected(code, program=[sys.executable, "-c"]).stderr
    assert re.fullmatch(LINE + "\n", said) and logged(said, "INFO") == ["Two?lines?[2J"]
