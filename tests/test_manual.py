"""The manual's links resolve, and its commands exist with the options and settings that it gives.

Commands are parsed and not run, so this needs no TensorFlow and no data.
"""

import json
import re
import shlex
from pathlib import Path

import click
import pytest

import mtsm
from mtsm.cli import options
from mtsm.cli.main import main
from mtsm.errors import SettingsError
from mtsm.settings.as_text import parse_changes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "docs/notebook.ipynb"]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
CODE_SPAN = re.compile(r"`([^`]+)`")
PLACEHOLDER = re.compile(r"\b[A-Z]{3,}\b|\.\.\.|…")  # As in `mtsm export RUN`.
TAKE_A_TRAINED_MODEL = {"caption", "evaluate", "export"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def markdown(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix != ".ipynb":
        return text
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
    return "\n\n".join("".join(cell["source"]) for cell in cells)


def prose(page):
    return CODE_BLOCK.sub("", markdown(page))


def anchors(page):
    """Return the ids that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    """Yield the file and the anchor of each link that stays in the repository."""
    for link in re.findall(r"\]\(([^)\s]+)\)", CODE_SPAN.sub("", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page.resolve(), anchor


def split_commands(line):
    """Yield the words of each command of a pipeline or list, without variables or redirections."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words, is_redirection = [], False
    for word in [*lexer, ";"]:
        if word in {"|", "||", "&", "&&", ";"}:
            if words:
                yield words
            words, is_redirection = [], False
        elif word in {"<", ">", ">>"}:
            is_redirection = True
        elif not is_redirection and (words or not re.match(r"\w+=", word)):
            words.append(word)


def block_commands(page):
    for language, code in CODE_BLOCK.findall(markdown(page)):
        if language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                yield from split_commands(line)


def inline_commands(page):
    for span in CODE_SPAN.findall(prose(page)):
        if re.match(r"(mtsm|python|make)\s", span) and not PLACEHOLDER.search(span):
            yield from split_commands(span)


def mtsm_arguments(words):
    """Return the arguments of a call of `mtsm`, however it is spelt, or None for other programs."""
    match words:
        case ["mtsm", *arguments] | ["python", "-m", "mtsm", *arguments]:
            return arguments
        case ["python", "scripts/train_mtsm.py", *arguments]:
            return ["train", *arguments]
    return None


def check_call(arguments, *, is_complete=True):
    """Raise unless the command would accept these arguments, supposing that their files exist."""
    name, *rest = arguments
    if name.startswith("-"):
        main.make_parser(click.Context(main, **main.context_settings)).parse_args(arguments)
        return
    if name not in main.commands:
        raise click.UsageError(f"There is no command {name!r}.")
    command = main.commands[name]
    context = click.Context(command, **command.context_settings)
    parsed, extra, _ = command.make_parser(context).parse_args(list(rest))
    if extra:
        raise click.UsageError(f"Unexpected {extra}.")

    given = {key: value for key, value in parsed.items() if isinstance(value, str | list | tuple)}
    for parameter in command.params:
        if not given.get(parameter.name):
            if parameter.required and is_complete:
                raise click.MissingParameter(ctx=context, param=parameter)
        elif not isinstance(parameter.type, click.Path):
            parameter.type_cast_value(context, given[parameter.name])
    if given.get("beam_options") and "runner" not in given:  # Any unknown option lands here.
        raise click.UsageError(f"Unexpected {given['beam_options']}.")
    if name == "presets":
        for preset in rest:
            mtsm.get_preset(preset)

    changes = parse_changes(given.get("changes", ()))
    if name in TAKE_A_TRAINED_MODEL:
        options.decode_changes(changes)
    options.settings_from(given.get("preset"), changes)


@every_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_guide_and_reference_page():
    linked = {target for target, _ in relative_links(ROOT / "README.md")}
    pages = {*ROOT.glob("docs/*.md"), *ROOT.glob("docs/*/*.md")}
    assert not {page.resolve() for page in pages} - linked


@every_page
def test_mtsm_commands_parse_and_their_settings_apply(page):
    wrong = []
    for commands, is_complete in (block_commands(page), True), (inline_commands(page), False):
        for words in commands:
            arguments = mtsm_arguments(words)
            try:
                if arguments:
                    check_call(arguments, is_complete=is_complete)
            except click.UsageError as error:
                # Prose may name an option without its value, as in `mtsm train --from`.
                if is_complete or not isinstance(error, click.BadOptionUsage):
                    wrong.append(f"{shlex.join(words)}: {error.format_message()}")
            except SettingsError as error:
                if not (needs_a_plugin(error) and "MTSM_PLUGINS=" in markdown(page)):
                    wrong.append(f"{shlex.join(words)}: {error}")
    assert not wrong


def needs_a_plugin(error):
    """Say whether a setting names a part that the reader's own module would register."""
    return "regist" in str(error)


@every_page
def test_scripts_and_make_targets_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    missing = []
    for program, *arguments in [*block_commands(page), *inline_commands(page)]:
        if program == "make":
            missing += [word for word in arguments if "=" not in word and word not in targets]
        elif program == "python" and arguments[0].endswith(".py"):
            missing += [script for script in arguments[:1] if not (ROOT / script).is_file()]
    assert not missing


def test_the_settings_page_has_every_key():
    groups = re.split(r"^## ", prose(ROOT / "docs/reference/settings.md"), flags=re.MULTILINE)
    documented = {
        f"{group.split()[0]}.{key}"
        for group in groups[1:]
        for first_cell in re.findall(r"^\|(.*?)\|", group, re.MULTILINE)
        for key in CODE_SPAN.findall(first_cell)
    }
    assert documented == set(mtsm.Settings().flatten())


@pytest.mark.parametrize(
    "line",
    [
        "mtsm tarin data/",
        "mtsm train data/ --epoch 3",
        "mtsm train data/ --epochs three",
        "mtsm train data/ more/",
        "mtsm evaluate runs/first",
        "mtsm extract data/ --out store/ --workers 2",
        "mtsm caption photo.jpg --set model.width=128",
        "mtsm presets fc9",
        "A=1 python scripts/train_mtsm.py data/ --preset fc9 > log",
        "mtsm train data/ --set model.widht=128 | tee log",
    ],
)
def test_a_wrong_command_is_caught(line):
    with pytest.raises((click.UsageError, SettingsError)):
        check_call(mtsm_arguments(next(split_commands(line))))


def test_each_message_on_the_page_of_guesses_is_in_the_source():
    sources = " ".join(path.read_text() for path in ROOT.glob("mtsm/**/*.py"))
    sources = re.sub(r'"\s+f?"', "", sources)  # A long message is written in parts.
    rows = re.findall(r"(?m)^\|.*", markdown(ROOT / "docs/reference/detection.md"))
    messages = [quote for row in rows for quote in re.findall(r'"(.+?)"', row)]
    assert len(messages) > 30
    assert [message for message in messages if message not in sources] == []
