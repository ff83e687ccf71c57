"""Columns are chosen by what they hold, captions are cleaned, and no file is left in silence."""

import json

import openpyxl
import pytest

import mtsm
from mtsm.errors import DatasetError
from tests.helpers import write_files

IMAGES = dict.fromkeys(["pics/dog.jpg", "pics/cat.jpg"], b"")
DOG, CAT = "A dog on a lawn.", "A cat on a sofa."
BOTH = {"dog": [DOG], "cat": [CAT]}


def read(folder, files, **options):
    dataset = mtsm.load_dataset(write_files(folder, IMAGES | files), **options)
    assert all(one.path.is_file() for one in dataset)
    return {one.path.stem: list(one.captions) for one in dataset}


def lines(*entries):
    return "\n".join(map(json.dumps, entries))


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": f"dog {DOG}\ncat {CAT}"},
        {"a.txt": f"dog\t{DOG}\ncat\t{CAT}"},
        {"a.csv": f"Artikel;Text\ndog;{DOG}\ncat;{CAT}"},
        {"a.csv": f"image_id,asset,caption\n7,dog,{DOG}\n8,cat,{CAT}"},
        {"a.csv": f"image,asset,caption\nold1.jpg,dog.jpg,{DOG}\nold2.jpg,cat.jpg,{CAT}"},
        {"a.csv": f"x,caption\n/up/0a1b2c3d-dog.jpg,{DOG}\n/up/99887766-cat.jpg,{CAT}"},
        {"a.csv": f"image,caption,alt\ndog.jpg,,{DOG}\ncat.jpg,,{CAT}"},
        {"a.json": {"dog": DOG, "cat": {"caption": CAT}}},
        {"a.jsonlines": lines({"id": "dog", "caption": DOG}, {"id": "cat", "caption": CAT})},
        {
            "part-0.csv": f"image,caption\ndog.jpg,{DOG}",
            "part-1.csv": f"image,caption\ncat.jpg,{CAT}",
        },
        {
            "pics/dog.json": {"caption": DOG},
            "pics/cat.jpg.supplemental-me.json": {"description": CAT},
        },
        {"pics/dog.txt": DOG, "pics/cat.json": {"size": 3, "text": CAT}},
        {"captions.txt": f"dog\t{DOG}\ncat\t{CAT}", "links.txt": "dog\twget a b\ncat\twget c d"},
    ],
    ids=lambda files: str(files)[:50],
)
def test_the_images_and_captions_are_found(tmp_path, files):
    assert read(tmp_path, files) == BOTH


@pytest.mark.parametrize("cell", ['"dog.jpg, cat.jpg"', "dog.jpg|cat.jpg", "\"['dog', 'cat']\""])
def test_the_images_of_one_row_share_its_caption_and_its_split(tmp_path, cell):
    others = {f"pics/{number}.jpg": b"" for number in range(3)}
    rows = "".join(f"\n{name},{CAT}" for name in others)
    found = read(tmp_path, others | {"a.csv": f"images,caption\n{cell},{DOG}{rows}"})
    assert (found["dog"], found["cat"]) == ([DOG], [DOG])
    for seed in range(9):
        splits = {x.path.stem: x.split for x in mtsm.load_dataset(tmp_path, seed=seed)}
        assert splits["dog"] == splits["cat"]


LONG = "A dog on a lawn, seen from a little above, with a ball in its mouth."
DIRTY = [
    ("<div><p>A&nbsp;dog</p><p>on a <b>lawn</b>.</p><style>p{}</style></div>", DOG, "HTML"),
    ("Salt &amp; pepper", "Salt & pepper", "HTML"),
    (f"<think>\nA dog?\n</think>\n{DOG}", DOG, "reasoning"),
    (f"It may be a dog.</think><answer>{DOG}</answer>", DOG, "reasoning"),
    (f'```json\n{{"caption": "{DOG}", "score": 1}}\n```', DOG, "JSON"),
    (f"{{'text': '{DOG}'}}", DOG, "JSON"),
    (f"<start> {DOG} <end> <pad> <pad>", DOG, "markers"),
    (f"startseq {DOG} endseq", DOG, "markers"),
    (LONG.replace("little ", "little\n"), LONG, "wrapping"),
]


