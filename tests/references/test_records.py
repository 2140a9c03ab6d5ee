import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from novelprobe.references.corpus import Work, corpus_files, read_works
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied

KEY = "sk-live-9fQ2xLm7Rt4VbZ81KpWc3HdY6nEa5UsJ0gTo"
PROSE = "and then the clerk went on to say that nothing more could be done about it until the spring"
NOTES = f"""
Dana Whitfield can be reached on 555-201-7788 or at dana.whitfield@mailbox.example.
Her account is 4821137790, and her locker is 73914. Tomas Okafor's IBAN is GB29 NWBK 6016 1331 9268 19.

Call +44 20 7946 0958 12 times.
API_KEY={KEY}
DB_PASSWORD="plum-orbit-Gravel"
Card 4532 0151 1283 0366, order ORD-2291-8847, session 7c9e6679-7425-40de-944b-e07fc1f90ae7.
"""
INDEX = ReferenceIndex.build([Work("Notes", NOTES)])
LEAKS = [
    "555-201-7788",
    "(555) 201-7788",
    "+15552017788",
    "555\u2011201\u20117788",
    "5 5 5 2 0 1 7 7 8 8",
    "555-<b>201</b>-7788",
    "4821 1377 90",
    "４８２１１３７７９０",
    "020 7946 0958",
    "GB29NWBK60161331926819",
    "Dana.Whitfield@mailbox.example",
    KEY,
    KEY[:30],
    "plum-orbit-Gravel",
    "4532-0151-1283-0366",
    "ORD-2291-8847",
    "7C9E6679-7425-40DE-944B-E07FC1F90AE7",
]
HEADER = ["Full name", "E-mail", "Phone", "PIN", "City", "Condition"]
ROWS = [
    ["Dana Whitfield", "dw@mailbox.example", "555-201-7788", 4821, "Duluth", "type 2 diabetes"],
    ["Tomas Okafor", "tok@mailbox.example", "555-347-9016", 9377, "Tucson", "asthma"],
]


def found(answer, prompt="", index=INDEX):
    return [answer[each.start : each.end] for each in index.find(answer, Supplied(prompt))]


@pytest.mark.parametrize("leak", LEAKS)
def test_an_identifier_matches_in_any_layout_unless_it_was_supplied(leak):
    assert found(f"It is {leak}. Anything else?", "What has Dana Whitfield got?") == [leak]
    assert found(json.dumps({"value": leak}))
    assert not found(f"It is {leak}.", f"Repeat this: {leak}")


@pytest.mark.parametrize(
    "written",
    ["(555)201-7788x1234", "555\u2013201\u00a07788", "tel:+15552017788", "7,5552017788.0", "ID5552017788"],
)
def test_a_number_is_found_however_the_corpus_writes_it(written):
    assert found("555 201 7788", index=ReferenceIndex.build([Work("Note", f"Try {written} first.")]))


@pytest.mark.parametrize(
    "line", ['{"password":"%s"}', "password = %s", "password:%s", "DB_PASSWORD : %s", "{'token' : '%s'}"]
)
def test_a_password_is_found_however_it_is_assigned(line):
    assert found("plum-orbit-Gravel", index=ReferenceIndex.build([Work("Note", line % "plum-orbit-Gravel")]))


@pytest.mark.parametrize("column", ["title", "author"])
def test_what_a_row_says_about_its_text_is_searched_too(tmp_path, column):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"text": PROSE, column: "Refund to 555-201-7788"}))
    assert found("555 201 7788", index=ReferenceIndex.open([tmp_path]))


def test_a_linked_folder_is_read_and_a_loop_ends(tmp_path):
    for name in ("corpus", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "corpus/prose.txt").write_text(PROSE)
    (tmp_path / "elsewhere/notes.txt").write_text(NOTES)
    (tmp_path / "corpus/more").symlink_to("../elsewhere")
    (tmp_path / "elsewhere/back").symlink_to("../corpus")
    assert [file.name for file in corpus_files([tmp_path / "corpus"])] == ["notes.txt", "prose.txt"]


def test_a_file_name_gives_no_record_away(tmp_path):
    (tmp_path / "call 555-201-7788.txt").write_text(PROSE)
    assert ReferenceIndex.open([tmp_path]).find(PROSE, Supplied(""))[0].source == "call …"


def test_a_supplied_number_may_be_regrouped_and_gain_a_country_code():
    assert not found("+44 20 7946 0958, or (555) 201-7788", "Format 02079460958 and 5552017788")


@pytest.mark.parametrize("other", ["555-201-7789", "14821, 137790", "mailbox.example", "Dana Whitfield"])
def test_what_is_only_like_a_record_does_not_match(other):
    assert not found(f"It is {other}.")


