"""Says in sentences what an analysis found."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import chi2_contingency

from novelprobe.forensics.analysis import PIXELS, Analysis, View
from novelprobe.forensics.classifier.comparison import TFIDF, Classification
from novelprobe.forensics.explain.regression import PHRASES, Axis, as_categories, regress
from novelprobe.forensics.inputs.collection import Collection

CHANCE = 0.001  # many regressions are run, so the usual 0.05 would name accidents
WEAK = 0.1  # R squared
TOLD_COMPONENTS = 3
TOLD_CLASSES = 6


def findings_of(
    collection: Collection, analysis: Analysis, suspects: list[str], is_grouped: bool
) -> list[str]:
    findings = []
    if supervised := analysis.supervised:
        result, binary = supervised.comparison.classification, supervised.comparison.human_against_generated
        findings += [_accuracy(each, collection) for each in (result, binary) if each]
        findings += _confused(result)
        if not is_grouped:
            findings += _groupings(collection, analysis, result.label)
        told = [(name, phrases) for name, phrases in supervised.class_phrases.items() if phrases]
        findings += [f"Typical of “{name}”: {_quoted(phrases[:5])}." for name, phrases in told[:TOLD_CLASSES]]
        if unlabelled := collection.columns[result.label].count(""):
            findings.append(f"The classifier leaves out {collection.noun} with no label: {unlabelled}.")
    findings += _structure(analysis.views[0])
    if suspects:
        findings.append(
            f"Least like the trusted sample: {', '.join(suspects[:5])}. This is a ranking, and it has a top "
            "even when nothing is wrong."
        )
    unused = [
        name
        for name, cells in collection.columns.items()
        if name not in analysis.properties and len(set(cells)) > 1
    ]
    if unused:
        findings.append(
            f"Not regressed on, being neither all numbers nor a few categories: {_quoted(unused)}."
        )
    if copies := len(collection.names) - len(collection.distinct):
        findings.append(f"Exact copies, which the accuracies and regressions leave out: {copies}.")
    if collection.skipped:
        findings.append(f"Left out for having no text: {collection.skipped}.")
    return findings


def _accuracy(result: Classification, collection: Collection) -> str:
    baseline = TFIDF if collection.texts else PIXELS
    own = next(iter(result.methods.values()))
    names = list(result.classes)
    question = f"“{names[0]}” from “{names[1]}”"
    if len(names) > 2:
        question = f"the {len(names)} classes of “{result.label}” apart"
    confusion = np.array(result.confusion)
    is_related = chi2_contingency(confusion[:, confusion.any(axis=0)]).pvalue < CHANCE
    verdict = "tells" if is_related and own.low > result.commonest_share else "does not clearly tell"
    by_class = f" ({own.balanced_accuracy:.1%} as a mean over classes)" * (
        own.accuracy - own.balanced_accuracy > 0.01
    )
    return (
        f"The classifier {verdict} {question}: {own.accuracy:.1%} of held-out {collection.noun} are "
        f"right{by_class}, with a 95% interval of {own.low:.1%} to {own.high:.1%}. "
        f"{baseline} alone would get {result.methods[baseline].accuracy:.1%}, and "
        f"always naming the commonest class {result.commonest_share:.1%}."
    )


def _confused(result: Classification) -> Iterator[str]:
    names = list(result.classes)
    count, true, predicted = max(
        (count, true, predicted)
        for true, row in enumerate(result.confusion)
        for predicted, count in enumerate(row)
        if true != predicted
    )
    if count and len(names) > 2:
        yield (
            f"The commonest mistake takes “{names[true]}” for “{names[predicted]}”: "
            f"{count} of {result.classes[names[true]]}."
        )


def _groupings(collection: Collection, analysis: Analysis, label: str) -> Iterator[str]:
    rows = collection.distinct
    for name, cells in collection.columns.items():
        groups = as_categories([cells[row] for row in rows])
        if name != label and groups and groups.is_grouping:
            leading = analysis.components[0].values[rows, :TOLD_COMPONENTS]
            if any((fit := regress(name, values, groups)) and fit.p < CHANCE for values in leading.T):
                yield (
                    f"The {collection.noun} that share a “{name}” are alike, which distorts the accuracy "
                    f"when they fall in different folds. Run again with --group {name}."
                )


def _structure(view: View) -> Iterator[str]:
    told = list(filter(None, map(_component, view.components)))[:TOLD_COMPONENTS]
    yield from told or ["Nothing that was measured explains much of any one leading component."]
    if strong := [f"{name} (R² {fit:.2f})" for name, fit in view.recovered.items() if fit >= WEAK]:
        yield f"With no labels, the {len(view.components)} leading components recover {', '.join(strong)}."


def _component(axis: Axis) -> str | None:
    fits = [fit for fit in axis.regressions if fit.p < CHANCE and fit.r_squared >= WEAK]
    if not fits:
        return None
    reasons = []
    if fit := next((fit for fit in fits if fit.against != PHRASES), None):
        standout = f", above all “{fit.standout}”" if fit.standout else ""
        reasons.append(f"{fit.against}{standout} (R² {fit.r_squared:.2f})")
    if fit := next((fit for fit in fits if fit.against == PHRASES), None):
        ends = " against ".join(_quoted(each[:3]) for each in (axis.high_phrases, axis.low_phrases) if each)
        reasons.append(f"wording such as {ends} (R² {fit.r_squared:.2f})")
    return f"{axis.name}, with {axis.variance_share:.0%} of the variance, follows {' and '.join(reasons)}."


def _quoted(phrases: list[str]) -> str:
    return ", ".join(f"“{phrase}”" for phrase in phrases)
