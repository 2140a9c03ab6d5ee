from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from novelprobe.cli import options
from novelprobe.errors import InputError

EXTRA_MODULES = ("umap", "sentence_transformers", "PIL")


def analyze(
    input: Annotated[
        Path, Argument(help="A table, or a folder of texts or images, where a subfolder is a label.")
    ],
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="What to tell apart, such as the author.")
    ] = None,
    output: Annotated[Path, Option(metavar="DIR", help="For results.json and report.html.")] = Path(
        "analysis"
    ),
    column: Annotated[
        str | None, Option(help="The column of texts.", show_default="prompt, text, ...")
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Rows that share it are never split between training and test."),
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="PATH", help="A trusted sample, to rank likely contaminants against.")
    ] = None,
    embedder: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="llm, a sentence-transformers or vision model, or a .npy file of vectors. Repeatable.",
            show_default="llm, or facebook/dinov2-small",
        ),
    ] = None,
    umap: Annotated[bool, Option(help="Draw a UMAP beside the principal components.")] = True,
    seed: options.Seed = 0,
    model: options.Model = None,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
) -> None:
    """Find who wrote a collection, what contaminates it, and why its clusters differ."""
    if not all(map(find_spec, EXTRA_MODULES)):
        raise InputError("analyze needs the forensics extra: pip install '.[forensics]'.")

    from novelprobe.forensics.run import Request, run_analysis
    from novelprobe.logs import configure_logs
    from novelprobe.settings import read_settings

    configure_logs()
    settings = read_settings(model=model, engine=engine, engine_args=engine_args)
    request = Request(input, column, label, group, reference, embedder or [], umap, seed)
    print(*run_analysis(request, settings, output), sep="\n")
    print(f"Wrote {output / 'report.html'} and {output / 'results.json'}.")
