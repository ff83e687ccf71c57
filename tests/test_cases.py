"""Small inputs beside the sample data, each with its right result in `expected.json`."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from mtsm.cli.main import main
from tests.helpers import call, json_lines


def test_each_case_gives_its_expected_result(sample_data, subtests, monkeypatch):
    cases = sorted((sample_data.parent / "cases").rglob("expected.json"))
    if not (cases and shutil.which("exiftool")):
        pytest.skip("needs cases beside the sample data, and exiftool")
    for path in cases:
        with subtests.test(path.parent.name), monkeypatch.context() as patch:
            expected, data = json.loads(path.read_text()), path.with_name("data")
            if "scores" in expected:
                patch.setenv("PATH", "")  # Java is slow to start.
                files = data / "predictions.json", data / "references.json"
                (scores,) = json_lines(call("score", *files, "--json"))
                scores = {name: scores[name] for name in expected["scores"]}
                assert scores == pytest.approx(expected["scores"], abs=0.05)
                continue
            source, options = data / expected.get("file", ""), expected.get("options", [])
            command = ["inspect", str(source), "--records", *options]
            result = CliRunner().invoke(main, command, catch_exceptions=False)
            if result.exit_code and expected.get("or_a_refusal"):
                error = result.stderr.partition("Error: ")[2]
                assert any(file.name in error for file in data.iterdir())
                continue
            records = {Path(record["image"]).stem: record for record in json_lines(result)}
            assert "does not exist" not in result.stderr
            fields = {"captions": "captions", "splits": "split"}
            found = {
                key: {stem: x[field] for stem, x in records.items()}
                for key, field in fields.items()
            }
            assert (wanted := {key: expected[key] for key in fields if key in expected})
            assert {key: found[key] for key in wanted} == wanted
