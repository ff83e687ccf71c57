"""The shapes of public data sets: chats, nested captions, flags, wrappers and token files."""

import json

import pytest

import mtsm
from mtsm.errors import DatasetError
from tests.helpers import call, json_lines, rows_of, write_files

CAPTIONS = {"a.jpg": "A dog runs.", "b.jpg": "A cat sits."}
ASK = "Describe the picture."
UUID = "0a1b2c3d-0000-4000-8000-000000000000"


def load(folder, files, name="", **options):
    return mtsm.load_dataset(write_files(folder, files) / name, **options)


def turns(role, content, *pairs):
    return [{role: who, content: said} for who, said in pairs]


def parts(image, text):
    asked, said = ({"type": "text", "text": words} for words in (ASK, text))
    return turns(
        "role", "content", ("system", "Be brief."), ("user", [image, asked]), ("assistant", [said])
    )


SHAPES = {
    "LLaVA": lambda name, text: {
        "id": UUID,
        "image": name,
        "conversations": turns("from", "value", ("human", f"<image>\n{ASK}"), ("gpt", text)),
    },
    "ShareGPT": lambda name, text: {
        "images": [name],
        "messages": turns("role", "content", ("user", ASK), ("assistant", text)),
    },
    "OpenAI": lambda name, text: {"messages": parts({"image_url": {"url": name}}, text)},
    "bare messages": lambda name, text: parts({"type": "image", "image": name}, text),
    "Qwen-VL": lambda name, text: {
        "id": "identity_0",
        "conversations": turns(
            "from", "value", ("user", f"<img>{name}</img>"), ("assistant", text)
        ),
    },
    "Gemini": lambda name, text: {
        "contents": turns(
            "role",
            "parts",
            ("user", [{"fileData": {"fileUri": name}}]),
            ("model", [{"text": text}]),
        )
    },
    "pairs": lambda name, text: {"image": name, "texts": [{"user": ASK, "assistant": text}]},
    "response": lambda name, text: {"image": name, "prompt": ASK, "response": text},
    "Alpaca": lambda name, text: {"image": name, "instruction": ASK, "input": "", "output": text},
    "one language": lambda name, text: {"image": name, "id": UUID, "caption": {"en": text}},
    "objects": lambda name, text: {"image": name, "captions": [{"by": "w 1", "text": text}]},
    "raw": lambda name, text: {"filename": name, "sentences": {"raw": text, "tokens": ["a"]}},
    "all nested": lambda name, text: {"image": {"path": name}, "label": {"caption": text}},
    "flagged": lambda name, text: {
        "image": name,
        "captions": [{"text": "Blurry", "is_rejected": True}, {"text": text, "is_rejected": False}],
    },
    "DeepSeek-VL": lambda name, text: {
        "image": name,
        "conversation": turns("role", "content", ("<|User|>", ASK), ("<|Assistant|>", text)),
    },
    "columns of turns": lambda name, text: {
        "image": name,
        "chat": {"from": ["human", "gpt"], "value": [ASK, text]},
        "caption_type": "short",
    },
    "a printed chat": lambda name, text: {
        "image": name,
        "chat": json.dumps([{"question": ASK, "answer": text}]),
    },
    "lists of flags": lambda name, text: {
        "image": name,
        "captions": ["Too dark", text],
        "is_precanned": [True, False],
    },
    "about the caption": lambda name, text: {"image": name, "text": text, "caption_model": "big"},
    "a status": lambda name, text: {"image": name, "prompt": text, "output": "ok"},
    "an id first": lambda name, text: {"image": name, "caption_id": "c7", "text": text},
    "an address first": lambda name, text: {
        "file": name,
        "caption_url": "http://h/a b",
        "alt": text,
    },
    "nested notes": lambda name, text: {"image": name, "text": text, "of": {"caption by": "a b"}},
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("wrapping", ["list", "lines", "wrapped"])
def test_every_shape_gives_the_plain_captions(tmp_path, shape, wrapping):
    entries = [SHAPES[shape](*pair) for pair in CAPTIONS.items()]
    if wrapping != "list" and shape == "bare messages":
        entries = [{"messages": entry} for entry in entries]
    licences = [{"url": "http://h/by", "name": "Attribution License"}]
    content = {
        "list": entries,
        "lines": "\n".join(map(json.dumps, entries)),
        "wrapped": {"licenses": licences, "version": 1, "data": entries},
    }[wrapping]
    dataset = load(tmp_path, {"c.json": content})
    assert {one.name: one.captions for one in dataset} == {n: (t,) for n, t in CAPTIONS.items()}


@pytest.mark.parametrize(
    "entry",
    [
        {"caption": {"en": "A dog", "de": "Ein Hund"}},
        {
            "en": {"caption": ["A dog"], "caption/tokenized": ["a dog"]},
            "de": {"caption": ["Ein Hund"]},
        },
        {"captions": [{"lang": "en", "text": "A dog"}, {"lang": "de", "text": "Ein Hund"}]},
    ],
)
def test_a_language_must_be_chosen(tmp_path, entry):
    with pytest.raises(DatasetError, match=r"\ben\b.*\bde\b.*--caption-column"):
        load(tmp_path, {"c.json": [entry | {"image": "a.jpg"}]})
    assert mtsm.load_dataset(tmp_path, caption_columns="en").captions == ["A dog"]
    assert mtsm.load_dataset(tmp_path, caption_columns="de").captions == ["Ein Hund"]


def test_nested_notes_do_not_displace_a_plain_sentence(tmp_path):
    entry = {"image": "a.jpg", "title": "A dog", "exif": {"ImageDescription": "DIGITAL CAMERA"}}
    assert load(tmp_path, {"c.json": [entry]}).captions == ["A dog"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"image,prompt,label\na.jpg,{ASK},A dog", "are in 'prompt', and no captions are read"),
        ("image,lang,caption\na.jpg,en,A dog\na.jpg,de,Ein Hund", "languages de, en"),
    ],
)
def test_a_doubtful_choice_is_named(tmp_path, caplog, text, warning):
    load(tmp_path, {"c.csv": text})
    assert warning in caplog.text


