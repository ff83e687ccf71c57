"""The one step that takes from a caption what a shop, a chat model or a tutorial put around it."""

import ast
import collections
import contextlib
import html
import itertools
import json
import logging
import re
from collections.abc import Container, Iterable
from typing import Any

from markupsafe import Markup

from mtsm.datasets.tables.table import ANSWER_NAMES, CAPTION_NAMES, best_named

_SUSPECT = re.compile(r"[<&\[{\n`]|(?:start|end)seq")  # Most captions need no further look.
_REASONING = re.compile(
    r"(?is)<(think(?:ing)?|reasoning)>.*?(?:</\1>|\Z)|\A(?:(?!<think).)*?</think>|</?answer>"
)
_START = (
    r"<(?:start|s|sos|bos|image|\|startoftext\||\|im_start\|)>|\[(?:CLS|BOS|START)\]|startseq\b"
)
_END = r"<(?:end|/s|eos|pad|\|endoftext\||\|im_end\||\|eot_id\|)>|\[(?:SEP|EOS|END|PAD)\]|\bendseq"
_MARKERS = re.compile(rf"(?i)\A(?:(?:{_START})\s*+)++|(?:(?:{_END})\s*+){{1,512}}+\Z")
_BLOCKS = "p|div|br|hr|li|ul|ol|h[1-6]|tr|td|th|table|section|blockquote"
_INLINE = "a|b|i|u|em|strong|span|font|small|sub|sup|style|script"
# A lone `<b>` may be a caption's own text.
_HTML = re.compile(rf"(?i)</(?:{_BLOCKS}|{_INLINE})>|<(?:p|br|hr|li|div|img)(?:\s[^<>]*)?/?>")
_BLOCK_TAG = re.compile(rf"(?i)(?=</?(?:{_BLOCKS})\b)")
_HIDDEN = re.compile(r"(?is)<(style|script)\b.*?(?:</\1>|\Z)")
_ENTITY = re.compile(r"&(?:[a-zA-Z]{2,8}\d{0,2}|#\d{1,7}|#x[0-9a-fA-F]{1,6});")
_FENCED = re.compile(r"(?s)```\w*\s(.*)```")
_STOP = re.compile(r"[.!?…][\"'”’)]*$")
_UNFINISHED = re.compile(r"(?:,|\b(?:a|an|the|of|and|or|with|from|to|at|by|for|its|is|are))$")
_MARKDOWN = re.compile(r"[-*•]\s|\d+[.)]\s|#+\s|\*\*|.*:$")
_MIN_WRAP = 30

logger = logging.getLogger(__name__)


class Cleaner:
    """Cleans captions, and counts what it took from them.

    Attributes:
        as_written: The earlier text of each caption that it changed.
    """

    def __init__(self) -> None:
        self.as_written: dict[str, str] = {}
        self._removed: dict[str, list[str]] = collections.defaultdict(list)

    def __call__(self, captions: Iterable[str], verbatim: Container[str] = ()) -> tuple[str, ...]:
        """Clean those that are not in `verbatim`. One caption may become several, or none."""
        cleaned = []
        for caption in captions:
            if caption in verbatim or not _SUSPECT.search(caption):
                cleaned.append(str(caption))
                continue
            text = self._step("reasoning", caption, _REASONING.sub("", caption).strip())
            if parts := _captions_in_json(text):
                self._removed["JSON"].append(caption)
            found = list(filter(None, map(self._clean, parts or [text])))
            self.as_written |= dict.fromkeys(found, caption) if found != [caption] else {}
            cleaned += found
        return tuple(cleaned)

    def report(self, source: object) -> None:
        """Say what has been removed."""
        for kind, captions in self._removed.items():
            logger.warning(
                "Removed %s from captions of %s: %d, such as %.80r.",
                *(kind, source, len(captions), captions[0]),
            )

    def _clean(self, text: str) -> str:
        text = self._step("start and end markers", text, _MARKERS.sub("", text.strip()).strip())
        text = self._step("HTML", text, _without_html(text))
        lines = text.split("\n")
        joined = " ".join(map(str.strip, lines))
        return self._step("line wrapping", text, joined if is_wrapped(lines) else text)

    def _step(self, kind: str, before: str, after: str) -> str:
        if after != before.strip():
            self._removed[kind].append(before)
        return after


def texts_in(value: Any) -> list[str]:
    """Return the captions in a parsed JSON value. An object has them under a caption's name."""
    if isinstance(value, dict):
        filled = [key for key, item in value.items() if item and isinstance(key, str)]
        value = [value[key] for key in best_named(filled, CAPTION_NAMES + ANSWER_NAMES)]
    if isinstance(value, list | tuple):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def split_into_captions(text: str) -> list[str]:
    """Return a text file's lines, or the whole of it if it is one text."""
    text = text.strip()
    if _REASONING.search(text) or _HTML.search(text) or _captions_in_json(text):
        return [text]
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    paragraphs = [part.split("\n") for part in re.split(r"\n\s*\n", text)]
    marked = [bool(_MARKDOWN.match(line)) for line in lines]
    has_sentences = any(re.search(r"[a-z]{3}[.!?] [A-Z]", line) for line in lines)
    is_prose = len(paragraphs) > 1 and has_sentences
    has_heading = any(line.startswith(("# ", "##", "**")) for line in lines)
    if is_prose or has_heading or (any(marked) and not all(marked)):
        return [text]
    return [x for part in paragraphs for x in (["\n".join(part)] if is_wrapped(part) else part)]


def is_wrapped(lines: list[str]) -> bool:
    """Say whether an editor broke one text into these lines, each of them as full as it can be."""
    lines = list(map(str.strip, lines))
    if len(lines) < 2 or not all(lines) or (width := max(map(len, lines))) < _MIN_WRAP:
        return False
    breaks = list(itertools.pairwise(lines))
    if any(len(line) + len(after.split()[0]) < width - 2 for line, after in breaks):
        return False
    in_sentence = [line for line, after in breaks if not _STOP.search(line) and after[0].islower()]
    ends_once = _STOP.search(lines[-1]) and lines[0][0].isupper() and in_sentence
    return bool(ends_once) or any(_UNFINISHED.search(line) for line, _ in breaks)


def _without_html(text: str) -> str:
    if _HTML.search(text):
        return " ".join(Markup(_BLOCK_TAG.sub(" ", _HIDDEN.sub("", text))).striptags().split())
    return _ENTITY.sub(lambda found: html.unescape(found[0]).replace("\xa0", " "), text).strip()


def _captions_in_json(text: str) -> list[str]:
    text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
    for parse in (json.loads, ast.literal_eval) if re.match(r"[\[{]\s*[\[{\"']", text) else ():
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return texts_in(parse(text))
    return []
