import csv
import io
import re
import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtsm
from mtsm.errors import DatasetError, SettingsError
from tests.helpers import rows_of, write_files

HEADER = ["image", "caption", "split"]
ROWS = [
    ["dog.jpg", "A café dog, running", "train"],
    ["dog.jpg", "Ein großer Hund läuft", "train"],
    ["in/cat 1.png", '"Stop" says the cat; it sits', "val"],
    ["owl.jpg", "Player #1 holds an owl", "test"],
]
EXPECTED = [
    ("dog.jpg", "train", [ROWS[0][1], ROWS[1][1]]),
    ("in/cat 1.png", "val", [ROWS[2][1]]),
    ("owl.jpg", "test", [ROWS[3][1]]),
]


def as_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def as_xlsx(merged=(), **sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(buffer)
    return buffer.getvalue()


def load(folder, content, name="captions.csv", **options):
    return mtsm.load_dataset(write_files(folder, {name: content}) / name, **options)


def with_names(change):
    return [HEADER, *([change(name), *rest] for name, *rest in ROWS)]


WIDE = [[name, split, *captions] for name, split, captions in EXPECTED]
LAYOUTS = {
    "clean": [HEADER, *ROWS],
    "no header": ROWS,
    "title": [["Our photos, spring"], [], HEADER, *ROWS],
    "title and no header": [["Our photos"], *ROWS],
    "export details": [["File", "captions.csv"], ["Description", "Our photos"], HEADER, *ROWS],
    "two-row header": [["Photo", "Labels", "Labels"], HEADER, *ROWS],
    "repeated header": [HEADER, *ROWS[:2], HEADER, *ROWS[2:]],
    "empty rows": [[], HEADER, ROWS[0], ["", "", ""], [" "], *ROWS[1:], [], ["", ""]],
    "empty columns": [["", *row, ""] for row in [HEADER, *ROWS]],
    "index": [["", *HEADER], *([index, *row] for index, row in enumerate(ROWS))],
    "index and no header": [[index, *row] for index, row in enumerate(ROWS)],
    "other names": [[" File Name ", "ALT-TEXT", "Set"], *ROWS],
    "unknown names": [["Bild", "Beschreibung", "Teil"], *ROWS],
    "reversed": [row[::-1] for row in [HEADER, *ROWS]],
    "more columns": [[*HEADER, "comment", "image_id"], *([*row, "It is ok", 3] for row in ROWS)],
    "wide": [["image", "split", "Caption 1", "Caption 2"], *WIDE],
    "wide and reversed": [
        ["text2", "text1", "split", "image"],
        *([*row, ""][3::-1] for row in WIDE),
    ],
    "wide with unknown names": [["Bild", "Teil", "Satz 1", "Satz 2"], *WIDE],
    "wide and no header": WIDE,
    "lists": [HEADER, *([name, repr(captions), split] for name, split, captions in EXPECTED)],
    "NumPy's lists": [HEADER, *([n, str(np.array(own)), split] for n, split, own in EXPECTED)],
    "lists with gaps": [HEADER, *([n, repr([*own, None]), split] for n, split, own in EXPECTED)],
    "wide with NA": [["image", "split", "text1", "text2"], *([*row, "NA"][:4] for row in WIDE)],
    "images as the index": [["", "caption", "split", "by"], *([*row, "A team"] for row in ROWS)],
    "R's row numbers": [HEADER, *([index + 1, *row] for index, row in enumerate(ROWS))],
    "a weaker name": [["image", "gpt_caption", "split", "prompt"], *([*r, "Say it"] for r in ROWS)],
    "copied as paths": with_names(lambda name: f'"{name}"'),
    "split once": [HEADER, [*ROWS[0][:2], ""], *ROWS[1:]],
    "split spellings": [HEADER, *([*row[:2], f" {row[2].title()}."] for row in ROWS)],
    "numbered names": with_names(lambda name: f"{name}#0"),
    "Windows paths": with_names(lambda name: ".\\" + name.replace("/", "\\")),
    "absolute Windows paths": with_names(lambda name: "C:\\My Photos\\" + name.replace("/", "\\")),
    "absolute paths": with_names(lambda name: f"/nowhere/photos/{name}"),
    "addresses": with_names(lambda name: f"https://example.com/{name.replace(' ', '%20')}?w=9"),
}
CLEAN = as_csv(LAYOUTS["clean"])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "xlsx"])
def test_every_layout_reads_as_the_clean_one(tmp_path, layout, separator):
    if separator == "xlsx":
        dataset = load(tmp_path, as_xlsx(Sheet1=LAYOUTS[layout]), "captions.xlsx")
    else:
        dataset = load(tmp_path, as_csv(LAYOUTS[layout], delimiter=separator))
    assert rows_of(dataset) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n")),
        as_csv(LAYOUTS["clean"], quoting=csv.QUOTE_ALL),
        as_csv(LAYOUTS["clean"], quoting=csv.QUOTE_ALL).replace('","', '", "'),
        "sep=;\n" + as_csv(LAYOUTS["clean"], delimiter=";"),
        CLEAN.replace("\n", ";;\n"),
        as_csv([HEADER, *ROWS[:2]]) + "\ufeff" + as_csv([HEADER, *ROWS[2:]]),
        as_csv(LAYOUTS["clean"], quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
        as_csv(LAYOUTS["R's row numbers"], quoting=csv.QUOTE_ALL, delimiter=" "),
        "".join(f"| {' | '.join(row)} |\n" for row in [HEADER, ["---"] * 3, *ROWS]),
        f"```csv\n{CLEAN}```\n",
        *("\n".join(map(separator.join, LAYOUTS["clean"])) for separator in ",;\t|"),
        "\n".join(map(",".join, ROWS)),
        "\n".join(map("| ".join, LAYOUTS["clean"])),
        "image, split, caption\n" + "\n".join(f"{n}, {s}, {c}" for n, c, s in ROWS),
    ],
)
def test_every_way_of_saving_reads_as_the_clean_one(tmp_path, content):
    assert rows_of(load(tmp_path, content)) == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "caption"),
    [
        ("cp1252", "Crème brûlée à la française sur une table"),
        ("cp1252", "Un niño pequeño rompe una piñata en el jardín"),
        ("cp1250", "Dziewczynka w różowej sukience bawi się piłką"),
        ("cp1251", "Собака бежит по пляжу"),
        ("cp1253", "Ένας σκύλος τρέχει στην παραλία"),
        ("cp932", "犬が浜辺を走っている"),
        ("gbk", "一只狗在沙滩上奔跑"),
        ("cp949", "개가 해변을 달린다"),
    ],
)
def test_a_code_page_is_guessed_aloud(tmp_path, caplog, encoding, caption):
    content = "".join(f"IMG_{index:04d}.jpg,{caption}\n" for index in range(20))
    assert set(load(tmp_path, content.encode(encoding)).captions) == {caption}
    assert caption in caplog.text
    assert "--encoding" in caplog.text


