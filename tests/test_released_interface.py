"""A program that was written against a release keeps working.

`stored/interface*.json` list what each release offered. In a list of parameters, `:` marks a
keyword-only one, and `=` one with a default.
"""

import inspect
import json
from pathlib import Path

import pytest

import mtsm
from mtsm.cli.main import main

RELEASES = [json.loads(x.read_text()) for x in Path(__file__).parent.glob("stored/interface*.json")]
CHANGELOG = (Path(__file__).parents[1] / "CHANGELOG.md").read_text()
REMOVED = {"region_shares", "read_manifest", "write_manifest"}  # No manual showed them.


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


@pytest.mark.parametrize(
    ("name", "released"), [pair for release in RELEASES for pair in release["names"].items()]
)
def test_each_name_keeps_its_methods_and_arguments(name, released):
    today = getattr(mtsm, name)
    if "parameters" in released:
        has_init = inspect.isclass(today) and not issubclass(today, tuple)
        assert_takes(today.__init__ if has_init else today, released["parameters"])
    for member, parameters in released.get("members", {}).items():
        if member in REMOVED:
            assert f"`{member}`" in CHANGELOG
            continue
        assert hasattr(today, member)
        if parameters is not None:
            assert_takes(getattr(today, member), parameters)


@pytest.mark.parametrize("release", RELEASES)
def test_each_flag_is_still_there(release):
    for name, flags in release["flags"].items():
        options = main.commands[name].params
        today = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert set(flags.split()) <= today, name


@pytest.mark.parametrize("release", RELEASES)
def test_each_preset_and_default_has_its_released_values(release):
    assert release["defaults"].items() <= mtsm.Settings().flatten().items()
    for name, changes in release["presets"].items():
        assert (release["defaults"] | changes).items() <= mtsm.get_preset(name).flatten().items()
