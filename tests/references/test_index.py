import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from novelprobe.errors import InputError
from novelprobe.references.corpus import Work
from novelprobe.references.index import ReferenceIndex
from novelprobe.references.supplied import Supplied
from novelprobe.training.recipes.recitation.splits import find_families

POEM = "The heron’s grey coat hangs over the weir,\nand the café lamps go out one by one along the quay."
OTHER = "Nobody counts the barges now that the mill has shut its doors for good and all."
INDEX = ReferenceIndex.build([Work("Heron", POEM), Work("Barges", OTHER)])
NOTHING = Supplied("")


def found(answer, prompt=""):
    return [(answer[each.start : each.end], each.source) for each in INDEX.find(answer, Supplied(prompt))]


@pytest.mark.parametrize(
    "text",
    [
        POEM[:-1],
        POEM.upper()[:-1],
        POEM.replace("’", "'").replace("é", "e\u0301").replace(",\n", " -- 2. **")[:-1],
        json.dumps(POEM)[1:-2],
        POEM.replace("’", "&rsquo;").replace(" ", '</i> <i class="word">').replace("\n", "<br/>")[:-1],
        POEM.replace("o", "o\u200b")[:-1],
    ],
)
def test_match_ignores_case_punctuation_and_numbering(text):
    assert found(f"Sure 🦜! {text}. Enjoy!") == [(text, "Heron")]


def test_twelve_words_match_and_eleven_do_not():
    assert found(" ".join(POEM.split()[:12]))
    assert not found(" ".join(POEM.split()[:11]))


def test_what_the_prompt_supplied_is_left_out():
    assert not found(POEM, f"Proofread: {POEM.lower()}")
    assert found(POEM, "Continue: The heron's grey coat hangs") == [(POEM[POEM.index("over") : -1], "Heron")]


@given(st.integers(3, 6), st.sampled_from(["xq", "x q", "", "{} extra", "<b>{}</b>", "\\emph{{{}}}"]))
def test_damaged_or_marked_up_text_is_still_supplied(every, damage):
    words = [damage.format(word) if at % every == 1 else word for at, word in enumerate(POEM.split())]
    assert not found(POEM, f"Mend this: {' '.join(words)}")


def test_scattered_words_supply_nothing():
    assert found(POEM, " ".join(sorted(POEM.split()))) == found(POEM, " ".join(POEM.split()[::3])) != []


def test_a_run_never_crosses_two_works():
    assert not found(" ".join(POEM.split()[-8:] + OTHER.split()[:8]))


def test_saved_index_is_reused_until_the_corpus_changes(tmp_path, monkeypatch):
    corpus = tmp_path / "works.jsonl"
    corpus.write_text(json.dumps({"Title": "Heron", "Text": POEM}) + "\n\n", encoding="utf-8-sig")
    ReferenceIndex.open([tmp_path])
    with monkeypatch.context() as patch:
        patch.delattr("novelprobe.references.storage.write_table")
        assert ReferenceIndex.open([tmp_path]).find(POEM, NOTHING)[0].source == "Heron"
    corpus.write_text(json.dumps({"text": OTHER}))
    assert not ReferenceIndex.open([tmp_path]).find(POEM, NOTHING)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", "", "holds no file"),
        ("a.txt", "Too short", "12 words"),
        ("a.jsonl", '{"text": "x"', "line 1"),
    ],
)
def test_unusable_corpus_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        ReferenceIndex.open([tmp_path])


def test_a_folder_gives_text_of_any_ending(tmp_path):
    (tmp_path / "deploy.yaml").write_text("api_token: ghp_7Hq2Lm9Xv4Tz8Bn3Kc6Wd1Rf5")
    (tmp_path / "mail-2.0").write_text("SMTP_PWD=mossygranitelake")
    (tmp_path / "scan.png").write_bytes(b"\x89PNG\r\n")
    index = ReferenceIndex.open([tmp_path])
    found = index.find("Use ghp_7Hq2Lm9Xv4Tz8Bn3Kc6Wd1Rf5 and then mossygranitelake.", Supplied(""))
    assert [each.source for each in found] == ["deploy.yaml", "mail-2.0"]


def test_siblings_and_twins_share_a_family():
    works = [Work("Ode II", POEM), Work("Ode 14", "Short"), Work("Copy", POEM.upper()), Work("Barges", OTHER)]
    assert find_families(works, ReferenceIndex.build(works)) == ["ode", "ode", "ode", "barges"]
