"""Boxes and attention over a picture."""

import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PREVIEW_SIDE = 640

_TEXT_COLOUR, _BACKGROUND, _BOX_COLOUR = "#1c2330", "white", "#ffd23f"
_SIDE, _GAP, _LINE = 400, 8, 24  # In pixels: the photo's longer side, the margins, a line of text.
_TILES_PER_ROW = 5
_MIN_BRIGHTNESS = 0.2  # Of pixels that get no attention.


def preview(pixels: np.ndarray, side: int = PREVIEW_SIDE) -> bytes:
    """Return an image as a JPEG of at most `side` pixels a side."""
    step = max(max(pixels.shape[:2]) // (2 * side), 1)  # Twice the size is enough to antialias.
    image, file = Image.fromarray(pixels[::step, ::step]), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.save(file, "JPEG", quality=80)
    return file.getvalue()


def draw_boxes(image: Image.Image, boxes: np.ndarray, labels: Sequence[str]) -> Image.Image:
    """Return a copy with each `[x0, y0, x1, y1]` box outlined and labelled."""
    image = image.copy()
    scale = max(max(image.size) / _SIDE, 1)  # So that a large photo's labels can be read.
    draw, font = ImageDraw.Draw(image), _font(round(12 * scale))
    corners = _in_pixels(boxes, image)
    for box in corners:
        draw.rectangle(box, outline=_BOX_COLOUR, width=round(2 * scale))
    # In reverse, so that the surest box's label lies on top.
    for (x, y, *_), label in zip(corners[::-1], labels[::-1], strict=True):
        text = f" {label} "
        place = max(min(x, image.width - font.getlength(text)), 0), y
        draw.rectangle(draw.textbbox(place, text, font), fill=_BOX_COLOUR)
        draw.text(place, text, _TEXT_COLOUR, font)
    return image


def draw_attention(image: Image.Image, boxes: np.ndarray, weights: np.ndarray) -> Image.Image:
    """Return a copy in which a pixel's brightness is the total weight of the boxes covering it."""
    heatmap = np.zeros((image.height, image.width, 1))
    for (x0, y0, x1, y1), weight in zip(_in_pixels(boxes, image), weights, strict=True):
        heatmap[y0:y1, x0:x1] += weight
    # Weight that all pixels share, such as the whole-image region's, localises nothing.
    spread = heatmap.max() - heatmap.min()
    heatmap = (heatmap - heatmap.min()) / spread if spread else np.ones_like(heatmap)
    brightness = _MIN_BRIGHTNESS + (1 - _MIN_BRIGHTNESS) * heatmap
    return Image.fromarray((np.asarray(image) * brightness).astype(np.uint8))


def fit(pixels: np.ndarray) -> Image.Image:
    """Return an image at the size that `sheet` is laid out for."""
    image = Image.fromarray(pixels)
    scale = _SIDE / max(image.size)
    return image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))


def sheet(photo: Image.Image, text: str, tiles: Sequence[tuple[str, Image.Image]]) -> Image.Image:
    """Return the photo with a small titled picture for each tile beside it, and the text below."""
    tile_size = max(photo.width // 3, 1), max(photo.height // 3, 1)
    cell_width, cell_height = max(tile_size[0], 80) + _GAP, tile_size[1] + _LINE + _GAP
    left = max(photo.width, 0 if tiles else _SIDE // 2) + 2 * _GAP
    width = left + min(len(tiles), _TILES_PER_ROW) * cell_width
    top = max(photo.height + _GAP, math.ceil(len(tiles) / _TILES_PER_ROW) * cell_height) + _GAP
    lines = _wrap(text, _font(18), width - 2 * _GAP)

    page = Image.new("RGB", (width, top + len(lines) * _LINE + _GAP), _BACKGROUND)
    draw = ImageDraw.Draw(page)
    page.paste(photo, (_GAP, _GAP))
    for index, (title, tile) in enumerate(tiles):
        row, column = divmod(index, _TILES_PER_ROW)
        x, y = left + column * cell_width, _GAP + row * cell_height
        page.paste(tile.resize(tile_size), (x, y))
        draw.text((x, y + tile_size[1] + 2), title, _TEXT_COLOUR, _font(15))
    for index, line in enumerate(lines):
        draw.text((_GAP, top + index * _LINE), line, _TEXT_COLOUR, _font(18))
    return page


def _in_pixels(boxes: np.ndarray, image: Image.Image) -> list[list[int]]:
    return np.round(np.reshape(boxes, (-1, 4)) * (image.size * 2)).astype(int).tolist()


def _wrap(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and font.getlength(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # Pillow's own font has no accents.

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
