import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtsm
from mtsm.datasets import reading
from mtsm.datasets.formats import json_files
from mtsm.errors import DatasetError


@given(st.integers(95, 105), st.text('[]{}"\\x'), st.sampled_from([7, 2**22]))
def test_the_limit_on_nesting_counts_no_bracket_in_a_string(tmp_path_factory, depth, text, block):
    value = text
    for level in range(depth):
        value = [text, value] if level % 2 else {text: value}
    path = tmp_path_factory.mktemp("deep") / "c.json"
    path.write_text(json.dumps(value))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_BLOCK", block)
        if depth <= 100:
            assert json_files.read_json(path) == value
        else:
            with pytest.raises(DatasetError, match="limit is 100 levels"):
                json_files.read_json(path)


def test_a_file_over_the_limit_is_not_read(tmp_path):
    with (tmp_path / "c.csv").open("wb") as file:
        file.truncate(10**11)  # Sparse, and more than the memory.
    with pytest.raises(DatasetError, match="more than 1 GB"):
        mtsm.load_dataset(tmp_path)


def test_a_workbook_counts_as_it_unpacks(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 10**5)
    with zipfile.ZipFile(tmp_path / "c.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(10**6))
    with pytest.raises(DatasetError, match="the limit for a caption file"):
        mtsm.load_dataset(tmp_path)


def test_a_broken_line_of_json_lines_is_named(tmp_path):
    (tmp_path / "c.jsonl").write_text('{"a": 1}\n\n{"a": \n')
    with pytest.raises(DatasetError, match="line 3"):
        json_files.read_json(tmp_path / "c.jsonl")
