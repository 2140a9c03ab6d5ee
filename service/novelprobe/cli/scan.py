import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from novelprobe.cli import options
from novelprobe.errors import InputError


def scan(
    input: Annotated[
        Path, Argument(help="A text file, a table of documents or conversations, or a folder of these.")
    ],
    output: Annotated[
        Path, Option(metavar="DIR", help="For results.json and report.html. A killed run resumes.")
    ] = Path("scan"),
    model: options.Model = None,
    base: Annotated[
        str | None, Option(metavar="ID", help="The model before fine-tuning. What it knew is set aside.")
    ] = None,
    fail_above: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="RATE",
            help="Exit with 1 if a larger share of the documents has a memorized passage, or on any bad row.",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(help="A column of documents or prompts. Repeat it to join several.", show_default="text, ..."),
    ] = None,
    completion_column: Annotated[
        list[str] | None,
        Option(help="A column of answers to scan under their prompts.", show_default="completion, ..."),
    ] = None,
    ignore_column: options.IgnoredColumns = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Find which of your documents a model has memorized."""
    from novelprobe.client import Client
    from novelprobe.logs import configure_logs

    configure_logs(quiet=True)
    with Client(url, api_key=api_key, model=model, engine=engine, engine_args=engine_args) as client:
        result = client.scan(
            input,
            output,
            base=base,
            column=column or (),
            completion_column=completion_column or (),
            ignore_column=ignore_column or (),
        )
    print(*result.findings, f"Wrote {output / 'report.html'} and {output / 'results.json'}.", sep="\n")
    if not result.totals.documents:
        raise InputError("No document could be scanned.")
    if fail_above is not None and (result.totals.rate > fail_above or result.totals.failed):
        cause = f"The rate is above {fail_above:.1%}" if result.totals.rate > fail_above else "A row was bad"
        print(f"{cause}, so --fail-above fails.", file=sys.stderr)
        raise Exit(1)
