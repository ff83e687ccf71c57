"""Random sequences of jobs, edits, new photos and kills, over every writer."""

import contextlib
import csv
import random
from pathlib import Path
from unittest import mock

import pytest

from mtsm.outputs import merging
from mtsm.settings.seams import WRITERS
from tests.fake_runtime import Counting
from tests.helpers import call
from tests.outputs.conftest import PHOTO, page_captions
from tests.outputs.second_reader import description, exiv2_write, needs_tools

FLAGS = {"sidecars": "--sidecars", "csv": "--csv=out.csv", "html": "--html=out.html"}
METADATA = {"xmp": "--xmp", "embed": "--embed"}


class User:
    """Remembers what it has written, by the image's stem."""

    def __init__(self, seed, flags):
        self.flags, self.in_metadata = list(flags.values()), {}
        self.random, self.steps = random.Random(seed), 0
        self.in_table, self.notes, self.in_sidecars = {}, {}, {}

    def act(self, *actions):
        self.steps += 1
        self.random.choice(actions)()

    def add_photo(self):
        Path(f"in/{self.steps}.png").write_bytes(PHOTO)

    def write_sidecar(self):
        photo = self.random.choice(sorted(Path("in").glob("*.png")))
        self.in_sidecars[photo.stem] = text = f"Sidecar {self.steps}"
        photo.with_suffix(".txt").write_text(text)

    def describe(self):
        photo = self.random.choice(sorted(Path("in").glob("*.png")))
        path = self.random.choice([photo, photo.with_suffix(".xmp"), Path(f"{photo}.xmp")])
        self.in_metadata[path] = text = f"Description {self.steps}"
        exiv2_write(path, f"set Xmp.dc.description {text}")

    def edit_table(self):
        if not (rows := read_table()):
            return
        row = self.random.choice(rows)
        self.in_table[stem := Path(row["image"]).stem] = row["caption"] = f'É, "{self.steps}";\nx'
        self.notes[stem] = row["notes"] = f"Note {self.steps}"
        self.random.shuffle(rows)
        with Path("out.csv").open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, list(row), delimiter=self.random.choice(",;\t"))
            writer.writeheader()
            writer.writerows(rows)

    def run_job(self):
        flags = self.random.sample(self.flags, self.random.randint(1, len(self.flags)))
        flags += [one for one in ("--skip-existing", "--check") if self.random.random() < 0.4]
        paths = self.random.choice([["in"], ["in/b.png", "in/a.png"], [Path("in").absolute()]])
        with contextlib.ExitStack() as stack:

            def meanwhile(_):
                if self.random.random() < 0.1:  # After a kill, nothing is finished.
                    stack.enter_context(mock.patch.object(merging.MergedFile, "finish"))
                    raise SystemExit(0)
                if self.random.random() < 0.2:
                    self.act(self.edit_table, self.write_sidecar, self.add_photo)

            often = self.random.choice([-1, 30])
            stack.enter_context(mock.patch.multiple(merging, _SAVE_SECONDS=often, _WORK_A_SAVE=-1))
            stack.enter_context(mock.patch.object(Counting, "before", meanwhile))
            call("caption", *paths, *flags)

    def check(self):
        rows = {Path(row["image"]).stem: row for row in read_table()}
        assert len(rows) == len(read_table())
        assert {stem: rows[stem]["caption"] for stem in self.in_table} == self.in_table
        assert {stem: rows[stem]["notes"] for stem in self.notes} == self.notes
        texts = {stem: Path(f"in/{stem}.txt").read_text() for stem in self.in_sidecars}
        assert texts == self.in_sidecars
        assert {path: description(path) for path in self.in_metadata} == self.in_metadata


def read_table():
    if not Path("out.csv").exists():
        return []
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        separator = next(one for one in file.readline() if one in ",;\t")
        file.seek(0)
        return list(csv.DictReader(file, delimiter=separator))


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(x, marks=needs_tools) for x in (20, 21))]
)
def test_no_persons_text_is_lost_and_a_last_job_fills_every_output(seed, library, monkeypatch):
    assert (FLAGS | METADATA).keys() == WRITERS.built_in.keys()
    flags = FLAGS | (METADATA if seed >= 20 else {})
    monkeypatch.setattr("mtsm.inference.matching.match", lambda images, _: [0.5] * len(images))
    user = User(seed, flags)
    for _ in range(12):
        user.act(user.run_job, user.run_job, user.edit_table, user.write_sidecar, user.add_photo)
        if seed >= 20:
            user.act(user.describe, user.check, user.check)
        user.check()
    call("caption", "in", *flags.values(), *["--skip-existing"] * (seed % 2))
    user.check()
    stems = {path.stem for path in Path("in").glob("*.png")}
    assert {Path(row["image"]).stem for row in read_table() if row["caption"]} == stems
    assert {path.stem for path in Path("in").glob("*.txt") if path.read_text("utf-8")} == stems
    assert page_captions("out.html").keys() == stems
    for photo in Path("in").glob("*.png") if seed >= 20 else ():
        assert any(map(description, Path("in").glob(f"{photo.stem}.*[gp]")))
