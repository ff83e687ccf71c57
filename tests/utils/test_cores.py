import builtins
import io
import os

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
