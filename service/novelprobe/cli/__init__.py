"""The command line. Commands import what they need when they run, so that --help is instant."""

import os
import sys
from io import TextIOWrapper

import typer

from novelprobe.cli import analyze, audit, evaluate, scan, serve, train
from novelprobe.errors import InputError, NovelProbeError

app = typer.Typer(
    help="Tells, from an LLM's hidden states, whether its answer is memorized or novel.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve.serve, audit.audit, scan.scan, train.train, evaluate.evaluate, analyze.analyze):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # findings quote names that a console may not be able to show
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="novelprobe")
    except (NovelProbeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)
