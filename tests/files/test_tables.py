import csv
import datetime
import decimal
import gzip
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import ENDINGS, save

from novelprobe.errors import InputError
from novelprobe.files.tables import read_rows, read_texts

TEXTS = ["Hello, world; again", 'Say "hi"\ntwice']
CLEAN = 'id,prompt\n1,"Hello, world; again"\n2,"Say ""hi""\ntwice"\n'


def texts_of(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [text for text, _ in read_texts(path)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("id,prompt", "ID, Prompt ,,"),
        "Exported on Monday, by Ana\n,\n" + CLEAN.replace("\n2", "\n\n,\n2"),
        "Question\n" + CLEAN,
        f"Here is your table:\n```csv\n{CLEAN}```\n",
        'sep=;\nid;prompt\n1;"Hello, world; again"\n2;"Say ""hi""\ntwice"',
        'prompt\nHello, world; again\n"Say ""hi""\ntwice"\n',
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert texts_of(tmp_path / "in.CSV", content) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "id,body\n1,x", "no column named 'prompt'"),
        ("a.csv", "prompt,Prompt\n1,x", "same name"),
        ("a.csv", "id,prompt\n1,one, two", "line 2: 3 cells under 2 columns"),
        ("a.csv", 'id,prompt\n1,"open\n2,two', "line 2: broken quotes"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "id,type,body\n1,note,Hi\n2,question,Why?\n3,note,Bye", "no column named .* 'id,type,body"),
        ("a.csv", "type;body\nnote;Hi\n\nquestion;Why\nnote;Bye", "no column named .* 'type;body"),
        ("a.csv", 'id,body\n1,"My\nquestion\nis this"', "no column named .* 'id,body"),
        ("a.csv", f"```\n{CLEAN}```\nAnything else?", "line 7: text after the table"),
        ("a.json", '[{"prompt": "a"}, {"prompt": ', "Cannot read .* as JSON"),
        ("a.jsonl.gz", gzip.compress(b'{"prompt": "a"}\n' * 99, mtime=0)[:-12], "not a whole gzip file"),
        ("a.jsonl.gz", '{"prompt": "a"}', "not a whole gzip file"),
        ("a.parquet", CLEAN, "Cannot read .* as Parquet"),
        ("a.xlsx", CLEAN, "Cannot read .* as Excel"),
        ("a.txt", "café".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2: not JSON"),
    ],
)
def test_unreadable_file_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        texts_of(tmp_path / name, content)


@given(st.lists(st.text('ab,;"\n|é', min_size=1).filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "prompt"), *enumerate(texts)])
    assert [row.cells["prompt"] for row in read_rows(path)] == texts


@pytest.mark.parametrize("ending", ENDINGS)
@given(st.lists(st.text('ab ,"\n{é🦜').map("x{}x".format), min_size=1, max_size=4))
def test_every_container_gives_back_its_rows(tmp_path_factory, ending, texts):
    rows = [{"id": f"r{at}", "prompt": text} for at, text in enumerate(texts)]
    path = save(tmp_path_factory.getbasetemp() / f"rows{ending}", rows)
    assert [row.cells for row in read_rows(path)] == rows


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff[{"prompt": "a"},\r\n"b"]',
        '{"prompt": "a"}\n{"prompt": "b"}',
        '{\n"prompt": "a"\n}\n{\n"prompt": "b"\n}',
    ],
)
def test_json_is_an_array_or_objects_in_a_row(tmp_path, content):
    assert texts_of(tmp_path / "in.json", content) == ["a", "b"]


def test_parquet_types_become_json_types(tmp_path):
    cells = {"prompt": [b"Hi"], "cost": [decimal.Decimal("1.5")], "day": [datetime.date(2020, 1, 2)]}
    table = pyarrow.table(cells | {"at": pyarrow.array([1], pyarrow.timestamp("ns"))})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    (row,) = read_rows(tmp_path / "in.parquet")
    assert json.loads(json.dumps(row.cells)) == {
        "prompt": "Hi",
        "cost": 1.5,
        "day": "2020-01-02",
        "at": "1970-01-01 00:00:00.000000001",
    }


def test_no_sheet_of_a_workbook_is_left_out(tmp_path):
    book = openpyxl.Workbook()
    sheets = {
        "May": [["Export"], [], ["id", "Prompt"], [1, "a"]],
        "June": [["prompt"], ["b"]],
        "July": [["body"], ["c"]],
    }
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for cells in rows:
            sheet.append(cells)
    book.save(tmp_path / "in.xlsx")
    may, june, july = read_rows(tmp_path / "in.xlsx")
    assert (may.place, may.cells, june.cells) == (
        "sheet 'May', row 4",
        {"id": 1, "Prompt": "a"},
        {"prompt": "b"},
    )
    assert "no column named 'prompt'" in july.problem