@pytest.mark.parametrize("start", ["BMW.jpg", "MZ.jpg", "a\x01\x1b.jpg"])
@pytest.mark.parametrize("rows", [0, 3000])
def test_utf_8_that_looks_like_another_kind_of_file_is_utf_8(tmp_path, caplog, start, rows):
    content = f"{start},A café\n" + "z.jpg,A dog\n" * rows
    assert load(tmp_path, content).captions[0] == "A café"
    assert not caplog.text


@pytest.mark.parametrize(
    ("content", "captions"),
    [
        ('a.jpg,"Never closed\nb.jpg,Six feet 2"', ['"Never closed', 'Six feet 2"']),
        ('a.jpg,"Two\r\nlines"\nb.jpg,He said, "Sit"', ["Two\nlines", 'He said, "Sit"']),
        ("a.jpg A dog, wet\nb.jpg: A cat", ["A dog, wet", "A cat"]),
        ("a.jpg,Player #1 kicks\nb.jpg,[sic]", ["Player #1 kicks", "[sic]"]),
        ("a.jpg#0\tA dog\ttrain\nb.jpg#0\tA cat\tval", ["A dog", "A cat"]),
        ('a.jpg#0\t"It says ""hi"""\nb.jpg#0\t"Stop"', ['It says "hi"', '"Stop"']),
        ('"a.jpg","A 12" pizza, hot"\n"b.jpg","A cat" ,', ['A 12" pizza, hot', "A cat"]),
        ("image,caption\na.jpg, A dog, wet\nb.jpg,A cat\nc.jpg,#N/A", ["A dog, wet", "A cat"]),
        ("a.jpg - A dog\nb.jpg - 7", ["A dog", "7"]),
        ("a.jpg #0\tA dog", ["A dog"]),
        ("id,caption\na,1234", ["1234"]),
        ("Photo,Label\nIMG_0,A dog\nIMG_1,A cat\nx.jpg,An owl", ["A dog", "A cat", "An owl"]),
        ("url,text\nhttp://h/uc?id=1,A dog\nhttp://h/uc?id=2,#N/A", ["A dog"]),
        ("image,product\na.jpg,Red mug\nb.jpg,NA", ["Red mug", "NA"]),
    ],
)
def test_captions_that_look_like_syntax(tmp_path, content, captions):
    assert load(tmp_path, content, "captions.txt").captions == captions


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("image,title,body\na.jpg,A cat,A dog", "'title', 'body'", {"caption_columns": "Body"}),
        ("image,text,alt\na.jpg,A cat,A dog", "--caption-column", {"caption_columns": [3]}),
        ("big,small,text\na.jpg,b.jpg,A dog", "--image-column", {"image_column": "big"}),
        ("key,words\na,A dog", "--image-column", {"image_column": "key"}),
        ("image,text,split\na.jpg,A dog,fold 1", "line 2 has the split", {"split_column": "none"}),
        ("image,text,sku\na.jpg,A dog,1\na.jpg,,2", "--group-column", {"group_column": "none"}),
        ("image,text,\na.jpg,A dog,note", "line 2 has 3 cells", {"caption_columns": "text"}),
        ("image~text\na.jpg~A dog", "--separator", {"separator": "~"}),
    ],
)
def test_a_doubt_is_named_and_an_option_settles_it(tmp_path, content, message, options):
    with pytest.raises(DatasetError, match=message):
        load(tmp_path, content)
    assert load(tmp_path, content, **options).captions == ["A dog"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("Dear all,\nhello", {}, "is not a table"),
        ("image,caption\n", {}, "names no images"),
        (b"a.jpg,A caf\xe9 dog", {"encoding": "utf-8"}, "is not utf-8 text"),
        ("image,width\na.jpg,3", {}, "no column of captions"),
        ("image,caption\na.jpg,red,green", {}, "line 2 has 3 cells.*double quotes"),
        ("a.jpg, A dog, wet\nb.jpg, A cat", {}, "line 1 has 3 cells"),
        (CLEAN, {"group_column": "brand"}, "no column 'brand'.*'image', 'caption', 'split'"),
    ],
)
def test_a_fault_is_named(tmp_path, content, options, message):
    with pytest.raises(DatasetError, match=message):
        load(tmp_path, content, **options)


