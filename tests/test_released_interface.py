"""A program that was written against a release keeps working.

`stored/interface.json` lists what `0850081` offered. In a list of parameters, `:` marks a
keyword-only one, and `=` one with a default.
"""

import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import mtsm
from mtsm.cli.main import main

RELEASED = json.loads((Path(__file__).with_name("stored") / "interface.json").read_text())


def assert_takes(function, parameters):
    """Both the shortest and the fullest released call must still bind, in the same places."""
    signature = inspect.signature(function)
    today = [name for name in signature.parameters if name not in ("self", "cls")]
    signature = signature.replace(parameters=[signature.parameters[name] for name in today])
    named = [name for name in parameters.split() if not name.startswith("*")]
    positional = [name.rstrip("=") for name in named if not name.startswith(":")]
    assert today[: len(positional)] == positional
    more = {"another_keyword": 0} if "**" in parameters else {}
    signature.bind(**{name.strip(":="): 0 for name in named}, **more)
    signature.bind(**{name.strip(":"): 0 for name in named if not name.endswith("=")})


@pytest.mark.parametrize("name", RELEASED["names"])
def test_each_name_is_where_it_was_with_its_methods_and_arguments(name):
    released, today = RELEASED["names"][name], getattr(mtsm, name)
    assert getattr(importlib.import_module(released["module"]), name) is today
    if "parameters" in released:
        has_init = inspect.isclass(today) and not issubclass(today, tuple)
        assert_takes(today.__init__ if has_init else today, released["parameters"])
    for member, parameters in released.get("members", {}).items():
        assert hasattr(today, member)
        if parameters is not None:
            assert_takes(getattr(today, member), parameters)


def test_each_flag_is_still_there():
    for name, flags in RELEASED["flags"].items():
        options = main.commands[name].params
        today = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert set(flags.split()) <= today, name


@pytest.mark.parametrize("name", RELEASED["presets"])
def test_each_preset_and_default_has_its_released_values(name):
    assert RELEASED["defaults"].items() <= mtsm.Settings().flatten().items()
    released = RELEASED["defaults"] | RELEASED["presets"][name]
    assert released.items() <= mtsm.get_preset(name).flatten().items()


def test_old_import_paths_work_in_every_form_and_need_no_tensorflow():
    program = """
import sys
from mtsm.config import Settings
import mtsm.presets
from mtsm import run_folder
from mtsm.images import load_image
import mtsm
assert Settings is mtsm.Settings is mtsm.config.Settings
assert mtsm.presets.PRESETS is mtsm.PRESETS and run_folder.RunFolder is mtsm.RunFolder
assert mtsm.config.__name__ == mtsm.config.__spec__.name == "mtsm.settings.groups"
assert "tensorflow" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manifest_is_still_read_as_a_dict():
    manifest = mtsm.RunFolder.find("pretrained").read_manifest()
    assert type(manifest) is dict
    assert manifest["settings"]["model"]["width"] == 256
