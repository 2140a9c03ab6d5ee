"""The report's plots, as SVG. They hold no user's text."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from novelprobe.evaluation.results import labels_of, scores_of
from novelprobe.evaluation.statistics import reliability
from novelprobe.evaluation.trial import Trial


def roc_plot(trial: Trial) -> str:
    axes = _axes("Other answers flagged", "Recitations caught")
    for method in trial.outcomes[0].scores:
        false_positives, recall, _ = roc_curve(labels_of(trial.outcomes), scores_of(trial.outcomes, method))
        axes.plot(false_positives, recall, "-" if method in trial.probes.names else ":", label=method)
    axes.set_xscale("log")
    axes.set_xlim(1e-3, 1)
    return _svg(axes)


def calibration_plot(trial: Trial) -> str:
    axes = _axes("Score", "Share that really recited")
    for name in trial.probes.names:
        promised, seen, _ = zip(
            *reliability(labels_of(trial.outcomes), scores_of(trial.outcomes, name)), strict=True
        )
        axes.plot(promised, seen, "o-", label=name)
    axes.plot([0, 1], [0, 1], color="0.7", zorder=0, label="perfect")
    return _svg(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure((5.2, 4.4), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=3)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "<svg" + svg.getvalue().partition("<svg")[2]
