import json
import os
import shutil
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from novelprobe.cli import options
from novelprobe.errors import InputError

Format = StrEnum("Format", "txt csv jsonl json parquet xlsx")


def audit(
    text: Annotated[
        str | None, Argument(help="One prompt. With no prompt and no --input, reads standard input.")
    ] = None,
    input: Annotated[
        Path | None,
        Option(metavar="FILE", help="A log or table: JSON, CSV, Parquet, Excel, or one prompt a line."),
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="CSV or JSON Lines, by its ending. A killed run resumes.")
    ] = None,
    url: Annotated[
        list[str] | None,
        Option(metavar="SERVER", help="Ask this server and load no model. Repeat it for replicas."),
    ] = None,
    api_key: options.ApiKey = None,
    column: Annotated[
        list[str] | None,
        Option(help="A column of prompts. Repeat it to join several.", show_default="messages, prompt, ..."),
    ] = None,
    completion_column: Annotated[
        list[str] | None,
        Option(
            help="A column of written text to judge. Repeat it to judge several.",
            show_default="completion, response, ...",
        ),
    ] = None,
    ignore_column: options.IgnoredColumns = None,
    format: Annotated[
        Format | None, Option(help="What the input holds.", show_default="by its ending")
    ] = None,
    fail_above: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="RATE",
            help="Exit with 1 if the judged or the predicted rows are above this rate, or on any bad row.",
        ),
    ] = None,
    threshold: options.Threshold = None,
    model: options.Model = None,
    probe: options.Probes = None,
    references: options.References = None,
    allow: options.Allowed = None,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Give the verdict on a prompt, or on each row of a file."""
    from novelprobe.client import Client

    if text is not None and input:
        raise InputError("Give a prompt or --input, not both.")
    if text and "." in text and os.path.isfile(text):  # noqa: PTH113 (Path raises on a long text)
        raise InputError(f"{text} is a file. To audit its rows, give it with --input.")
    if text is None and not input and sys.stdin.isatty():
        raise InputError("Give a prompt, --input FILE, or prompts on standard input.")

    client = Client(
        url,
        api_key=api_key,
        model=model,
        probe=probe,
        references=references,
        allow=allow,
        threshold=threshold,
        engine=engine,
        engine_args=engine_args,
    )
    with client, tempfile.TemporaryDirectory() as scratch:
        if text not in (None, "-"):
            input, format = Path(scratch, "the prompt"), Format.jsonl
            input.write_text(json.dumps({"prompt": text}))
            column = column if column or completion_column or ignore_column else ["prompt"]
        elif input in (None, Path("-")):
            input = Path(scratch, f"standard input.{format or Format.txt}")
            with input.open("wb") as spool:
                shutil.copyfileobj(sys.stdin.buffer, spool)
        assert input is not None
        tally = client.audit_file(
            input,
            output,
            column=column or (),
            completion_column=completion_column or (),
            ignore_column=ignore_column or (),
            format=format,
            quiet=text not in (None, "-"),
        )

    fails = fail_above is not None and (tally.exceeds(fail_above) or tally.failed > 0)
    if fail_above is not None and fails:
        cause = f"A rate is above {fail_above:.1%}" if tally.exceeds(fail_above) else "A row was bad"
        print(f"{cause}, so --fail-above fails.", file=sys.stderr)
    print(tally.summary(), file=sys.stderr)
    if not (tally.judged.rows or tally.predicted.rows):
        raise InputError("No row could be audited.")
    if fails:
        raise Exit(1)