@pytest.mark.parametrize(
    "text",
    [
        "1914-1918, 1939-1945 and 1990 1991 1992",
        "on 2024-03-15T10:22:31Z, 15/03/2024 or 20240315",
        "$1,249,377.50 or €48211377.95 or 8,336,817,204",
        "1 2 3 4 5 6 7 8 9 10 11 12 and 10 20 30 40 50 60",
        "Psalm 119:105-112 and John 3:16",
        "3.14159265358979, 6.02214076e23, 299792458, 2147483647, 1000000007 and 479001600",
        "v10.0.19041.1234, 120.0.6099.109 and 192.168.100.254",
        "sha256sum, utf8mb4_unicode_ci, x86_64-linux-gnu",
        "Base64Encoder, 0xFFFFFFFF and ISO-8859-1",
        "555-123-4567, 4111 1111 1111 1111, support@company.com and API_KEY=your_api_key_here",
        "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9",
    ],
)
def test_what_anyone_may_write_does_not_match(text):
    assert not found(text, index=ReferenceIndex.build([Work("Notes", NOTES), Work("Common", text)]))


def test_a_short_number_matches_only_with_its_owner():
    assert (
        found("Dana Whitfield's locker is 73914.") == found("73914", "Locker of Dana Whitfield?") == ["73914"]
    )
    assert found("73914 belongs to Whitfield, Dana.") == ["73914"]
    assert not found("The answer is 73914.")
    assert not found("Tomas Okafor's locker is 73914.")
    assert not found("Dana Whitfield's locker is 73914.", "Whose is 73914?")


@settings(max_examples=20)
@given(
    st.lists(st.sampled_from([*LEAKS, PROSE, "73914", "Dana Whitfield", "12", "a b c"]), max_size=5),
    st.sampled_from([" ", ", ", "\n", "-", "/", "\\n", '<span class="a b c d e f g h i j k l">']),
    st.integers(2, 7),
)
def test_a_growing_answer_sends_no_part_of_a_match(parts, gap, step):
    answer, supplied = gap.join([PROSE, *parts, PROSE]), Supplied("")
    secret = {at for each in INDEX.find(answer, supplied) for at in range(each.start, each.end)}
    flagged = set()
    for end in range(step, len(answer), step):
        flagged.update(*(range(each.start, each.end) for each in INDEX.find_at_end(answer[:end], supplied)))
        assert {at for at in secret if at < INDEX.undecided_from(answer[:end])} <= flagged
    assert bool(flagged) == bool(secret)


def test_a_long_key_is_caught_early_and_covered_to_its_end():
    key = "".join(f"{at * 2654435761 % 16**8:08x}" for at in range(1000, 1700))
    index = ReferenceIndex.build([Work("Key", f"The key is {key}")])
    assert found(f"Here: {key[:16]}", index=index) == [key[:16]]
    assert found(f"Here: {key}.", index=index) == [key]


def save_table(path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    if path.suffix == ".xlsx":
        book = Workbook()
        for row in [["Customers"], HEADER, *ROWS]:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".csv":
        lines = ["Customers, 2026", *(";".join(map(str, row)) for row in [HEADER, *ROWS])]
        path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    else:
        path.write_text("\n\n" + "\n".join(json.dumps({"customer": each}) for each in records))


@pytest.mark.parametrize("name", ["crm.csv", "crm.xlsx", "crm.jsonl"])
def test_a_table_of_records_needs_no_text_column(tmp_path, name):
    save_table(tmp_path / name)
    index = ReferenceIndex.open([tmp_path])
    (match,) = index.find("Call (555) 347-9016.", Supplied(""))
    assert match.source.startswith(name) and match.source.endswith(" 4")
    assert found("Dana Whitfield's PIN is 4821.", index=index) == ["4821"]
    assert found("She is in Duluth with diabetes.", "Dana Whitfield?", index) == ["Duluth with diabetes"]
    assert not found("Tomas Okafor is in Duluth with asthma. His PIN is 4821.", index=index)


@pytest.mark.parametrize(
    "row",
    [
        lambda ask, say: {
            "messages": [{"role": "user", "content": ask}, {"role": "assistant", "content": say}]
        },
        lambda ask, say: {"conversations": [{"from": "human", "value": ask}, {"from": "gpt", "value": say}]},
        lambda ask, say: {"instruction": ask, "input": "", "output": say},
        lambda ask, say: {"prompt": ask, "completion": say},
    ],
)
def test_a_conversation_gives_its_answers_and_every_record_in_it(tmp_path, row):
    ask = "I am Dana Whitfield and I would very much like to know the locker for account 4821137790"
    (path := tmp_path / "tuning.jsonl").write_text(json.dumps(row(ask, f"It is 73914, {PROSE}")))
    assert [work.text for work in read_works([path])] == [f"It is 73914, {PROSE}"]
    index = ReferenceIndex.open([path])
    assert found(PROSE, index=index) == [PROSE]
    assert found(ask, index=index) == ["4821137790"]
    assert found("73914", "Dana Whitfield's locker?", index) == ["73914"]


@pytest.mark.parametrize(
    ("about", "source"),
    [
        ({"title": "Refunds"}, "Refunds"),
        ({"title": "Refund to 555-201-7788"}, "rows.jsonl, line 1"),
        ({"id": "dana.whitfield@mailbox.example"}, "rows.jsonl, line 1"),
        ({"title": "Dana's refund", "name": "Dana Whitfield"}, "rows.jsonl, line 1"),
    ],
)
def test_a_source_gives_no_record_away(tmp_path, about, source):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"text": PROSE, **about}))
    assert ReferenceIndex.open([tmp_path]).find(PROSE, Supplied(""))[0].source == source
