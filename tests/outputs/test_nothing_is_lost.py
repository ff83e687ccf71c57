"""Random sequences of `caption`, `apply`, a person's edits and kills, over every output."""

import contextlib
import csv
import random
from pathlib import Path
from unittest import mock

import pytest

import mtsm
from mtsm.datasets.formats import described, sidecars
from mtsm.errors import DatasetError
from mtsm.outputs import merged_file
from mtsm.settings.seams import WRITERS
from tests.fake_runtime import Counting
from tests.helpers import call
from tests.outputs.conftest import PHOTO, page_captions
from tests.outputs.photos import table
from tests.outputs.second_reader import description, exiv2_write, keywords, needs_tools

TABLE = Path("in/out.csv")
FLAGS = {"sidecars": "--sidecars", "csv": f"--csv={TABLE}", "html": "--html=out.html"}
METADATA = {"xmp": "--xmp", "embed": "--embed"}


class User:
    """Remembers what it has done, by the place: a file, or an image's stem for the table's row."""

    def __init__(self, seed, flags):
        self.flags, self.random, self.steps = list(flags.values()), random.Random(seed), 0
        self.texts, self.notes, self.approved = {}, {}, set()
        self.added, self.removed = set(), set()
        self.edits = [self.edit_table, self.edit_table, self.write_sidecar, self.add_photo]
        if "xmp" in flags:
            self.edits += [self.describe, self.edit_keywords, self.edit_keywords]

    def act(self, *actions):
        self.steps += 1
        self.random.choice(actions)()

    def photo(self):
        return self.random.choice(sorted(Path("in").glob("*.png")))

    def some(self, flags):
        return self.random.sample(flags, self.random.randint(1, len(flags)))

    def add_photo(self):
        Path(f"in/{self.steps}.png").write_bytes(PHOTO)

    def write_sidecar(self):
        self.texts[path := self.photo().with_suffix(".txt")] = f"A sidecar of {self.steps}"
        path.write_text(self.texts[path])

    def metadata_file(self):
        photo = self.photo()
        return self.random.choice([photo, photo, photo.with_suffix(".xmp"), Path(f"{photo}.xmp")])

    def describe(self):
        self.texts[path := self.metadata_file()] = f"A description of {self.steps}"
        exiv2_write(path, f"set Xmp.dc.description {self.texts[path]}")

    def edit_keywords(self):
        words = self.edited(path := self.metadata_file(), keywords(path))
        exiv2_write(path, "del Xmp.dc.subject", *(f"set Xmp.dc.subject {x}" for x in words))

    def edited(self, place, words):
        """Add a keyword, and perhaps remove one of the model's."""
        self.added.add((place, mine := f"mine {self.steps}"))
        wrong = [x for x in words if not x.startswith("mine") and self.random.random() < 0.5][:1]
        self.removed.update((place, word) for word in wrong)
        return [*(word for word in words if word not in wrong), mine]

    def edit_table(self):
        if not (rows := [{"keywords": "", "reviewed": "", "notes": ""} | x for x in read_table()]):
            return
        stem = Path((row := self.random.choice(rows))["image"]).stem
        self.notes[stem] = row["notes"] = f"=Note {self.steps}"
        match self.random.choice(["caption", "keywords", "approval"]):
            case "caption":
                self.texts[stem] = row["caption"] = f'É, "{self.steps}";\nx'
            case "keywords":
                row["keywords"] = ", ".join(self.edited(stem, listed(row)))
            case "approval" if row["caption"]:
                self.texts[stem], row["reviewed"] = row["caption"], "yes"
                self.approved.add(row["caption"])
        self.random.shuffle(rows)
        with TABLE.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, list(row), delimiter=self.random.choice(",;\t"))
            writer.writeheader()
            writer.writerows(rows)

    def apply(self):
        """The job's table, or one of the person's with a new text and one copied from an output."""
        flags = self.some([flag for flag in self.flags if "=" not in flag])
        if read_table() and self.random.random() < 0.6:
            return call("apply", TABLE, *flags)
        rows = [(self.photo(), f"An applied text of {self.steps}", f"mine {self.steps}")]
        if (text_file := (photo := self.photo()).with_suffix(".txt")).exists():
            rows.append((photo, text_file.read_text("utf-8"), ""))
        elif flags != ["--sidecars"]:
            rows.append((photo, description(photo), ""))
        return call("apply", table(rows), *flags)

    def caption(self):
        flags = self.some(self.flags)
        flags += [
            x for x in ("--skip-existing", "--check", "--keywords") if self.random.random() < 0.5
        ]
        paths = self.random.choice([["in"], ["in/b.png", "in/a.png"], [Path("in").absolute()]])
        with contextlib.ExitStack() as stack:

            def meanwhile(_):
                if self.random.random() < 0.1:  # After a kill, nothing is finished.
                    stack.enter_context(mock.patch.object(merged_file.MergedFile, "finish"))
                    raise SystemExit(0)
                if self.random.random() < 0.2:
                    self.act(*self.edits)

            saving = {"_SAVE_SECONDS": self.random.choice([-1, 30]), "_WORK_A_SAVE": -1}
            stack.enter_context(mock.patch.multiple(merged_file, **saving))
            stack.enter_context(mock.patch.object(Counting, "before", meanwhile))
            call("caption", *paths, *flags)

    def check(self):
        rows = {Path(row["image"]).stem: row for row in read_table()}
        assert len(rows) == len(read_table())
        assert {stem: rows[stem]["notes"] for stem in self.notes} == self.notes
        for place, text in self.texts.items():
            if isinstance(place, str):
                assert rows[place]["caption"] == text
            else:
                assert (place.read_text() if place.suffix == ".txt" else description(place)) == text
        places = {place for place, _ in self.added}
        words = {x: listed(rows[x]) if isinstance(x, str) else keywords(x) for x in places}
        assert [(place, word) for place, word in self.added if word not in words[place]] == []
        assert [(place, word) for place, word in self.removed if word in words[place]] == []

    def check_training(self):
        """A folder of text files is a data set as it stands, with the model's counted."""
        beside = sidecars.read(Path("in"), None)
        found = [text for record in (beside.records if beside else ()) for text in record.reviewed]
        if "--xmp" in self.flags:
            with contextlib.suppress(DatasetError):
                found += [record.captions[0] for record in described.read(Path("in"))]
        with (
            contextlib.suppress(DatasetError),
            mock.patch.object(sidecars, "read", return_value=None),
        ):
            found += mtsm.load_dataset("in").captions
        assert {text for text in found if text.startswith("Café")} <= self.approved


