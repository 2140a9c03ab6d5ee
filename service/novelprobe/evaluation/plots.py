"""The report's plots, as SVG. They hold no user's text."""

from sklearn.metrics import roc_curve

from novelprobe.evaluation.pages import as_svg, new_axes
from novelprobe.evaluation.results import labels_of, scores_of
from novelprobe.evaluation.statistics import reliability
from novelprobe.evaluation.trial import Trial


def roc_plot(trial: Trial) -> str:
    axes = new_axes("Other answers flagged", "Recitations caught")
    for method in trial.outcomes[0].scores:
        false_positives, recall, _ = roc_curve(labels_of(trial.outcomes), scores_of(trial.outcomes, method))
        axes.plot(false_positives, recall, "-" if method in trial.probes.names else ":", label=method)
    axes.set_xscale("log")
    axes.set_xlim(1e-3, 1)
    return as_svg(axes)


def calibration_plot(trial: Trial) -> str:
    axes = new_axes("Score", "Share that really recited")
    for name in trial.probes.names:
        promised, seen, _ = zip(
            *reliability(labels_of(trial.outcomes), scores_of(trial.outcomes, name)), strict=True
        )
        axes.plot(promised, seen, "o-", label=name)
    axes.plot([0, 1], [0, 1], color="0.7", zorder=0, label="perfect")
    return as_svg(axes)