def test_ids_are_not_taken_for_file_names_beside_a_list_of_images(tmp_path):
    document = {"images": [{"id": 1, "file_name": "2.jpg"}]}
    with pytest.raises(DatasetError, match="no annotation has a 'caption'"):
        load(tmp_path, {"c.json": document | {"annotations": [{"image_id": 1, "text": "A dog"}]}})


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"train.txt": "a.jpg", "test_2016_flickr.txt": "b.jpg"}, ["train", "test"]),
        ({"trainImages.txt": "a.jpg", "Flickr_8k.val.txt": "b.jpg"}, ["train", "val"]),
        ({"trainval.txt": "a.jpg", "test.txt": "b.jpg"}, ["train", "test"]),
        (
            {"image_splits/train.txt": "a.jpg 3", "image_splits/val.txt": "b.jpg 0"},
            ["train", "val"],
        ),
    ],
)
def test_lists_with_mixed_names_lose_no_image(tmp_path, files, splits):
    dataset = load(tmp_path, files | {"tokens.txt": "a.jpg#0\tA dog\nb.jpg#0\tA cat"})
    assert [one.split for one in dataset] == splits


def test_later_answers_and_chats_of_several_images_are_counted(tmp_path, caplog):
    chat = turns(
        "from", "value", ("human", ASK), ("gpt", "A dog"), ("human", "Wet?"), ("gpt", "No")
    )
    entries = [{"image": names, "conversations": chat} for names in (["a.jpg"], ["b.jpg", "c.jpg"])]
    assert rows_of(load(tmp_path, {"c.json": entries})) == [("a.jpg", "train", ["A dog"])]
    assert "the first is the caption: 2" in caplog.text
    assert "several images, which are passed over: 1" in caplog.text


FLAGGED = [
    {"image_id": 1, "caption": "Too dark to tell", "is_precanned": True, "is_rejected": False},
    {"image_id": 1, "caption": "A dog", "is_precanned": False, "is_rejected": False},
    {"image_id": 1, "caption": "asdf", "is_precanned": False, "is_rejected": True},
]