@pytest.mark.parametrize("options", [{"encoding": "hex"}, {"encoding": "x"}, {"separator": ", "}])
def test_a_wrong_option_is_named(tmp_path, options):
    with pytest.raises(SettingsError, match=f"--{next(iter(options))}"):
        load(tmp_path, CLEAN, **options)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("image,caption\na.jpg,A dog\n,A cat", "no image, which are passed over: 1, from"),
        ("image,caption\na.jpg,A dog\nb.jpg,", "no caption: 1, from"),
        ("a.jpg,A dog,P1\nb.jpg,A cat,P2", "read from column 2"),
        ("a.jpg,A dog,train\nb.jpg,A cat,", "no split, which are not used: 1, from b.jpg"),
        ("a.jpg,A dog,test\nb.jpg,A cat,", "no split, which are training data"),
        ("image,caption,second caption\na.jpg,A dog,A pup", "no captions are read from 'second"),
        ("image,caption,sku\na.jpg,A mug, 12 oz\nb.jpg,A cat,X1", "and a space part two cells"),
        ("a.dng,A dog\nb.jpg,A cat", "['a.dng', 'A dog'] is taken for the header"),
        ("image,text,group\na.jpg,A,x\nb.jpg,B,x\nc.jpg,C,y", "under three groups"),
        ("a.jpg,A dog,test\na.jpg,A cat,train", "images are in two splits"),
        ("image,text,split,group\na.jpg,A,val,x\nb.jpg,B,train,x", "groups are in two splits"),
    ],
)
def test_nothing_is_dropped_or_guessed_in_silence(tmp_path, caplog, content, warning):
    load(tmp_path, content)
    assert warning in caplog.text


def test_a_workbooks_merged_cells_numbers_and_other_sheets(tmp_path):
    rows = [["Photos"], ["image_id", "caption"], [12.0, "One"], [None, "Two_x000D_\nlines"]]
    content = as_xlsx(merged=["A1:B1", "A3:A4"], Notes=[["Read me"]], Data=rows)
    write_files(tmp_path, {"c.xlsx": content, "~$c.xlsx": "lock", "photos/12.JPG": ""})
    (one,) = mtsm.load_dataset(tmp_path)
    assert (one.captions, one.path.name) == (("One", "Two\nlines"), "12.JPG")


