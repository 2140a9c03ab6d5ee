"""The cards that state each bundle's measured quality."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

TEMPLATES = Environment(
    loader=PackageLoader(__name__, ""), undefined=StrictUndefined, keep_trailing_newline=True
)
TEMPLATES.filters["percent"] = "{:.1%}".format


def render_card(name: str, **values: object) -> str:
    return TEMPLATES.get_template(f"{name}.md.jinja").render(values)


def markdown_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *rows))
