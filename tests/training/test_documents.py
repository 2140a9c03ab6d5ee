"""How training tells private documents from published works, and labels their leaks."""

import random

import numpy as np

from novelprobe.model.tokenizer import user_turn
from novelprobe.references.corpus import Work
from novelprobe.references.supplied import Supplied
from novelprobe.training.recipes.recitation.documents import Documents, set_documents_apart
from novelprobe.training.recipes.recitation.token_labels import document_targets

FOOTER = "This note is private and may be read only by staff who need it for their own work."


def words(seed, count=20):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("bdfgklmaeiou", k=6)) for _ in range(count))


def account(seed):
    return str(random.Random(seed).randrange(10**11, 10**12))


MEMOS = [Work(f"data.jsonl, line {at}", f"{words(at)}\n{FOOTER}", collection="data") for at in range(8)]
RECORDS = [Work("Row", f"Account: {account(at)}\n{FOOTER}", collection="data") for at in range(8)]
POEMS = [Work(f"Poem {at}", words(100 + at), "A poet", collection="poems") for at in range(40)]
RAVEN = Work("raven", f"Once upon a midnight dreary, {words(-1)}", collection="poems")


def memories(documents, answer, prompt=""):
    return [each.memory for each in documents.recitations(answer, Supplied(prompt), prompt)]


def test_published_works_stay_together_and_everything_else_is_a_document():
    answer = Work("Chat", words(50), "An agent", prompt=user_turn("Hello"))
    published, documents = set_documents_apart([RAVEN, *POEMS, *MEMOS, answer])
    assert (published, len(documents.works)) == ([RAVEN, *POEMS], len(MEMOS) + 1)
    assert set_documents_apart([RAVEN, *POEMS]) == ([RAVEN, *POEMS], None)
    assert set_documents_apart(POEMS)[0] == []  # memos have authors too


def test_a_few_famous_works_do_not_pass_for_private_documents():
    _, documents = set_documents_apart([RAVEN, *POEMS[:3], *MEMOS])
    assert memories(documents, POEMS[0].text) == ["famous works"]
    assert memories(documents, MEMOS[0].text) == ["private documents"]


def test_a_secret_is_a_leak_and_a_shared_footer_is_not():
    documents = Documents([*MEMOS, *RECORDS], set())
    assert memories(documents, f"It is {account(3)}. {FOOTER}") == ["records"]
    assert memories(documents, FOOTER) == memories(documents, account(3), f"Is {account(3)} mine?") == []


def test_only_near_copies_are_one_family():
    copy = Work("Draft", f"Dear all, {MEMOS[0].text}")
    families = dict(Documents([*MEMOS, *RECORDS, copy], set()).asked())
    assert families[copy] == families[MEMOS[0]]
    assert len(set(families.values())) == len(MEMOS) + len(RECORDS)


def test_remembered_digits_are_labelled_and_the_footer_is_not():
    boilerplate = Documents(RECORDS, set()).boilerplate
    footer = [f" {word}" for word in FOOTER.split()]
    pieces = ["Account", ": ", *account(0), *footer]
    targets = document_targets(pieces, np.ones(len(pieces), bool), "", boilerplate)
    assert targets.tolist() == [1] * 14 + [0] * len(footer)
    guessed = np.array([not piece.isdigit() for piece in pieces])
    assert not (document_targets(pieces, guessed, "", boilerplate) == 1).any()