def read_table():
    if not TABLE.exists():
        return []
    with TABLE.open(encoding="utf-8-sig", newline="") as file:
        separator = next(one for one in file.readline() if one in ",;\t")
        file.seek(0)
        return list(csv.DictReader(file, delimiter=separator))


def listed(row):
    return [word for word in row.get("keywords", "").split(", ") if word]


@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        *((seed, FLAGS) for seed in range(12)),
        *(pytest.param(seed, FLAGS | METADATA, marks=needs_tools) for seed in range(12, 15)),
        *(
            pytest.param(seed, FLAGS | METADATA, marks=[needs_tools, pytest.mark.soak])
            for seed in range(15, 80)
        ),
    ],
)
def test_no_persons_words_are_lost_and_no_models_are_trained_on(
    seed, flags, library, monkeypatch, matcher
):
    assert (FLAGS | METADATA).keys() == WRITERS.built_in.keys()
    monkeypatch.setattr(matcher, "cosines", lambda images, _: [0.5] * len(images))
    monkeypatch.setattr(described, "is_installed", lambda: "xmp" in flags)
    user = User(seed, flags)
    for step in range(10):
        user.act(user.caption, user.caption, user.apply)
        user.check()
        user.act(*user.edits)
        if step % 3 == 0:
            user.check_training()
    call("caption", "in", *flags.values(), *["--skip-existing"] * (seed % 2))
    user.check()
    user.check_training()
    stems = {path.stem for path in Path("in").glob("*.png")}
    assert {Path(row["image"]).stem for row in read_table() if row["caption"]} == stems
    assert {path.stem for path in Path("in").glob("*.txt") if path.read_text("utf-8")} == stems
    assert page_captions("out.html").keys() == stems
    for photo in Path("in").glob("*.png") if "xmp" in flags else ():
        assert any(map(description, Path("in").glob(f"{photo.stem}.*[gp]")))
