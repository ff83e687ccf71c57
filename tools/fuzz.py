"""Feed one of mtsm's parsers coverage-guided input. Needs the `fuzz` extra.

python tools/fuzz.py table [--minutes 10] [--out runs/fuzz]

Anything but an MtsmError, or an input that takes over ten seconds, ends the run, and that input is
written under --out. The minutes are processor time, so a busy machine does the same work.
"""

import argparse
import base64
import contextlib
import io
import json
import logging
import os
import random
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mtsm

SHEET = "xl/worksheets/sheet1.xml"


class Target(NamedTuple):
    """A parser, and valid inputs to start from."""

    parse: Callable[[bytes], object]
    seeds: list[bytes]
    has_coverage: bool = True


def table(folder: Path) -> Target:
    """CSV, TSV and Flickr8k's token file, with their encodings and the search for images."""
    text = 'Photos\n\nimage,caption 1,caption 2,split,sku\na.jpg,"A dog, ""wet""",é,train,1\n'
    seeds = [
        text.encode(),
        text.replace(",", ";").encode("utf-16"),
        b"sep=|\nimage_name| comment_number| comment\nC:\\in\\a.jpg| 0| A caf\xe9\n",
        b"0\thttps://host/b.png?x\t['A dog', 'A pup']\n1\t/in/A.JPG\tA cat, wet\n",
        b"a.jpg#0\tA dog .\na.jpg#1\tA pup\n",
        b"```\na.jpg A dog\n../b.png: A cat\n```",
    ]
    return Target(lambda data: mtsm.load_dataset(write(folder / "c.txt", data)), seeds)


def documents(folder: Path) -> Target:
    """COCO, Karpathy, JSON Lines and results files."""
    from mtsm.datasets.formats.results import read_reference_records, read_results

    def parse(data: bytes) -> None:
        path = write(folder / "c.json", data)
        for reader in mtsm.load_dataset, read_reference_records, read_results:
            with contextlib.suppress(mtsm.MtsmError):
                reader(path)

    annotations = [{"image_id": 1, "caption": "A dog"}]
    sentences = [{"raw": "A dog"}, {"tokens": ["a"]}]
    image = {"filepath": "in", "filename": "a.jpg", "cocoid": 1, "split": "val"}
    values: list[Any] = [
        {"images": [{"id": 1.0, "file_name": "in\\a.jpg"}], "annotations": annotations},
        {"images": [image | {"sentences": sentences}]},
        {"a.jpg": ["A dog"], "b.png": {"text": None}},
        annotations,
    ]
    line = json.dumps({"file_name": "a.jpg", "text": ["A dog"], "split": "dev", "group": [1]})
    return Target(parse, [text.encode() for text in (*map(json.dumps, values), f"{line}\n{line}")])


def workbook(folder: Path) -> Target:
    """An xlsx sheet. The input is its XML, since a changed archive only fails its checksum."""
    import openpyxl

    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.worksheets[0].append(["image", "caption", "a.jpg", "A dog", "train"])
    book.save(buffer)
    with zipfile.ZipFile(buffer) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if "theme" not in name}

    def parse(data: bytes) -> object:
        with zipfile.ZipFile(folder / "c.xlsx", "w") as archive:
            for name, content in (parts | {SHEET: data}).items():
                archive.writestr(name, content)
        return mtsm.load_dataset(folder / "c.xlsx")

    def row(number: int, *texts: str) -> str:
        cells = [f'<c t="str"><v>{text}</v></c>' for text in texts]
        return f'<row r="{number}">{"".join(cells)}<c r="D{number}"><v>1.0</v></c></row>'

    rows = row(1, "image", "caption") + row(2, "a.jpg", "A dog", "train") + row(3, "", "A pup")
    sheet = (
        '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
        f'<sheetData>{rows}</sheetData><mergeCells><mergeCell ref="A2:A3"/></mergeCells>'
        "</worksheet>"
    )
    return Target(parse, [sheet.encode()])


