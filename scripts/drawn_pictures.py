"""Pictures whose point is their words, with model-labelled captions from templates."""

import functools
import random
import string
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib import font_manager, ft2font
from PIL import Image, ImageDraw, ImageFont

import mtsm

DARK = {"black": "#141414", "blue": "#1746a8", "red": "#c41f1f", "green": "#1c7a35"}
DARK |= {"purple": "#62268f", "brown": "#654020", "gray": "#555555"}
LIGHT = {"white": "#fafafa", "yellow": "#ffe040", "pink": "#ffb9d2", "orange": "#ffa030"}
LIGHT |= {"light blue": "#b5ddff", "beige": "#efe2c4"}
COLOURS = DARK | LIGHT
_SYMBOL_FONTS = "cmex", "cmsy", "cmmi", "siz", "nonuni", "display", "symbol", "d050", "emoji"


Scene = tuple[Path, str]  # A photo and its caption.


class Drawn(NamedTuple):
    """A picture, and what may be said of it. The first sentence is its plain caption."""

    image: Image.Image
    sentences: list[str]


def is_held_out(name: str) -> bool:
    """One in five words and font families is kept for measuring."""
    return zlib.crc32(name.lower().encode()) % 5 == 0


@functools.cache
def fonts(held_out: bool) -> list[str]:
    """Return the machine's fonts and matplotlib's, if they have the Latin letters."""
    own = Path(matplotlib.get_data_path(), "fonts", "ttf").glob("*.ttf")
    found = []
    for path in sorted({*font_manager.findSystemFonts(), *map(str, own)}):
        if not any(name in Path(path).name.lower() for name in _SYMBOL_FONTS):
            font = ft2font.FT2Font(path)
            is_latin = set(map(ord, string.ascii_letters)) <= font.get_charmap().keys()
            found += [path] * (is_latin and is_held_out(font.family_name.split()[0]) == held_out)
    return found or [font_manager.findfont("DejaVu Serif" if held_out else "DejaVu Sans")]


@functools.cache
def lexicon(held_out: bool) -> list[str]:
    """Return the language model's commoner words. Some are fragments, which pass for names."""
    words = (token[1:] for token in mtsm.Subwords().tokens[1500:14000] if token[0] == "Ġ")
    plain = (x for x in words if x.isascii() and x.isalpha() and x.islower() and 3 < len(x) < 10)
    return [word for word in plain if is_held_out(word) == held_out]


class Canvas:
    """A picture of a random size, with a random font, and ink that shows on its paper."""

    def __init__(self, chance: random.Random, photos: Sequence[Scene], held_out: bool) -> None:
        self.chance, self._photos, self._words = chance, photos, lexicon(held_out)
        self.font = chance.choice(fonts(held_out))
        pair = [chance.choice([*DARK, "black"]), chance.choice([*LIGHT, *["white"] * 4])]
        self.ink, self.paper = pair if chance.random() < 0.65 else pair[::-1]
        self.begin(chance.choice([(512, 512), (640, 480), (640, 400)]), self.paper)

    def begin(self, size: tuple[int, int], colour: str | None) -> None:
        """Start again on a colour, or else on a photo."""
        self.image = Image.new("RGB", size, COLOURS[colour or "white"])
        if colour is None:
            path, self.scene = self.chance.choice(self._photos)
            self.image.paste(Image.open(path).resize(size))
        self.pen = ImageDraw.Draw(self.image)

    def phrase(self, most: int) -> str:
        """Return up to `most` words, in one of the usual cases."""
        text = " ".join(self.chance.sample(self._words, self.chance.randint(1, most)))
        return self.chance.choice([text.upper(), text.title(), text.title(), text.capitalize()])

    def box(self, *corners: float) -> list[float]:
        """Return pixels for fractions of the picture, each moved a little."""
        sides = self.image.size * 2
        moved = (x + self.chance.uniform(-0.015, 0.015) for x in corners)
        return [x * side for x, side in zip(moved, sides, strict=True)]

    def shape(self, kind: str, colour: str, *corners: float, outline: str | None = None) -> None:
        """Draw a circle, a triangle or a rectangle."""
        left, top, right, bottom = self.box(*corners)
        box, fill = (left, top, max(left, right), max(top, bottom)), COLOURS[colour]
        if kind == "triangle":
            self.pen.polygon([(left, bottom), ((left + right) / 2, top), (right, bottom)], fill)
        elif kind == "circle":
            self.pen.ellipse(box, fill, outline and COLOURS[outline], 5)
        else:
            radius = self.chance.choice([0, 0, 8, 16])
            self.pen.rounded_rectangle(box, radius, fill, outline and COLOURS[outline], 3)

    def write(
        self,
        text: str,
        colour: str,
        *corners: float,
        wraps: bool = False,
        outline: str | None = None,
    ) -> None:
        """Fit text into a box."""
        left, top, right, bottom = self.box(*corners)
        text = text.replace(" ", "\n") if wraps else text
        extent = self.pen.textbbox((0, 0), text, ImageFont.truetype(self.font, 100))
        scale = min((right - left) / extent[2], max(bottom - top, 14) / extent[3])
        font = ImageFont.truetype(self.font, max(100 * scale * self.chance.uniform(0.75, 1), 9))
        centre = (left + right) / 2, (top + bottom) / 2
        width, edge = (self.chance.randint(2, 9), COLOURS[outline]) if outline else (0, None)
        self.pen.text(
            centre,
            text,
            COLOURS[colour],
            font,
            "mm",
            align="center",
            stroke_width=width,
            stroke_fill=edge,
        )

    def drawn(self, sentences: list[str]) -> Drawn:
        """Return the picture, with its colours among what is said."""
        colours = f"The letters are {self.ink}, and they stand out against the {self.paper}."
        return Drawn(self.image, [*sentences, colours])


