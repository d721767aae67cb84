"""A child process for work that may crash, hang or exhaust memory, so that its caller lives on."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

import psutil

from sparkvlm.core.errors import WorkerDied
from sparkvlm.core.logs import LOGGER

T = TypeVar("T")
_log = logging.getLogger(__name__)
_sending = threading.Lock()  # in the child, where any thread may log while another replies
# multiprocessing would either fork a process that has threads, or run the user's main script again.
# The child keeps its standard output for replies, and sends prints to standard error, before it imports anything.
_START = """
import os, sys
replies = os.dup(1)
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
from sparkvlm.core.process import serve
serve(replies)
"""


class _Stream:
    """In a call, the placeholder for an iterator argument. As a reply, the child's request for its next item."""


class ChildProcess:
    """Starts on first use, and again after it has died. It serves one call at a time, and ends with its parent."""

    def __init__(self) -> None:
        self._process: Any = None
        self._owner = 0

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Run a picklable function in the child. Raises what it raises, or WorkerDied, or TimeoutError.

        One argument may be an iterator. Its items are sent one at a time, as the function asks for them.
        """
        process, timed_out = self._started(), threading.Event()
        items = next((item for item in arguments if isinstance(item, Iterator)), iter(()))

        def stop() -> None:
            timed_out.set()
            process.kill()

        deadline = threading.Timer(timeout or 0, stop)
        try:
            if timeout is not None:
                deadline.start()
            _send((function, [_Stream() if item is items else item for item in arguments]), process.stdin)
            while isinstance(reply := _receive(process.stdout), _Stream):
                _send(list(itertools.islice(items, 1)), process.stdin)
            value, error, trace = reply
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.close()
            _log.debug(f"Child process {process.pid} ended with status {status}.")
            raise TimeoutError if timed_out.is_set() else WorkerDied(f"A worker ended with status {status}.") from None
        except BaseException:
            self.close()
            raise
        finally:
            deadline.cancel()
        if timed_out.is_set() or isinstance(error, MemoryError):
            self.close()
        if error is not None:
            raise error from RuntimeError(trace)
        return value

    def close(self) -> int | None:
        process, self._process = self._process, None
        if process is None or self._owner != os.getpid():  # a forked process leaves its parent's child alone
            return None
        process.kill()
        with contextlib.suppress(OSError):
            process.stdin.close()
        process.stdout.close()
        return process.wait()

    def _started(self) -> Any:
        if self._process is None or self._owner != os.getpid() or self._process.poll() is not None:
            self.close()
            command, self._owner = [sys.executable, "-c", _START, *sys.path], os.getpid()
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            if not self._process.stdout.read(1):  # wait until it is ready, so that a timeout excludes its start
                raise RuntimeError(f"{sys.executable} could not start a helper process (status {self.close()}).")
            _log.debug(f"Started child process {self._process.pid}.")
        return self._process


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    with open(descriptor, "wb") as replies, contextlib.suppress(EOFError, BrokenPipeError):
        replies.write(b".")
        replies.flush()
        LOGGER.addHandler(_ToParent(replies))
        LOGGER.setLevel(logging.DEBUG)  # the parent's levels decide what is shown
        LOGGER.propagate = False
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            arguments = [_streamed(replies) if isinstance(item, _Stream) else item for item in arguments]
            try:
                reply: tuple[Any, ...] = function(*arguments), None, ""
            except Exception as error:
                reply = None, _picklable(error), traceback.format_exc()
            _reply(reply, replies)
            del arguments, reply


def _streamed(replies: IO[bytes]) -> Iterator[Any]:
    while True:
        _reply(_Stream(), replies)
        if not (items := pickle.load(sys.stdin.buffer)):
            return
        yield items.pop()


class _ToParent(logging.Handler):
    """Sends the child's log records among its replies."""

    def __init__(self, replies: IO[bytes]) -> None:
        super().__init__()
        self._replies = replies

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # a line that cannot be logged must not fail the call
            # As text, since the record's arguments and exception may not pickle.
            plain = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
            _reply(logging.makeLogRecord(plain), self._replies)


def _receive(replies: IO[bytes]) -> Any:
    """The child's next reply. Log records that come before it go to this process's loggers."""
    while isinstance(message := pickle.load(replies), logging.LogRecord):
        if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
            logger.handle(message)
    return message


def _reply(value: object, replies: IO[bytes]) -> None:
    with _sending:
        _send(value, replies)


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _picklable(error: Exception) -> Exception:
    """Replace an error that cannot be unpickled, which the parent would mistake for the child's death."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent and psutil.pid_exists(parent):  # on Windows, an orphan keeps its parent's id
        time.sleep(0.2)
    os._exit(1)