def test_a_heading_merged_over_several_columns_and_rows(tmp_path):
    rows = [["Image", "Captions"], [None, 1, 2], ["a.jpg", "A dog", "A pup"]]
    dataset = load(tmp_path, as_xlsx(merged=["A1:A2", "B1:C1"], Data=rows), "c.xlsx")
    assert dataset.captions == ["A dog", "A pup"]


def test_a_column_that_is_nearly_empty_counts(tmp_path):
    rows = [[f"{i}.jpg", "A dog", "test" * (i == 999), "NA"] for i in range(1000)]
    dataset = load(tmp_path, as_csv([["image", "caption", "set", "sku"], *rows]))
    assert dataset.splits == {"train": 999, "test": 1}


@pytest.mark.parametrize(
    "content",
    [
        "filename,filepath,caption\n1.jpg,a/1.jpg,A dog\n1.jpg,b/1.jpg,A cat",
        "image_id,url,caption\na/1.jpg,http://h/x.jpg,A dog\nb/1.jpg,http://h/y.jpg,A cat",
    ],
)
def test_of_two_image_columns_the_one_that_finds_the_files(tmp_path, content):
    assert [one.name for one in load(tmp_path, content)] == ["a/1.jpg", "b/1.jpg"]


def test_sheets_are_splits_or_a_choice(tmp_path):
    first, second = [["a.jpg", "A dog"]], [["b.jpg", "A cat"]]
    dataset = load(tmp_path, as_xlsx(Training=first, Validation=second), "c.xlsx")
    assert dataset.splits == {"train": 1, "val": 1}
    with pytest.raises(DatasetError, match=r"'Old', 'New'\. Choose with --sheet"):
        load(tmp_path, as_xlsx(Old=first, New=second), "c.xlsx")
    assert mtsm.load_dataset(tmp_path, sheet="new").captions == ["A cat"]


@pytest.mark.parametrize(
    ("name", "message"), [("c.xlsx", "as a workbook"), ("c.xls", "Save it as")]
)
def test_an_unreadable_workbook_says_how_to_save_it(tmp_path, name, message):
    with pytest.raises(DatasetError, match=message):
        mtsm.load_dataset(write_files(tmp_path, {name: b"\xd0\xcf\x11\xe0"}))


_LETTERS = st.characters(exclude_categories=["C"], exclude_characters="<&[")  # Markup is cleaned.
TEXT = st.text(_LETTERS | st.sampled_from(',;|\t\n"# '), max_size=20)
NAMES = st.text(st.characters(categories=["L", "Nd"]) | st.sampled_from(",;'#"), max_size=8)


@settings(max_examples=150)
@given(
    st.dictionaries(
        NAMES.map(lambda name: unicodedata.normalize("NFC", f"a{name}.jpg")),
        st.lists(
            TEXT.map(lambda text: re.sub(" +\n", "\n", f"A {text}".strip())), min_size=1, max_size=3
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.permutations(range(3)),
)
def test_whatever_csv_writes_is_read_back(
    tmp_path_factory, captions, separator, end, encoding, quoting, order
):
    rows = [HEADER, *([name, text, "train"] for name in captions for text in captions[name])]
    rows = [[row[index] for index in order] for row in rows]
    text = as_csv(rows, delimiter=separator, lineterminator=end, quoting=quoting)
    dataset = load(tmp_path_factory.mktemp("table"), text.encode(encoding))
    assert {one.name: list(one.captions) for one in dataset} == captions


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60))
def test_a_group_stays_in_one_split(tmp_path_factory, groups):
    rows = [["image", "caption", "SKU"], *([f"{i}.jpg", "A mug", g] for i, g in enumerate(groups))]
    dataset = load(tmp_path_factory.mktemp("groups"), as_csv(rows))
    assert len({(groups[int(one.name[:-4])], one.split) for one in dataset}) == len(set(groups))
    assert len(dataset.splits) == (3 if len(set(groups)) >= 3 else 1)
    assert dataset.splits["train"] == max(dataset.splits.values())


def test_kaggles_files(sample_data):
    formats = sample_data / "formats"
    kaggle = mtsm.load_dataset(formats / "kaggle", images=sample_data / "flickr8k")
    original = {one.path: one.captions for one in mtsm.load_dataset(sample_data / "flickr8k")}
    assert [one.captions for one in kaggle] == [original[one.path] for one in kaggle]
    assert len(kaggle) == 40
    (one,) = mtsm.load_dataset(formats / "flickr30k")
    assert (len(one.captions), one.path.is_file()) == (5, True)