def features(folder: Path) -> Target:
    """The bottom-up TSV, and a store's shard. Each input is read as both."""
    import numpy as np

    def parse(data: bytes) -> None:
        for old in folder.glob("store/shards/*"):
            old.unlink()
        with contextlib.suppress(mtsm.MtsmError):
            mtsm.import_features(write(folder / "f.tsv", data), folder / "store", progress=False)
        write(folder / "store" / "shards" / "0.safetensors", data)
        store = mtsm.FeatureStore(folder / "store")
        store.verify(store)
        for key in store:
            store[key]

    boxes, values = (base64.b64encode(np.arange(n, dtype="<f4").tobytes()) for n in (8, 6))
    line = b"\t".join([b"7", b"640", b"480", b"2", boxes, values]) + b"\n"
    mtsm.import_features(write(folder / "f.tsv", line), folder / "store", progress=False)
    shard = next(folder.glob("store/shards/*")).read_bytes()
    return Target(parse, [line, shard, shard.replace(b"crc32", b"other")])


def images(folder: Path) -> Target:
    """The export's reader of image bytes. It is a graph, which atheris cannot see into."""
    import tensorflow as tf
    from PIL import Image

    from mtsm.exporting.images.reading import read_image

    graph = tf.function(read_image, autograph=False)
    read = graph.get_concrete_function(tf.TensorSpec((), tf.string))
    picture, exif, seeds = Image.radial_gradient("L").resize((8, 6)), Image.Exif(), []
    exif[0x0112] = 6
    for kind in "JPEG", "PNG", "GIF", "BMP", "WEBP":
        for mode in "L", "CMYK" if kind == "JPEG" else "RGBA":
            buffer = io.BytesIO()
            frames = {"append_images": [picture.rotate(90)]} if kind in ("GIF", "WEBP") else {}
            picture.convert(mode).save(buffer, kind, exif=exif, save_all=bool(frames), **frames)
            seeds.append(buffer.getvalue())
    return Target(lambda data: read(tf.constant(data)), seeds, has_coverage=False)


TARGETS = {target.__name__: target for target in (table, documents, workbook, features, images)}


def write(path: Path, data: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def main(name: str, minutes: float, out: Path) -> None:
    import atheris

    logging.disable()
    folder = Path(tempfile.mkdtemp())
    write(folder / "in" / "a.jpg", b"")
    with atheris.instrument_imports(include=["mtsm"]):
        target = TARGETS[name](folder)
        for seed in target.seeds:
            target.parse(seed)  # It imports the parser, and shows that the seed is valid.
    for index, seed in enumerate(target.seeds):
        write(out / name / f"seed-{index}", seed)
    deadline, count = time.process_time() + 60 * minutes, 0

    def try_one(data: bytes) -> None:
        nonlocal count
        with contextlib.suppress(mtsm.MtsmError):
            target.parse(data)
        count += 1
        if time.process_time() > deadline:
            print(f"{name}: {count:,} inputs in {minutes:g} minutes, with no fault", flush=True)
            shutil.rmtree(folder)
            os._exit(0)  # libFuzzer has no other way out, and takes an exception for a fault.

    def from_a_seed(data: bytes, most: int, seed: int) -> bytes:
        # Without coverage libFuzzer keeps no input, and would start from nothing each time.
        draw = random.Random(seed)
        data = draw.choice(target.seeds)
        for _ in range(draw.randint(1, 6)):
            data = atheris.Mutate(data, most)
        return data

    flags = ["-timeout=10", "-rss_limit_mb=4000", "-seed=1", f"-artifact_prefix={out}/{name}-"]
    mutator = {} if target.has_coverage else {"custom_mutator": from_a_seed}
    atheris.Setup([name, str(out / name), *flags], try_one, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=TARGETS)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs", "fuzz"))
    main(**vars(parser.parse_args()))
