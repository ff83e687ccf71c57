"""Captions as lines of text or of JSON."""

import json
from collections.abc import Callable
from typing import Any

from mtsm.errors import ImageError
from mtsm.inference.caption import Caption, Result
from mtsm.outputs.writer import JobOptions, Writer
from mtsm.runtimes.runtime import Word
from mtsm.utils.files import one_line

_DECIMALS = 4  # Of a box's corners: under a pixel in 10,000.


class Lines(Writer):
    """`path<tab>caption`. `echo` is `click.echo`, or like it."""

    def __init__(self, echo: Callable[..., None], options: JobOptions) -> None:
        super().__init__(None, options)
        self.echo = echo

    def add(self, name: str, result: Result) -> None:
        if isinstance(result, ImageError):
            self.echo(f"Error: {one_line(str(result))}", err=True)
            return
        verdict = [] if result.keywords is None else [", ".join(result.keywords)]
        if result.match is not None:
            verdict += [f"{result.match:.3f}", "review" if result.review else "ok"]
        for text, score in result.candidates[: None if self.options.with_candidates else 1]:
            scored = [f"{score:.3f}"] if self.options.with_candidates else []
            self.echo("\t".join(map(one_line, [name, text, *scored, *verdict])))
            verdict = []  # It is the first caption's.
        if result.truncated:  # Not in the line, whose columns a program may count on.
            cut = f"The caption of {one_line(name)} is cut off. Raise decode.max_length."
            self.echo(f"Warning: {cut}", err=True)


class JsonLines(Lines):
    """One object an image, with the caption first and the regions last."""

    def add(self, name: str, result: Result) -> None:
        if isinstance(result, ImageError):
            super().add(name, result)
            self.echo(json.dumps({"image": name, "error": str(result)}))
            return
        line = {"caption": result.text, "image": name, "score": result.score}
        line["truncated"] = result.truncated
        if result.keywords is not None:
            line["keywords"] = result.keywords
        if result.concepts is not None:
            line["concepts"] = [
                x | {"confidence": round(x["confidence"], _DECIMALS)} for x in result.concepts
            ]
        if result.match is not None:
            line |= {"match": result.match, "review": result.review}
        if self.options.with_candidates:
            line["candidates"] = [{"caption": x.text, "score": x.score} for x in result.candidates]
        words = list(map(_word, result.words))
        self.echo(json.dumps(line | {"words": words, "regions": _regions(result)}))


def _word(word: Word) -> dict[str, Any]:
    numbers = {"probability": word.probability, "support": word.support}.items()
    return {"word": word.text} | {key: round(x, _DECIMALS) for key, x in numbers if x is not None}


def _regions(caption: Caption) -> list[dict[str, Any]]:
    found = caption.regions
    boxes, chances = (x.astype(float).round(_DECIMALS) for x in (found.boxes, found.probabilities))
    rows = zip(boxes.tolist(), found.labels, chances.tolist(), strict=True)
    return [dict(zip(("box", "label", "probability"), row, strict=True)) for row in rows]
