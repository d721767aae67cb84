"""Processor time, which other work on the machine changes far less than it does the clock's."""

import contextlib
import resource
import time


def processor_seconds():
    """Of this process and all that it started, whether they have ended or not."""
    import psutil

    ended, running = resource.getrusage(resource.RUSAGE_CHILDREN), 0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            running += sum(child.cpu_times()[:4])  # its own, and those of its children that have ended
    return time.process_time() + ended.ru_utime + ended.ru_stime + running


def per_core_hour(right, seconds):
    return f"{3600 * right / seconds:,.0f} right a core-hour"


def is_right_page(both, expected, found):
    """From numbers of words. A page is right if its recall and its precision are both 0.98 or more."""
    return both >= 0.98 * max(expected, found)
