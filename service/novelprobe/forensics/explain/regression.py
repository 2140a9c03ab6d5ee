"""Cluster regression: how much of an axis each plain property of the items explains."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import f_oneway, linregress
from sklearn.feature_selection import f_regression
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from novelprobe.forensics.explain.phrases import PhraseFinder
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.reports.statistics import Array

MAX_CATEGORIES = 100
FEW_NUMBERS = 10  # a column with no more distinct numbers holds categories
GROUP_ROWS = 10  # many categories with fewer rows each are groups of items, such as pairs
LARGEST = 1e100  # its square is still a number
SPECIAL = re.compile(r"[^\w\s]")
GAPS = ("", "na", "n/a", "none", "null", "-")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
PHRASES = "telling phrases"


@dataclass(frozen=True)
class Property:
    values: Array  # NaN where unknown
    categories: list[str] | None = None  # which the values index

    @property
    def is_grouping(self) -> bool:
        """So many small categories fit any axis well, and say nothing of what it means."""
        return FEW_NUMBERS < len(self.categories or ()) > np.isfinite(self.values).sum() / GROUP_ROWS


@dataclass(frozen=True)
class Regression:
    against: str
    r_squared: float
    f: float | None  # None where the fit is exact
    p: float
    items: int
    standout: str | None = None  # the category that lies furthest from the rest


@dataclass(frozen=True)
class Axis:
    name: str
    variance_share: float | None
    regressions: list[Regression]  # the best first, and groupings last
    high_phrases: list[str]
    low_phrases: list[str]


def properties_of(collection: Collection) -> dict[str, Property]:
    found = {name: each for name, cells in collection.columns.items() if (each := _property(cells))}
    if texts := collection.texts:
        lengths = np.array([len(text) for text in texts], float)
        found["length in characters"] = Property(lengths)
        found["share of special characters"] = Property(
            np.array([SPECIAL.subn("", text)[1] for text in texts]) / lengths
        )
    is_distinct = collection.originals == np.arange(len(collection.names))
    return {
        name: replace(each, values=np.where(is_distinct, each.values, np.nan)) for name, each in found.items()
    }


def explain(
    name: str,
    share: float | None,
    values: Array,
    properties: dict[str, Property],
    finder: PhraseFinder | None,
) -> Axis:
    high: list[str] = []
    low: list[str] = []
    if finder:
        (high, high_counts), (low, low_counts) = finder.find(values), finder.find(-values)
        properties = properties | {PHRASES: Property(high_counts - low_counts)}
    fits = filter(None, (regress(against, values, each) for against, each in properties.items()))
    ranked = sorted(fits, key=lambda fit: (properties[fit.against].is_grouping, -fit.r_squared))
    return Axis(name, share, ranked, high, low)


def regress(against: str, values: Array, explanation: Property) -> Regression | None:
    """Least squares, which on categories is the analysis of variance. None if either side is constant."""
    known = np.isfinite(values) & np.isfinite(explanation.values)
    response, predictor = values[known].astype(float), explanation.values[known]
    if len(response) < 3 or not np.ptp(response) or not np.ptp(predictor):
        return None
    standout, terms = None, 1
    if explanation.categories:
        codes, sizes = np.unique(predictor.astype(int), return_counts=True)
        groups = [response[predictor == code] for code in codes]
        distances = sizes * (np.array([each.mean() for each in groups]) - response.mean()) ** 2
        r_squared, terms = distances.sum() / (len(response) * response.var()), len(codes) - 1
        standout = explanation.categories[codes[distances.argmax()]] if terms > 1 else None
    else:
        r_squared = linregress(predictor, response).rvalue ** 2
    if len(response) < terms + 2:
        return None
    if r_squared > 1 - 1e-12:
        return Regression(against, 1.0, None, 0.0, len(response), standout)
    if explanation.categories:
        f, p = f_oneway(*groups)
    else:
        (f,), (p,) = f_regression(predictor[:, None], response)
    return Regression(against, float(r_squared), float(f), float(p), len(response), standout)


def recovered(components: Array, explanation: Property) -> float | None:
    """The reverse question: the adjusted R squared of a property on the leading components together."""
    known = np.isfinite(explanation.values)
    predictors, values = components[known].astype(float), explanation.values[known]
    if (freedom := len(values) - predictors.shape[1] - 1) < predictors.shape[1] or not np.ptp(values):
        return None
    targets = np.eye(len(explanation.categories))[values.astype(int)] if explanation.categories else values
    fitted = LinearRegression().fit(predictors, targets).predict(predictors)
    r_squared = r2_score(targets, fitted, multioutput="variance_weighted")
    return max(float(1 - (1 - r_squared) * (len(values) - 1) / freedom), 0.0)


def _property(cells: list[str]) -> Property | None:
    """None for a column that is constant, or that names items rather than describes them."""
    distinct = sorted(set(cells) - {""})
    if len(distinct) > FEW_NUMBERS:
        with suppress(ValueError):
            # A comma groups thousands only if it can in every cell.
            comma = "" if all(THOUSANDS.fullmatch(each) for each in distinct if "," in each) else "."
            numbers = [
                np.nan if cell.casefold() in GAPS else float(cell.replace(",", comma)) for cell in cells
            ]
            return Property(np.where(np.abs(numbers) < LARGEST, numbers, np.nan))
    return as_categories(cells) if len(distinct) <= MAX_CATEGORIES else None


def as_categories(cells: list[str]) -> Property | None:
    distinct = sorted(set(cells) - {""})
    if not 2 <= len(distinct) <= sum(map(bool, cells)) // 2:
        return None
    codes = {name: float(at) for at, name in enumerate(distinct)}
    return Property(np.array([codes.get(cell, np.nan) for cell in cells]), distinct)
