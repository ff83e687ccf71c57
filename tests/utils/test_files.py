from pathlib import Path

import pytest

from mtsm.utils.files import atomic_path, publish_numbered, write_text


def test_a_failed_write_leaves_the_old_file_and_no_scraps(tmp_path):
    path = tmp_path / "file.txt"
    write_text(path, "old")

    def fail_halfway():
        with atomic_path(path) as scratch:
            scratch.write_text("ne")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        fail_halfway()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_numbered_folder_follows_the_highest_even_one_taken_meanwhile(tmp_path, monkeypatch):
    for name in "2", "10", "notes", "ours":
        write_text(tmp_path / name / "owner", name)
    rename = Path.rename

    def lose_the_race(folder, path):
        monkeypatch.undo()
        write_text(path / "owner", "rival")
        return rename(folder, path)

    monkeypatch.setattr(Path, "rename", lose_the_race)
    assert publish_numbered(tmp_path / "ours", tmp_path) == tmp_path / "12"
    assert [(tmp_path / n / "owner").read_text() for n in ("11", "12")] == ["rival", "ours"]
