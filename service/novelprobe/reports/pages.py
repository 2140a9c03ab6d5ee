"""What every report shares: a self-contained page in which users' text stays text."""

import io
import json
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PAGES = Environment(loader=PackageLoader("novelprobe", ""), autoescape=True, undefined=StrictUndefined)


def write_results(folder: Path, results: object, template: str, /, **values: object) -> None:
    """Writes results.json and report.html."""
    (folder / "results.json").write_text(
        json.dumps(results, indent=2, default=asdict) + "\n", encoding="utf-8"
    )
    write_page(folder, template, **values)


def write_page(folder: Path, template: str, /, **values: object) -> None:
    page = PAGES.get_template(template).render(values)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")


def new_axes(across: str, up: str) -> Axes:
    axes = Figure((5.2, 4.4), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def as_svg(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(frameon=False, fontsize="small", loc="outside lower center", ncols=3)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "<svg" + svg.getvalue().partition("<svg")[2]