@pytest.mark.parametrize("form", ["json", "coco", "sidecar"])
@pytest.mark.parametrize(("dirty", "clean", "kind"), DIRTY)
def test_every_format_is_cleaned_and_says_so(tmp_path, caplog, form, dirty, clean, kind):
    annotations = [{"image_id": 1, "caption": dirty}]
    files = {
        "json": {"a.json": [{"image": "dog.jpg", "caption": dirty}]},
        "coco": {
            "a.json": {"images": [{"id": 1, "file_name": "dog.jpg"}], "annotations": annotations}
        },
        "sidecar": {"pics/dog.txt": dirty},
    }
    assert read(tmp_path, files[form]) == {"dog": [clean]}
    assert f"{kind} from captions" in caplog.text


def test_scores_are_of_the_cleaned_text():
    predictions = {number: dirty for number, (dirty, _, _) in enumerate(DIRTY)}
    references = {number: [clean] for number, (_, clean, _) in enumerate(DIRTY)}
    assert mtsm.score(predictions, references, use_java=False)["ROUGE-L"] == pytest.approx(100)


@pytest.mark.parametrize(
    "captions",
    [
        ["A sign that says <b> and 1 < 2 > 0", "R&D; at the <start> line", "{curly} [square]"],
        ["a dog runs along the beach at dawn", "a brown dog is running on the sand"],
        ["A man is riding a horse in a field.", "a person on a horse under the sky"],
        ["A dog on a lawn. It is brown.\n\nThe light is soft."],
    ],
)
def test_plain_captions_stay_as_they_are(tmp_path, captions):
    assert read(tmp_path, {"pics/dog.txt": "\n".join(captions)}) == {"dog": captions}


def test_a_second_sidecar_is_named(tmp_path, caplog):
    assert read(tmp_path, {"pics/dog.caption": DOG, "pics/dog.txt": "dog, lawn"}) == {"dog": [DOG]}
    assert "Second sidecars, which are passed over: 1" in caplog.text


def test_numbered_versions_of_a_table_are_no_shards(tmp_path):
    with pytest.raises(DatasetError, match="several data sets"):
        read(tmp_path, {f"v{x}.csv": f"image,caption\ndog.jpg,{x} dogs" for x in (1, 2)})


def test_a_split_may_have_one_line_and_be_called_eval(tmp_path):
    def entry(stem):
        return lines({"image_id": stem, "caption": DOG, "words": [{"word": "A"}]})

    write_files(tmp_path, IMAGES | {"train.jsonl": entry("dog"), "eval.jsonl": entry("cat")})
    assert {x.name: x.split for x in mtsm.load_dataset(tmp_path)} == {"dog": "train", "cat": "val"}


def test_a_workbook_is_read_past_column_256_and_a_header_alone_is_named(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["image", *[None] * 300, "caption"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DatasetError, match="has a header, and no rows"):
        mtsm.load_dataset(tmp_path / "a.xlsx")
    book.active.append(["dog.jpg", *[None] * 300, DOG])
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path, {}) == {"dog": [DOG]}


@pytest.mark.parametrize("start", ["\ufeffimage,caption\ndog.jpg,A", "image,caption\ndog.jpg,Café"])
def test_a_stray_byte_is_named_by_its_line(tmp_path, start):
    with pytest.raises(DatasetError, match="line 3 has the stray byte 0x92"):
        read(tmp_path, {"a.csv": start.encode() + b"\ncat.jpg,A cat\x92s bed"})


def test_data_from_memory_outlasts_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MTSM_CACHE", str(tmp_path))
    dataset = mtsm.load_dataset([(b"\xff\xd8", DOG)])
    assert (dataset.captions, list(tmp_path.iterdir())) == ([DOG], [])