@pytest.mark.parametrize(
    "files",
    [
        {"c.json": {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": FLAGGED}},
        {"c.json": {"annotations": FLAGGED}},
        {"c.json": {"images": [], "annotations": FLAGGED}},
        {"c.csv": "image,caption,Rejected\n1.jpg,Dark,TRUE\n1.jpg,A dog,FALSE\n1.jpg,asdf,1"},
    ],
)
def test_flagged_captions_are_left_out_and_counted(tmp_path, caplog, files):
    (one,) = load(tmp_path, files | {"in/1.jpg": ""})
    assert (one.captions, one.path.is_file()) == (("A dog",), True)
    assert "canned or spam, which are passed over: 2" in caplog.text


def test_annotations_find_cocos_files_by_their_number(tmp_path):
    files = {"c.json": {"annotations": FLAGGED}, "COCO_val2014_000000000001.jpg": ""}
    (one,) = load(tmp_path, files)
    assert (one.image_id, one.path.name) == ("1", "COCO_val2014_000000000001.jpg")


def test_keys_are_splits_and_a_table_comes_before_a_wrapped_list(tmp_path):
    entries = {"train": [{"image": "a.jpg", "text": "A"}], "dev": [{"image": "b.jpg", "text": "B"}]}
    assert load(tmp_path, {"c.json": entries}).splits == {"train": 1, "val": 1}
    assert load(tmp_path, {"mine.csv": "a.jpg,A dog"}).captions == ["A dog"]


@pytest.mark.parametrize(
    "text",
    [
        '{"a.jpg": "A dog", "a.jpg": "A pup", "a.jpg": "A dog"}',
        '{"a.jpg": ["A dog"], "a.jpg": "A pup"}',
        '{"a.jpg": {"text": "A dog"}, "a.jpg": {"text": "A pup"}}',
        '[{"image": "a.jpg", "caption": "A dog", "caption": "A pup"}]',
        '{"images": [{"id": 1, "file_name": "a.jpg"}], '
        '"annotations": [{"image_id": 1, "caption": "A dog"}], '
        '"annotations": [{"image_id": 1, "caption": "A pup"}]}',
    ],
)
def test_a_repeated_key_keeps_each_caption(tmp_path, text):
    assert load(tmp_path, {"c.json": text}).captions == ["A dog", "A pup"]


def test_a_repeated_key_that_can_have_one_value_is_named(tmp_path):
    files = {"r.json": {"annotations": FLAGGED}, "p.json": '{"1": "A dog", "1": "A cat"}'}
    write_files(tmp_path, files)
    assert (
        "two captions" in call("score", tmp_path / "p.json", tmp_path / "r.json", status=1).stderr
    )
    with pytest.raises(DatasetError, match="'id' more than once"):
        load(tmp_path, {"c.json": '{"images": [{"id": 1, "id": 2, "file_name": "a"}]}'}, "c.json")


@pytest.mark.parametrize("value", [UUID, "https://h/a?b c", "me@example.com", "/data/a b.txt"])
def test_ids_and_addresses_are_never_the_captions_in_silence(tmp_path, caplog, value):
    with pytest.raises(DatasetError, match="ids or addresses in 'ref'"):
        load(tmp_path, {"c.csv": f"image,ref\na.jpg,{value}"})
    assert load(tmp_path, {"c.csv": f"image,caption\na.jpg,{value}"}).captions == [value]
    assert "look like ids, numbers or addresses" in caplog.text


@pytest.mark.parametrize("value", ["AB12CDE", "kwxyzq"])
def test_a_guessed_column_without_sentences_is_named(tmp_path, caplog, value):
    assert load(tmp_path, {"c.csv": f"image,ref\na.jpg,{value}"}).captions == [value]
    assert "They are read from 'ref'" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "{}.jpg#0\t{}",
        "{}.jpg#zhc#0 {}",
        "{}#enc#3\u3000{}",
        "{}.jpg#en#0|{}",
        "{}.jpg#a: {}",
        "{}.jpg#en#x#0 | {}",
        '{}.jpg#0\t"{}"',
    ],
)
@pytest.mark.parametrize(
    ("lists", "entry"),
    [
        ("{}.txt", "{}.jpg"),
        ("flickr8k{}.txt", "{}"),
        ("Flickr_8k.{}Images.txt", "{}.jpg"),
        ("{}_list.lst", "images/{}.JPG"),
        ("splits/{}set.txt", "{}"),
    ],
)
def test_token_files_with_any_tag_separator_and_lists(tmp_path, line, lists, entry):
    splits = {"p1": "train", "p2": "val", "p3": "test"}
    files = {lists.format(split): entry.format(name) for name, split in splits.items()}
    files["captions.txt"] = "\n".join(line.format(name, "A dog, wet") for name in splits)
    dataset = load(tmp_path, files | {f"images/{name}.jpg": "" for name in splits})
    found = {one.path.stem: (one.split, one.captions) for one in dataset if one.path.is_file()}
    assert found == {name: (split, ("A dog, wet",)) for name, split in splits.items()}


def test_mixed_tags_and_a_lone_list_are_named(tmp_path, caplog):
    files = {"c.txt": "a.jpg#en#0 A dog\na.jpg#de#0 Ein Hund", "latest.txt": "a.jpg"}
    assert load(tmp_path, files).splits == {"train": 1}
    assert "the tags de, en" in caplog.text
    assert "latest.txt is not taken for a list" in caplog.text


def test_a_record_names_the_file_that_was_found(tmp_path):
    write_files(tmp_path, {"c.csv": "id,caption\n1,A\nin/b,B", "0001.jpg": "", "in/b.PNG": ""})
    names = [line["image"] for line in json_lines(call("inspect", tmp_path, "--records"))]
    assert names == ["0001.jpg", "in/b.PNG"]
