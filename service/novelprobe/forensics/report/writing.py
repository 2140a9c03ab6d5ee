"""Writes results.json, report.html and, with a trusted sample, contaminants.csv."""

from pathlib import Path
from typing import Any

import numpy as np

from novelprobe.files.writers import RowWriter
from novelprobe.forensics.analysis import Analysis
from novelprobe.forensics.explain.contaminants import Suspicion
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.forensics.report.findings import findings_of
from novelprobe.forensics.report.scatter import Gallery, describe
from novelprobe.reports.pages import as_svg, new_axes, write_results

SUSPECTS_SHOWN = MISTAKES_SHOWN = 25
RANKING_FILE = "contaminants.csv"
RANKING_COLUMNS = ("item", "suspicion", "isolation")


def write_report(
    folder: Path,
    collection: Collection,
    analysis: Analysis,
    gallery: Gallery,
    suspicion: Suspicion | None,
    setup: dict[str, object],
) -> list[str]:
    """Returns the findings that the report leads with."""
    ranking = _ranking(collection, suspicion) if suspicion else {}
    suspects = list(ranking.items())[:SUSPECTS_SHOWN]
    findings = findings_of(
        collection, analysis, [collection.names[row] for row, _ in suspects], bool(setup["group"])
    )
    results: dict[str, Any] = {"items": len(collection.names), "findings": findings}
    mistakes = analysis.supervised.comparison.mistakes[:MISTAKES_SHOWN] if analysis.supervised else []
    if supervised := analysis.supervised:
        results |= {
            "accuracy": supervised.comparison.classification.accuracy,
            "classification": supervised.comparison.classification,
            "human_against_generated": supervised.comparison.human_against_generated,
            "mistakes": [{"item": collection.names[each.row], **vars(each)} for each in mistakes],
            "discriminants": supervised.discriminants,
            "class_phrases": supervised.class_phrases,
        }
    results |= {"embedders": analysis.views, "contaminants": [each for _, each in suspects], "setup": setup}
    if ranking:
        _write_ranking(folder / RANKING_FILE, collection, ranking)
    write_results(
        folder,
        results,
        "forensics/report/report.html.jinja",
        collection=collection,
        findings=findings,
        analysis=analysis,
        gallery=gallery,
        scree=_scree_plot(analysis),
        suspects=[each | describe(collection, row) for row, each in suspects],
        mistakes=[vars(each) | describe(collection, each.row) for each in mistakes],
        setup=setup,
    )
    return findings


def _ranking(collection: Collection, suspicion: Suspicion) -> dict[int, dict[str, Any]]:
    return {
        row: {
            "item": collection.names[row],
            "suspicion": round(float(suspicion.score[row]), 4),
            "isolation": round(float(suspicion.isolation[row]), 4),
        }
        for row in np.argsort(-suspicion.score).tolist()
    }


def _write_ranking(path: Path, collection: Collection, ranking: dict[int, dict[str, Any]]) -> None:
    columns = collection.columns | (
        {collection.text_column or "text": collection.texts} if collection.texts else {}
    )
    columns = {f"input_{name}" if name in RANKING_COLUMNS else name: cells for name, cells in columns.items()}
    header = [*RANKING_COLUMNS, *columns]
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        RowWriter(file, header).write(
            {name: cells[row] for name, cells in columns.items()} | scores for row, scores in ranking.items()
        )


def _scree_plot(analysis: Analysis) -> str:
    axes = new_axes("Principal component", "Share of the variance, %")
    for view in analysis.views:
        shares = 100 * np.array(view.variance_shares)
        axes.plot(range(1, len(shares) + 1), shares, ".-", label=Path(view.embedder).name.replace("$", r"\$"))
    axes.set_ylim(bottom=0)
    return as_svg(axes)
