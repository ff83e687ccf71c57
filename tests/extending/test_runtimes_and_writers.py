"""A new runtime and a new writer each take one file, and one line in their table."""

import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.helpers import encoded, write_files

WRITER = """
from mtsm.outputs.writer import Writer

class Markdown(Writer):
    def add(self, name, result):
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"![{result}]({name})")
"""
PROGRAM = """
from mtsm.settings.seams import RUNTIMES, WRITERS, RuntimeEntry, WriterEntry
RUNTIMES.built_in["counting"] = RuntimeEntry("tests.fake_runtime:Counting", mark="counting.txt")
WRITERS.built_in["markdown"] = WriterEntry("markdown:Markdown", "Also write Markdown.", True)
from mtsm.cli.main import main
main()
"""


def test_the_command_finds_both_and_refuses_what_the_runtime_cannot_do(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    files = {"markdown.py": WRITER, "model/1/counting.txt": ""}
    write_files(tmp_path, files | {"a.png": encoded(Image.new("RGB", (4, 4)))})

    def caption(*options):
        command = [sys.executable, "-c", PROGRAM, "caption", "a.png", "--model", "model", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    assert caption("--markdown", "a.md").stdout == "a.png\tCafé 1\n"
    assert (tmp_path / "a.md").read_text("utf-8") == "![Café 1](a.png)"
    assert "does not take beam_size" in caption("--beam-size", "2").stderr
