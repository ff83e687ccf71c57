import os
import subprocess
import sys

import pytest

from mtsm.errors import MtsmError, SettingsError
from mtsm.utils.cache import claim
from mtsm.utils.processes import in_own_process
from tests.helpers import write_files

HOLDER = """
import pathlib, sys
from mtsm.utils.cache import claim
claim(pathlib.Path(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


def test_the_least_used_entries_go_but_none_in_use_and_nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path))
    held, old, recent, used = (f"features/{digit * 16}" for digit in "0123")
    names = ["features/mine", f"spool/{'a' * 16}", held, old, f"int8/{'b' * 32}", recent, used]
    write_files(tmp_path, {f"{name}/file": "x" * 1000 for name in names})
    command, pipe = [sys.executable, "-c", HOLDER, tmp_path / held], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        for age, name in enumerate(names):
            os.utime(tmp_path / name, (age, age))
        monkeypatch.setenv("MTSM_CACHE_LIMIT", "3kB")
        claim(tmp_path / used)
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")}
    assert left == {*names[:2], held, recent, used}

    monkeypatch.setenv("MTSM_CACHE_LIMIT", "plenty")
    with pytest.raises(SettingsError, match="MTSM_CACHE_LIMIT"):
        claim(tmp_path / used)


def test_a_process_of_its_own_returns_its_result_and_is_missed_when_it_dies():
    assert in_own_process("It", os.getpid) != os.getpid()
    with pytest.raises(MtsmError, match="It was killed"):
        in_own_process("It", os._exit, 9)
