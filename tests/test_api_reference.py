"""The API reference is up to date and complete, and its examples run.

The examples run on the tiny networks: the presets `mtsm-small`, `mtsm-siglip` and `mtsm-lm` are
the tiny ones, and every shipped model is the tiny run.
"""

import ast
import contextlib
import io
import re
import shutil
import tokenize
from pathlib import Path

import pytest
from PIL import Image

import mtsm
from mtsm.settings import presets, seams
from mtsm.utils.pretrained import Pretrained
from tests.exporting import double
from tests.helpers import noise_image
from tools import api_reference

NAMES = list(api_reference.public_names())
MEMBERS = [member for name in NAMES for member in api_reference.members_of(name)]
# `load_litert` is `load` under another name.
CALLABLES = [x for x in NAMES if callable(x.value) and x.value.__name__ == x.source.name]

CODE_BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
SERVER = re.compile(r"https?://[\w.:-]+")
TRAINS = re.compile(r"\.(fit|compile)\(")
COSTLY = re.compile(r"\.(fit|train|evaluate|export|write_report|Client)\(|int8|litert")
ASSUMED_NAMES = re.compile(r"(?<![.\w])(dataset|captioner|model|vocabulary|store)\b")


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.path)


def docstring_of(entry):
    return entry.source.docstring.value if entry.source.docstring else ""


def described(entry, kind):
    """Return the names that have a description in the docstring's sections of this kind."""
    sections = entry.source.docstring.parsed if entry.source.docstring else []
    items = (item for section in sections if section.kind.value == kind for item in section.value)
    return {item.name.lstrip("*") for item in items if item.description}


def examples():
    for entry in NAMES + MEMBERS:
        for code in CODE_BLOCK.findall(docstring_of(entry)):
            marks = [pytest.mark.slow] if COSTLY.search(code) else []
            yield pytest.param(code, id=entry.path, marks=marks)


def run_example(code, namespace):
    """Run it, and compare each expression that ends in a comment with the literal in that."""
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {x.start[0]: x.string[1:].strip() for x in tokens if x.type == tokenize.COMMENT}
    for statement in ast.parse(code).body:
        try:
            expected = ast.literal_eval(comments[statement.end_lineno])
            expression = ast.Expression(statement.value)
        except (KeyError, SyntaxError, ValueError):
            expression = None
        if expression is None or not isinstance(statement, ast.Expr):
            exec(compile(ast.Module([statement], []), "<example>", "exec"), namespace)
        else:
            value = eval(compile(expression, "<example>", "eval"), namespace)
            value = value.tolist() if hasattr(value, "tolist") else value
            assert value == expected, ast.unparse(statement)


@pytest.fixture(scope="module")
def files(tmp_path_factory, colours_folder, trained_run):
    """The files that the page's introduction lists."""
    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(colours_folder, folder / "photos")
    shutil.copytree(trained_run, folder / "run")
    Image.fromarray(noise_image(0)).save(folder / "dog.jpg")
    return folder


@pytest.fixture(scope="module")
def shared_names(files):
    """The introduction's names, made once so that their graphs are traced once."""
    with contextlib.chdir(files):
        exec(api_reference.IMPORTS + api_reference.NAMES, names := {})
    return names


@pytest.fixture
def tiny_models(monkeypatch, tiny_settings, siglip_changes, lm_settings, trained_run, matcher):
    tiny = {
        "mtsm-small": tiny_settings.override({"train.min_steps": 0}),
        "mtsm-siglip": mtsm.get_preset("mtsm-siglip").override(siglip_changes),
        "mtsm-lm": lm_settings,
    }
    find, fetch = mtsm.RunFolder.find, Pretrained.fetch

    def find_tiny(run):
        return find(trained_run if find(run).is_packaged else run)

    def fetch_tiny(pretrained, file_name):
        if not Path(pretrained.name).is_dir():
            pytest.fail(f"The example would download {pretrained.name}. Use one of {list(tiny)}.")
        return fetch(pretrained, file_name)

    monkeypatch.setattr(presets, "PRESETS", {**presets.PRESETS, **tiny})
    monkeypatch.setattr(mtsm.RunFolder, "find", staticmethod(find_tiny))
    monkeypatch.setattr(Pretrained, "fetch", fetch_tiny)
    for table in vars(seams).values():
        if isinstance(table, seams.Table):
            monkeypatch.setattr(table, "registered", {})


def test_the_page_is_up_to_date():
    is_current = api_reference.PAGE.read_text("utf-8") == api_reference.render()
    assert is_current, "docs/reference/api.md differs from the docstrings. Run `make api`."


def test_the_page_has_every_name_of_the_stub():
    stub = Path(mtsm.__file__).with_suffix(".pyi").read_text()
    page = api_reference.PAGE.read_text("utf-8")
    names = re.findall(r" as (\w+)", stub)
    assert len(names) > 50
    assert [name for name in names if not re.search(rf"`mtsm\.{name}\b", page)] == []


@each([name for name in NAMES if not callable(name.value)])
def test_each_constant_has_a_docstring(entry):
    assert docstring_of(entry)


@each(CALLABLES + [member for member in MEMBERS if described(member, "parameters")])
def test_each_argument_is_described(entry):
    taken = {parameter.name for parameter in api_reference.parameters_of(entry.value)}
    arguments, attributes = described(entry, "parameters"), described(entry, "attributes")
    undescribed, unknown = taken - arguments - attributes - {"args", "kwargs"}, arguments - taken
    assert not undescribed
    assert not unknown


@each(CALLABLES)
def test_each_function_and_class_has_an_example(entry):
    assert "\nExample:\n\n```python\n" in docstring_of(entry)


@pytest.mark.parametrize("code", list(examples()))
@pytest.mark.usefixtures("tiny_models")
def test_the_example_runs(code, files, shared_names, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "example"))
    namespace = dict(shared_names)
    if TRAINS.search(code) and ASSUMED_NAMES.search(code):  # It must not change the shared model.
        exec(api_reference.NAMES, namespace)
    with contextlib.ExitStack() as stack:
        if SERVER.search(code):
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            server = stack.enter_context(double.serving(request.getfixturevalue("loaded")))
            code = SERVER.sub(server.url, code)
        run_example(code, namespace)


def test_a_wrong_value_in_a_comment_is_caught():
    run_example("x = 1  # 5\nx + 1  # Such as 3\nx + 1  # 2", {})
    with pytest.raises(AssertionError, match=r"x \+ 1"):
        run_example("x = 1\nx + 1  # 3\nx", {})