def a(words: str) -> str:
    """Return the words after their article."""
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"


def logo(c: Canvas) -> Drawn:
    name, kind = c.phrase(2), c.chance.choice(["circle", "triangle", "square"])
    colour, is_above = (
        c.chance.choice([x for x in COLOURS if x != c.paper]),
        c.chance.random() < 0.5,
    )
    c.shape(kind, colour, *((0.37, 0.17, 0.63, 0.48) if is_above else (0.06, 0.37, 0.26, 0.62)))
    c.write(name, c.ink, *((0.1, 0.56, 0.9, 0.76) if is_above else (0.3, 0.38, 0.95, 0.62)))
    sentences = [
        f'A logo that says "{name}", with {a(colour)} {kind}.',
        f"The {kind} is {'above' if is_above else 'to the left of'} the name.",
    ]
    return c.drawn(sentences)


def sign(c: Canvas) -> Drawn:
    text, x, y = c.phrase(3), c.chance.uniform(0.05, 0.4), c.chance.uniform(0.08, 0.45)
    width, height = c.chance.uniform(0.38, 0.55), c.chance.uniform(0.22, 0.4)
    c.begin(c.image.size, None)
    if has_post := c.chance.random() < 0.5:
        c.shape("bar", "gray", x + width / 2 - 0.02, y + 0.1, x + width / 2 + 0.02, 1)
    c.shape("board", c.paper, x, y, x + width, y + height, outline=c.ink)
    c.write(text, c.ink, x + 0.03, y + 0.03, x + width - 0.03, y + height - 0.03, wraps=True)
    sentences = [
        f'{c.scene.rstrip(".")}, with {a(c.paper)} sign that says "{text}".',
        f"The sign is a rectangle with a thin border{', on a gray post' * has_post}.",
    ]
    return c.drawn(sentences)


def headline(c: Canvas) -> Drawn:
    text, top = c.phrase(3), c.chance.uniform(0.03, 0.78)
    c.begin(c.image.size, None)
    left, height = c.chance.uniform(0.04, 0.25), c.chance.uniform(0.13, 0.2)
    c.write(text, c.ink, left, top, left + 0.72, top + height, outline=c.paper)
    where = ["at the top", "across the middle", "at the bottom"][int(3 * (top + height / 2))]
    sentences = [
        f'{c.scene.rstrip(".")}, with the text "{text}".',
        f"The words are written over the photo, {where}.",
    ]
    return c.drawn(sentences)


def dialog(c: Canvas) -> Drawn:
    message, buttons = (
        c.phrase(4),
        c.chance.choice([("OK", "Cancel"), ("Yes", "No"), ("Save", "Close")]),
    )
    c.ink, c.paper, bar = "black", "white", c.chance.choice(list(DARK))
    c.begin((640, 400), c.chance.choice(["gray", "light blue", "white", "blue"]))
    c.shape("window", "white", 0.1, 0.15, 0.9, 0.85, outline="gray")
    c.shape("bar", bar, 0.1, 0.15, 0.9, 0.26)
    c.write(message, "black", 0.16, 0.38, 0.84, 0.5)
    for x, label in zip((0.44, 0.66), buttons, strict=True):
        c.shape("button", "light blue", x, 0.66, x + 0.19, 0.79)
        c.write(label, "black", x + 0.03, 0.68, x + 0.16, 0.76)
    sentences = [
        f'A dialog box that says "{message}".',
        f'It has {a(bar)} title bar, and the buttons "{buttons[0]}" and "{buttons[1]}".',
    ]
    return c.drawn(sentences)


def poster(c: Canvas) -> Drawn:
    title, line = c.phrase(3), c.phrase(3).capitalize()
    c.begin((450, 640), c.paper)
    colour, kind = (
        c.chance.choice([x for x in COLOURS if x != c.paper]),
        c.chance.choice(["circle", "triangle"]),
    )
    top, other = c.chance.choice([(0.06, 0.46), (0.46, 0.08)])
    c.shape(kind, colour, 0.28, other, 0.72, other + 0.32)
    c.write(title, c.ink, 0.08, top, 0.92, top + 0.33, wraps=True)
    c.write(line, c.ink, 0.15, 0.86, 0.85, 0.92)
    sentences = [
        f'A poster that says "{title}".',
        f'It shows {a(colour)} {kind}, and a smaller line at the bottom reads "{line}".',
    ]
    return c.drawn(sentences)


