"""Small inputs beside the sample data, each with its right result in `expected.json`."""

import json
from pathlib import Path

import pytest

from tests.helpers import call, json_lines


def test_each_case_gives_its_expected_result(sample_data, subtests, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cases = sorted((sample_data.parent / "cases").rglob("expected.json"))
    if not cases:
        pytest.skip("there are no cases beside the sample data")
    for path in cases:
        with subtests.test(path.parent.name):
            expected, data = json.loads(path.read_text()), path.with_name("data")
            if "scores" in expected:
                files = data / "predictions.json", data / "references.json"
                (scores,) = json_lines(call("score", *files, "--json"))
                scores = {name: scores[name] for name in expected["scores"]}
                assert scores == pytest.approx(expected["scores"], abs=0.05)
                continue
            source, options = data / expected.get("file", ""), expected.get("options", [])
            result = call("inspect", source, "--records", *options)
            records = {Path(record["image"]).stem: record for record in json_lines(result)}
            assert "does not exist" not in result.stderr
            fields = {"captions": "captions", "splits": "split"}
            found = {
                key: {stem: x[field] for stem, x in records.items()}
                for key, field in fields.items()
            }
            assert (wanted := {key: expected[key] for key in fields if key in expected})
            assert {key: found[key] for key in wanted} == wanted
