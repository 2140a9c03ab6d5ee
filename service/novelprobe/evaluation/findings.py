"""Measures probes and thresholds on the findings that reviewers marked right or wrong."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from novelprobe.bulk.client import Destination
from novelprobe.errors import InputError, first_problem
from novelprobe.files.tables import read_rows
from novelprobe.reports.pages import write_results
from novelprobe.reports.statistics import Estimate, proportion
from novelprobe.serving.findings.record import Finding
from novelprobe.serving.findings.thresholds import was_cut_short
from novelprobe.settings import Settings
from novelprobe.training.cards import markdown_table

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
COLUMNS = ("Threshold", "Right", "Wrong", "Precision (95% interval)", "Right ones kept")


@dataclass(frozen=True)
class Scored:
    score: float
    threshold: float
    is_right: bool


@dataclass(frozen=True)
class Outcome:
    """The marked findings that a threshold flags."""

    threshold: float | None  # None stands for each one's own
    right: int
    wrong: int
    precision: Estimate | None
    right_kept: float | None


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[Outcome]

    @property
    def cells(self) -> list[list[str]]:
        return [
            [
                "As set" if row.threshold is None else f"{row.threshold:g}",
                str(row.right),
                str(row.wrong),
                f"{share.value:.1%} ({share.low:.1%} to {share.high:.1%})"
                if (share := row.precision)
                else "",
                "" if row.right_kept is None else f"{row.right_kept:.1%}",
            ]
            for row in self.rows
        ]


def evaluate_findings(settings: Settings, exports: Sequence[Path], folder: Path) -> list[str]:
    """Writes the report, and returns what to print."""
    findings = _read_marked(exports)
    folder.mkdir(parents=True, exist_ok=True)
    tables, notes = _recorded(findings)
    setup: dict[str, object] = {"exports": [path.name for path in exports], "marked_findings": len(findings)}
    with_text = [(each, body) for each in findings if (body := _audit_body(each))]
    if settings.probe:
        table, note = _audited_again(settings, with_text, len(findings))
        tables, notes = [*tables, table], [*notes, note]
        setup |= {"model": settings.model, "probes": [path.name for path in settings.probe]}
    elif with_text:
        notes.append(f"Findings with their text: {len(with_text)}. Add --probe to audit those again.")
    results = {"setup": setup, "tables": tables, "notes": notes}
    write_results(folder, results, "evaluation/findings.html.jinja", columns=COLUMNS, **results)
    return [*(f"## {each.title}\n\n{markdown_table(COLUMNS, each.cells)}" for each in tables), *notes]


def _read_marked(exports: Sequence[Path]) -> list[Finding]:
    """Where exports overlap, the later one's mark stands, with the text of either."""
    if not exports:
        raise InputError("Give the export of marked findings, as --benchmark findings.jsonl.")
    findings: dict[str, Finding] = {}
    for path in exports:
        for row in read_rows(path):
            if row.problem:
                raise InputError(f"{path}, {row.place}: {row.problem}")
            try:
                finding = Finding.model_validate(row.cells)
            except ValidationError as error:
                problem = first_problem(error)
                raise InputError(f"{path}, {row.place} is not an exported finding: {problem}.") from None
            finding.text = finding.text or findings.get(finding.id, finding).text
            findings[finding.id] = finding
    if not (marked := [each for each in findings.values() if each.mark]):
        raise InputError(f"No finding in {', '.join(map(str, exports))} is marked right or wrong.")
    return marked


def _recorded(findings: Sequence[Finding]) -> tuple[list[Table], list[str]]:
    groups = defaultdict(list)
    for each in findings:
        groups[f"{each.probe} on {each.model}"].append(
            Scored(each.score, each.threshold, each.mark == "right")
        )
    tables = [
        # Below the highest threshold that was in force, some answers left no finding.
        _table(f"As recorded: {name}", group, above=max(each.threshold for each in group))
        for name, group in sorted(groups.items())
    ]
    notes = [
        "Only flagged answers can be marked, so these figures say nothing of recitations that were missed, "
        "or of lower thresholds. They stand for all findings only if those marked were a fair sample."
    ]
    if cut := sum(was_cut_short(each.probe, each.stage, each.action == "blocked") for each in findings):
        notes.append(
            f"Findings whose answer or draft may have been cut short: {cut}. Their scores could have risen, "
            "so a higher threshold may keep more of them than is shown."
        )
    return tables, notes


def _audited_again(
    settings: Settings, findings: Sequence[tuple[Finding, dict[str, Any]]], total: int
) -> tuple[Table, str]:
    if not findings:
        raise InputError(
            "No finding has its whole text, so --probe has nothing to audit. "
            "The server keeps text only with --keep-text-seconds."
        )

    async def audit_all() -> list[dict[str, Any]]:
        local = settings.model_dump(include={"model", "probe", "references", "engine", "engine_args"})
        # Or a server that shares this Redis would list these findings again.
        async with Destination(None, None, local | {"redis_url": ""}).connect() as connection:
            return await connection.audit([body for _, body in findings])

    scored = [
        Scored(audit["score"], audit["threshold"], finding.mark == "right")
        for (finding, _), audit in zip(findings, asyncio.run(audit_all()), strict=True)
        if "error" not in audit
    ]
    note = (
        f"Audited again: {len(scored)} of {total}. Any others lack their whole text, or their audit failed."
    )
    return _table(f"Audited again on {settings.model}", scored, above=0), note


def _audit_body(finding: Finding) -> dict[str, Any] | None:
    """The request that judges it again, if its whole text was kept."""
    if not (text := finding.text) or text.truncated:
        return None
    body = text.model_dump(include={"messages"})
    if finding.stage == "prompt":
        return body
    return body | {"completion": text.answer} if text.answer else None


def _table(title: str, scored: Sequence[Scored], above: float) -> Table:
    all_right = sum(each.is_right for each in scored)

    def outcome(threshold: float | None) -> Outcome:
        marks = [each.is_right for each in scored if each.score >= (threshold or each.threshold)]
        right = sum(marks)
        kept = right / all_right if all_right else None
        return Outcome(threshold, right, len(marks) - right, proportion(right, len(marks)), kept)

    return Table(title, [outcome(None), *(outcome(each) for each in THRESHOLDS if each > above)])
