import os

import pytest

from sparkvlm.core import hardware

V1 = {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "cores"), [(V1, 3), ({**V1, "cpu/cpu.cfs_quota_us": "-1"}, 16), ({"cpu.max": "400000 100000"}, 4)]
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    def redirected(function):
        def call(path, *args, **more):
            return function(str(path).replace("/sys/fs/cgroup", str(tmp_path)), *args, **more)

        return call

    with monkeypatch.context() as patch:
        patch.setattr("builtins.open", redirected(open))
        patch.setattr(os.path, "exists", redirected(os.path.exists))
        patch.setattr(os, "cpu_count", lambda: 16)
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
        assert hardware.cores() == cores
