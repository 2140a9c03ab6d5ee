import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
