"""Keeps two jobs from writing one output.

On one machine, a file lock refuses the second job. Across machines, a dead job cannot be told from a slow one,
so the newer job takes the output over, and the older one stops before its next write.
"""

from __future__ import annotations

import contextlib
import getpass
import hashlib
import re
import secrets
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from filelock import FileLock, Timeout

from sparkvlm.bundles.cache import jobs_folder

SCRATCH = "_sparkvlm"  # a folder inside the output, which readers skip for its underscore


class JobError(RuntimeError):
    """A job cannot go on, or its output is not what it should be."""


class Scratch(Protocol):
    """Temporary folders or tables beside an output. Every job that writes the output sees them."""

    def names(self) -> list[str]: ...

    def mark(self, name: str) -> None: ...

    def drop(self, name: str) -> None: ...

    def close(self) -> None:
        """Remove the scratch space itself, which is empty by now."""


class Claim:
    """A numbered marker in the scratch space. The job with the highest number owns the output."""

    def __init__(self, scratch: Scratch, output: str) -> None:
        self._scratch, self._output = scratch, output
        self.id = ""

    def name(self, what: str) -> str:
        """A scratch name that belongs to this job. Whatever has it is removed when the job ends."""
        return f"{self.id}_{what}"

    def check(self) -> None:
        """Raise if a newer job has taken over the output."""
        if not self._is_newest(self._names()):
            raise JobError(
                f"Another job has taken over {self._output}, so this one stops. What it had written is kept. "
                "Run one job at a time on an output."
            )

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        earlier = self._names()
        self.id = f"{1 + max((int(name[:6]) for name in earlier), default=0):06}_{secrets.token_hex(4)}"
        try:
            self._scratch.mark(self.name("claim"))
            for name in earlier:
                self._scratch.drop(name)
            try:
                yield
            except Exception:
                self.check()  # a job that was taken over has lost its scratch files, and may fail on that first
                raise
        finally:
            names = self._names()
            # The owner drops all, since an earlier job's task may have written late, from a host that was cut off.
            ours = names if self._is_newest(names) else [name for name in names if name.startswith(self.id)]
            for name in ours:
                self._scratch.drop(name)
            if ours == names:
                self._scratch.close()

    def _is_newest(self, names: list[str]) -> bool:
        return max((name for name in names if name.endswith("_claim")), default="") == self.name("claim")

    def _names(self) -> list[str]:
        return [name for name in self._scratch.names() if re.match(r"\d{6}_[0-9a-f]{8}_", name)]


@contextlib.contextmanager
def machine_lock(identity: str, output: str) -> Iterator[None]:
    """Refuse a second job on this machine. `identity` must be the same for every way of naming the output.

    Two jobs may have different temporary folders or different caches, so there is a lock in both places.
    """
    temporary = Path(tempfile.gettempdir()) / f"sparkvlm-{digest(f'{_user()} {identity}')}.lock"
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(temporary, timeout=0))
            # A cache may be shared with other machines, or be on a file system that has no locks.
            with contextlib.suppress(PermissionError, NotImplementedError):
                name = digest(f"{socket.gethostname()} {_user()} {identity}")
                stack.enter_context(FileLock(jobs_folder() / f"{name}.lock", timeout=0))
        except Timeout:
            problem = f"Another job on this machine is writing {output}. Wait for it to end, or stop it."
            raise JobError(problem) from None
        yield


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _user() -> str:
    """Lock files are named by user, since one user may not be allowed to open another's."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
