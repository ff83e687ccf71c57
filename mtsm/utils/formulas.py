"""The apostrophe that keeps a spreadsheet from evaluating a cell of a CSV file."""

import re

# It evaluates these even in quotes. The review page's script has the same pattern.
_FORMULA = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r\n]")


def guarded(text: str) -> str:
    """Return the text, after an apostrophe if it starts like a formula, guarded or not."""
    return f"'{text}" if is_formula(text.lstrip("'")) else text


def is_formula(text: str) -> bool:
    """Say whether a spreadsheet would evaluate the text."""
    return bool(_FORMULA.match(text))


def unguarded(text: str) -> str:
    """Drop one apostrophe from before a formula, so `''=1` is how to write `'=1`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text.lstrip("'")) else text
