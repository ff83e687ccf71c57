import builtins
import io
import os
import threading
import time

import pytest

from mtsm.utils import cores


def test_threads_stay_within_a_container_s_quota(monkeypatch):
    quota, real_open, exists = "/sys/fs/cgroup/cpu.max", builtins.open, os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda path, *a, **k: (
            io.StringIO("300000 100000") if path == quota else real_open(path, *a, **k)
        ),
    )
    monkeypatch.setattr(cores, "_usable_cores", cores._usable_cores.__wrapped__)
    assert cores.share_of_cores() == 3


def test_workers_stop_when_their_caller_is_interrupted():
    has_begun, steps = threading.Event(), []

    def work(is_first):
        if is_first:
            has_begun.wait()
            raise KeyboardInterrupt
        has_begun.set()
        for step in range(2000):
            cores.stop_if_abandoned()
            steps.append(step)
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        cores.map_sharing_cores(work, [True, False], 2)
    assert len(steps) < 2000
