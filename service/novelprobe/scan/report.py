"""Writes results.json a document at a time, and report.html for the most memorized."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from novelprobe.reports.pages import write_page
from novelprobe.scan.documents import Corpus
from novelprobe.scan.results import RESULTS_FILE, Passage, Scan, ScannedDocument, Totals
from novelprobe.training.predictable import Reason

DOCUMENTS_SHOWN, PASSAGES_SHOWN, EXAMPLES_SHOWN = 50, 3, 3
REASONS: dict[Reason, str] = {
    "base": "known to the base model",
    "boilerplate": "boilerplate that many documents share",
    "repetition": "a repeat of earlier text",
    "counting": "counting",
}


def quoted_passages(document: ScannedDocument) -> list[Passage]:
    return sorted(document.passages, key=lambda each: -len(each.text))[:PASSAGES_SHOWN]


def write_report(
    folder: Path,
    documents: Iterable[ScannedDocument],
    top: list[ScannedDocument],
    corpus: Corpus,
    setup: dict[str, str],
) -> Scan:
    totals, first_error = Totals(), None
    examples: defaultdict[Reason, dict[str, str]] = defaultdict(dict)  # each text's document
    with (partial := folder / f"{RESULTS_FILE}.partial").open("w", encoding="utf-8") as file:
        file.write('{"documents": [')
        for at, document in enumerate(documents):
            file.write(f"{',' * bool(at)}\n{document.model_dump_json()}")
            totals.add(document)
            first_error = first_error or (document.error and f"{document.name}: {document.error}")
            for each in document.set_aside:
                if len(examples[each.reason]) < EXAMPLES_SHOWN:
                    examples[each.reason].setdefault(each.text, document.name)
        findings = list(_findings(totals, top, setup["model"]))
        if first_error:
            findings.append(
                f"Documents that could not be scanned: {totals.failed}. The first is {first_error}."
            )
        if unread := corpus.unread_columns:
            findings.append(f"Columns that hold text and were not scanned: {', '.join(unread)}.")
        if others := corpus.other_files:
            findings.append(f"Files of a kind that is not scanned: {len(others):,}, such as {others[0]}.")
        scan = Scan(findings=findings, totals=totals, setup=setup, folder=folder)
        file.write(f"\n],{scan.model_dump_json(indent=2).removeprefix('{')}\n")
    partial.replace(folder / RESULTS_FILE)
    write_page(
        folder,
        "scan/report.html.jinja",
        **dict(scan),
        top=top,
        quoted_passages=quoted_passages,
        examples=examples,
        reasons=REASONS,
    )
    return scan


def _findings(totals: Totals, top: list[ScannedDocument], model: str) -> Iterator[str]:
    if top:
        yield (
            f"{model} has memorized text from {totals.memorized_documents:,} of {totals.documents:,} "
            f"documents ({totals.rate:.1%}). That is {totals.memorized_characters / totals.characters:.1%} "
            "of all their text."
        )
        named = ", ".join(f"“{each.name}” ({each.memorized_share:.0%})" for each in top[:3])
        yield f"The most memorized: {named}."
    else:
        yield f"No memorized passage was found. Documents scanned: {totals.documents:,}."
        yield "That holds only for the text as given, so scan it in the form that the model was trained on."
    if tried := [
        each.confirmed for document in top for each in document.passages if each.confirmed is not None
    ]:
        yield f"Given their prompts, the model really wrote {sum(tried)} of the top {len(tried)} passages."
    for reason, meaning in REASONS.items():
        if count := totals.set_aside[reason]:
            yield f"Passages that the model reproduces, and that are set aside as {meaning}: {count:,}."
