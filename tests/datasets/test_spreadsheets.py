"""What spreadsheets and pandas do to ids, lists, quotes and numbers."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mtsm
from mtsm.datasets.tables.number_formats import shown
from mtsm.errors import DatasetError
from tests.helpers import rows_of, write_files

NUMBERS = range(995, 1015)


def load(folder, text, files=(), **options):
    return mtsm.load_dataset(
        write_files(folder, dict.fromkeys(files, "") | {"c.csv": text}), **options
    )


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{},0", "'{:06d}", "{:,}", "{:.3E}"])
def test_an_id_finds_its_file_and_its_split_however_it_was_saved(tmp_path, spelling):
    def table(pattern):
        return "id;caption\n" + "\n".join(f"{pattern.format(n)};A dog {n}" for n in NUMBERS)

    clean = load(tmp_path, table("{:06d}"), [f"in/{n:06d}.jpg" for n in NUMBERS])
    saved = load(tmp_path, table(spelling))
    assert rows_of(saved) == rows_of(clean)
    assert [one.path for one in saved] == [tmp_path / f"in/{n:06d}.jpg" for n in NUMBERS]


def test_an_id_that_fits_two_files_or_has_lost_digits_is_named(tmp_path, caplog):
    with pytest.raises(DatasetError, match=r"could be .*001\.jpg or .*01\.jpg"):
        load(tmp_path, "id,caption\n1,A dog", ["01.jpg", "001.jpg"])
    assert load(tmp_path, "id,caption\n1,A dog", ["1.jpg"])[0].path.name == "1.jpg"
    assert "001.jpg without its zeros" in caplog.text
    with pytest.raises(DatasetError, match=r"1\.23457E\+11 has been rounded"):
        load(tmp_path, "id,caption\n1.23457E+11,A dog", ["123456789012.jpg"])


def test_a_missing_padded_id_does_not_take_another_rows_file(tmp_path):
    dataset = load(tmp_path, "id,caption\n01,A dog\n1,A cat", ["1.jpg"])
    assert [one.captions for one in dataset if one.path.is_file()] == [("A cat",)]


MOMENT = datetime.datetime(2024, 3, 5, 14, 7, 9)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (7, "0000", "0007"),
        (12345, "000", "12345"),
        (7, '"IMG_"0000".jpg"', "IMG_0007.jpg"),
        (12034, r"000\-000", "012-034"),
        (0.1 + 0.2, "General", "0.3"),
        (5, 'General" kg"', "5 kg"),
        (0.125, "0%", "13%"),
        (0.5, "#.0#", ".5"),
        (1234567.891, "#,##0.00 [$€-407];[Red]-0", "1,234,567.89 €"),
        (True, "General", "TRUE"),
        ("a", '@".jpg"', "a.jpg"),
        (MOMENT, "mm-dd-yy", "2024-03-05"),
        (MOMENT, "d-mmm-yyyy h:mm:ss", "5-Mar-2024 14:07:09"),
        (MOMENT, 'yyyymmdd"_"hhmm', "20240305_1407"),
        (0.5, "# ?/?", None),
    ],
)
def test_a_number_format_gives_what_excel_shows(value, number_format, text):
    assert shown(value, number_format) == text


def test_names_and_captions_are_read_as_shown_and_groups_as_stored(tmp_path):
    def read(formats):
        book, buffer = openpyxl.Workbook(), io.BytesIO()
        book.active.append(["image", "caption", "sku"])
        for number in NUMBERS:
            book.active.append([number, 0.25, number // 2])
            for cell, number_format in zip(book.active[book.active.max_row], formats, strict=True):
                cell.number_format = number_format
        book.save(buffer)
        return mtsm.load_dataset(write_files(tmp_path, {"c.xlsx": buffer.getvalue()}))

    write_files(tmp_path, {f"P-{number:05d}.jpg": "" for number in NUMBERS})
    dataset = read(['"P-"00000', '0%" off"', "000000"])
    assert all(one.path.is_file() and one.captions == ("25% off",) for one in dataset)
    assert rows_of(dataset) == rows_of(read(['"P-"00000', '0%" off"', "General"]))


def test_files_may_be_named_as_the_cells_are_stored(tmp_path):
    book = openpyxl.Workbook()
    for row in ["image", "caption"], [1, "A dog"], [1.2, "A cat"]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).number_format = '"No. "0'
    book.save(write_files(tmp_path, {"1.jpg": "", "1.2.jpg": ""}) / "c.xlsx")
    assert [one.path.name for one in mtsm.load_dataset(tmp_path)] == ["1.jpg", "1.2.jpg"]


PAIR = ["A dog's café", "A pup"]


@pytest.mark.parametrize(
    "cell",
    [
        repr(list(np.array(PAIR))),
        repr(np.array(PAIR)),
        repr(np.array(PAIR, object)),
        repr([*np.array(PAIR), np.float64("nan")]),
        repr([[text] for text in PAIR]),
        repr([text.encode() for text in PAIR]),
        """c("A dog's café", "A pup")""",
        """{"A dog's café","A pup"}""",
    ],
)
def test_a_list_as_any_program_prints_it(tmp_path, cell):
    assert load(tmp_path, f"image\tcaptions\na.jpg\t{cell}").captions == PAIR


def test_pandas_own_array_as_it_prints_it(tmp_path, caplog):
    def read(captions):
        frame = pd.DataFrame({"image": "a.jpg", "caption": captions})
        return load(tmp_path, frame.groupby("image").caption.unique().to_csv()).captions

    assert read(["A dog", "A pup"]) == ["A dog", "A pup"]
    read(PAIR)  # It does not escape the apostrophe.
    assert "cut short or malformed" in caplog.text


def test_a_list_of_words_is_one_caption_unless_told(tmp_path, caplog):
    text = "image\tcaption\na.jpg\t['a', 'dog', 'runs']\nb.jpg\t[['a', 'cat', '.'], ['a', 'kit']]"
    assert load(tmp_path, text + "\nc.jpg\t['an', 'owl', '.']").captions[:3] == [
        *("a dog runs", "a cat .", "a kit")
    ]
    assert "--list-items captions" in caplog.text
    assert mtsm.load_dataset(tmp_path, list_items="captions")[0].captions == ("a", "dog", "runs")


@pytest.mark.parametrize(
    "captions",
    [
        ["dog", "pup"],
        ["一只狗", "小狗在跑", "黑色的狗"],
        ["一只狗在跑步", "小狗在草地上", "草地上的小狗"],
    ],
)
def test_short_lists_and_unspaced_sentences_stay_captions(tmp_path, captions):
    assert load(tmp_path, f"image\tcaption\na.jpg\t{captions}").captions == captions


@pytest.mark.parametrize(
    "caption", ["A mug.\nFor the back, see b.jpg", "A mug.\nSee b.jpg, the back", "A, b\n\nc, d"]
)
@pytest.mark.parametrize("row", ['a.jpg,"{}"', 'a,"{}"'])
def test_a_cell_of_several_lines_is_one_caption(tmp_path, caplog, caption, row):
    dataset = load(tmp_path, f"image,caption\n{row.format(caption)}\nb.jpg,A cat\nc.jpg,An owl")
    assert dataset.captions == [caption, "A cat", "An owl"]
    assert not caplog.text


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ('a.jpg,"A dog\nb.jpg,A cat\nc.jpg,A 12"', "never closed, which is kept as text: 1, from"),
        ('a.jpg,"A dog\nb.jpg, A cat 12"\nc.jpg,An owl', "never closed"),
        ('1,"A dog\n2,A cat\n3,A 12"\n4,An owl\n5,A bee', "lines look like rows: 1"),
        ("a.jpg,A dog\nb.jpg,A cat\nc.jpg,['An owl' ... 'A bird']", "cut short"),
        ("""a.jpg,A dog\nb.jpg,A cat\nc.jpg,"['An owl', 'A bi..." """, "cut short"),
    ],
)
def test_an_open_quote_or_list_swallows_no_row_and_is_named(tmp_path, caplog, rows, warning):
    assert [len(one.captions) for one in load(tmp_path, f"image,caption\n{rows}")] == [1, 1, 1]
    assert warning in caplog.text
