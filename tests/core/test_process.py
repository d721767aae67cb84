import itertools
import os
import subprocess
import sys
import time

import psutil
import pytest

from sparkvlm.core.errors import WorkerDied
from sparkvlm.core.process import ChildProcess


def test_a_child_is_kept_and_replaced_when_it_dies_or_hangs():
    child = ChildProcess()
    first = child.call(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        child.call(int, "x")
    with pytest.raises(RuntimeError, match="Odd: No pickle knows it"):
        child.call(exec, "class Odd(Exception): pass\nraise Odd('No pickle knows it')", {})
    assert (child.call(print, "Not a reply"), child.call(os.getpid)) == (None, first)
    with pytest.raises(WorkerDied, match="status 3"):
        child.call(os._exit, 3)
    second = child.call(os.getpid)
    with pytest.raises(TimeoutError):
        child.call(time.sleep, 600, timeout=0.1)
    assert len({first, second, child.call(os.getpid), os.getpid()}) == 4
    child.close()


def test_an_iterator_crosses_as_it_is_asked_for():
    child, numbers = ChildProcess(), itertools.count()
    assert (child.call(next, numbers), child.call(sum, iter(range(100)), 1), next(numbers)) == (0, 4951, 1)
    child.close()


def test_a_busy_child_ends_with_its_parent():
    code = (
        "import os, time; from sparkvlm.core.process import ChildProcess; child = ChildProcess();"
        "print(child.call(os.getpid), flush=True); child.call(time.sleep, 600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.2)
        parent.kill()
    for _ in range(300):
        if not child.is_running() or child.status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.1)
    child.kill()
    pytest.fail("The child outlived its parent.")
