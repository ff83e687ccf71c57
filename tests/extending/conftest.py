import importlib
import re
import sys
from pathlib import Path

import pytest

from mtsm.settings import seams

GUIDE = Path(__file__).parents[2] / "docs" / "guides" / "extending.md"
TABLES = seams.BACKBONES, seams.TOKENIZERS, seams.DECODERS, seams.METRICS, seams.REWARDS


@pytest.fixture(scope="module")
def plugin_folder(tmp_path_factory):
    """A folder with the guide's Python blocks as one file."""
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "my_parts.py").write_text("\n\n".join(blocks), "utf-8")
    return folder


@pytest.fixture(scope="module")
def my_parts(plugin_folder):
    """That file, imported. What it registers is gone after the module's tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(plugin_folder)
        for table in TABLES:
            patch.setattr(table, "registered", {})
        yield importlib.import_module("my_parts")
        del sys.modules["my_parts"]
