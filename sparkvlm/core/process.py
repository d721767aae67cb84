"""A child process for work that may crash, hang or exhaust memory, so that its caller lives on."""

from __future__ import annotations

import contextlib
import itertools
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

from sparkvlm.core.errors import WorkerDied

T = TypeVar("T")
# multiprocessing's own ways fork a process that has threads, or run the user's main script again.
# The replies get the real standard output, before any import can print to it.
_START = """
import os, sys
replies = os.dup(1)
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
from sparkvlm.core.process import serve
serve(replies)
"""


class _Stream:
    """Stands for an iterator among a call's arguments, and asks for its next item."""


class ChildProcess:
    """Starts on first use, and again after it has died. It serves one call at a time, and ends with its parent."""

    def __init__(self) -> None:
        self._process: Any = None
        self._owner = 0

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Raises what the function raises, or WorkerDied, or TimeoutError. The function must pickle.

        One argument may be an iterator. Its items then cross one at a time, as the function asks for them.
        """
        process, late = self._started(), threading.Event()
        items = next((item for item in arguments if isinstance(item, Iterator)), iter(()))

        def stop() -> None:
            late.set()
            process.kill()

        deadline = threading.Timer(timeout or 0, stop)
        try:
            if timeout is not None:
                deadline.start()
            _send((function, [_Stream() if item is items else item for item in arguments]), process.stdin)
            while isinstance(reply := pickle.load(process.stdout), _Stream):
                _send(list(itertools.islice(items, 1)), process.stdin)
            value, error, trace = reply
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self.close()
            raise TimeoutError if late.is_set() else WorkerDied(f"A worker ended with status {status}.") from None
        except BaseException:
            self.close()
            raise
        finally:
            deadline.cancel()
        if late.is_set() or isinstance(error, MemoryError):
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
            if not self._process.stdout.read(1):  # so that a deadline does not count the start
                raise RuntimeError(f"{sys.executable} could not start a helper process (status {self.close()}).")
        return self._process


def serve(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    with open(descriptor, "wb") as replies, contextlib.suppress(EOFError, BrokenPipeError):
        replies.write(b".")
        replies.flush()
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            arguments = [_streamed(replies) if isinstance(item, _Stream) else item for item in arguments]
            try:
                reply: tuple[Any, ...] = function(*arguments), None, ""
            except Exception as error:
                reply = None, _portable(error), traceback.format_exc()
            _send(reply, replies)
            del arguments, reply


def _streamed(replies: IO[bytes]) -> Iterator[Any]:
    while True:
        _send(_Stream(), replies)
        if not (items := pickle.load(sys.stdin.buffer)):
            return
        yield items.pop()


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _portable(error: Exception) -> Exception:
    """An error that cannot cross would look like a death."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
