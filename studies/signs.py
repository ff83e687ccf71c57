"""Draw signs onto photos, to measure how well a model reads. A file is named for its words.

python studies/signs.py photos/ signs/ [--count 50]
"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from mtsm.images.finding import walk_images

FIRST = "FRESH NORTH QUIET GOLDEN RIVER PRIVATE LITTLE ROYAL WINTER SILVER EAST OLD"
SECOND = "BAKERY MARKET GARDEN STATION HARBOR MUSEUM BRIDGE LIBRARY HOTEL GARAGE FARM"
COLOURS = [("white", "black"), ("navy", "white"), ("gold", "black"), ("darkgreen", "white")]


def draw(photos: list[Path], folder: Path, count: int, seed: int) -> None:
    """The letters are 20 to 56 pixels high, on a photo of 640×480."""
    chance = random.Random(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for number, photo in enumerate(chance.sample(photos, count)):
        image = Image.open(photo).convert("RGB").resize((640, 480))
        words = chance.choice(FIRST.split()), chance.choice(SECOND.split())
        board, ink = chance.choice(COLOURS)
        font, pen = ImageFont.load_default(chance.randint(20, 56)), ImageDraw.Draw(image)
        place, text = (chance.randint(200, 440), chance.randint(120, 360)), "\n".join(words)
        left, top, right, bottom = pen.textbbox(place, text, font, "mm")
        pen.rectangle((left - 16, top - 16, right + 16, bottom + 16), board, ink, 3)
        pen.text(place, text, ink, font, "mm", align="center")
        image.save(folder / f"{number:02d}_{'_'.join(words)}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw(list(walk_images(options.photos)), options.folder, options.count, options.seed)