def label(c: Canvas) -> Drawn:
    name, kind = c.phrase(2), c.chance.choice(["bottle", "box"])
    colour = c.chance.choice([x for x in DARK if x != c.paper])
    c.begin((480, 600), c.chance.choice(["white", "beige"]))
    left = 0.27 if kind == "bottle" else 0.13
    if kind == "bottle":
        c.shape("neck", colour, 0.42, 0.06, 0.58, 0.36)
    c.shape("body", colour, left, 0.3, 1 - left, 0.93)
    c.shape("label", c.paper, left + 0.03, 0.46, 0.97 - left, 0.76)
    c.write(name, c.ink, left + 0.06, 0.49, 0.94 - left, 0.73, wraps=True)
    sentences = [
        f'{a(colour).capitalize()} {kind} with a label that says "{name}".',
        f"The {kind} is a simple drawing on a plain background.",
    ]
    return c.drawn(sentences)


def chart(c: Canvas) -> Drawn:
    title, kind, count = c.phrase(3), c.chance.choice(["bar", "line"]), c.chance.randint(4, 7)
    c.ink, c.paper, colour = "black", "white", c.chance.choice(list(DARK))
    c.begin((640, 440), "white")
    points = [(0.16 + 0.72 * i / count, c.chance.uniform(0.25, 0.75)) for i in range(count)]
    c.pen.line([(70, 90), (70, 390), (600, 390)], "black", 2)
    for x, y in points * (kind == "bar"):
        c.shape("bar", colour, x, y, x + 0.45 / count, 0.88)
    if kind == "line":
        c.pen.line([(x * 640, y * 440) for x, y in points], COLOURS[colour], 4)
    c.write(title, "black", 0.15, 0.04, 0.85, 0.14)
    marks = f"{colour} bars of different heights" if kind == "bar" else f"one {colour} line"
    sentences = [f'A {kind} chart titled "{title}".', f"It has {marks}, and two plain axes."]
    return c.drawn(sentences)


def page(c: Canvas) -> Drawn:
    title, height = c.phrase(4).capitalize(), c.chance.uniform(0.03, 0.07)
    c.ink, c.paper = "black", c.chance.choice(["white", "white", "beige"])
    c.begin(c.chance.choice([(480, 640), (512, 512), (640, 400)]), c.paper)
    c.write(title, c.ink, 0.06, 0.04, c.chance.uniform(0.6, 0.94), 0.14)
    font = ImageFont.truetype(c.font, 0.75 * height * c.image.height)
    for number in range(c.chance.randint(6, int(0.78 / height))):
        line = " ".join(c.phrase(3) for _ in range(12)).lower()
        while font.getlength(line) > 0.88 * c.image.width:
            line = line.rpartition(" ")[0]
        place = 0.06 * c.image.width, (0.19 + number * height) * c.image.height
        c.pen.text(place, line, COLOURS[c.ink], font)
    sentences = [
        f'A page of text with the heading "{title}".',
        "Several lines of smaller print follow below the heading.",
    ]
    return c.drawn(sentences)


def lettering(c: Canvas) -> Drawn:
    text = c.phrase(4)
    c.write(text, c.ink, 0.08, 0.2, 0.92, 0.8, wraps=c.chance.random() < 0.6)
    sentences = [
        f'The text "{text}" on {a(c.paper)} background.',
        "There is nothing else in the picture.",
    ]
    return c.drawn(sentences)


def blank(c: Canvas) -> Drawn:
    colour = c.chance.choice([*COLOURS, *["white", "black"] * 4])
    c.begin(c.image.size, colour)
    sentences = [f"A blank {colour} image.", "It has one plain color, and shows nothing at all."]
    return Drawn(c.image, sentences)


KINDS: list[Callable[[Canvas], Drawn]] = [
    *[logo, sign, headline] * 3,
    *[dialog, poster, label] * 2,
    *[page, chart, lettering, page, blank],
]


def draw(number: int, photos: Sequence[Scene]) -> Drawn:
    """Return a training picture. The same number gives the same one, with the same fonts."""
    return KINDS[number % len(KINDS)](Canvas(random.Random(number), photos, held_out=False))


def stamped(number: int, photo: Path) -> Image.Image:
    """Return a photo with a watermark or a date, which its captions should not quote."""
    c = Canvas(random.Random(number), [(photo, "")], held_out=False)
    c.begin(Image.open(photo).size, None)
    date = f"{c.chance.randint(1998, 2024)}/{c.chance.randint(1, 12)}/{c.chance.randint(1, 28)}"
    x, y = c.chance.choice([0.03, 0.62]), c.chance.choice([0.03, 0.9])
    text = c.chance.choice([date, f"© {c.phrase(2)}", f"{c.phrase(1).lower()}.example"])
    c.write(text, c.chance.choice(["white", "yellow", "black"]), x, y, x + 0.35, y + 0.07)
    return c.image
