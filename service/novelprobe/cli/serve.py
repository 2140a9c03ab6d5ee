from pathlib import Path
from typing import Annotated

from typer import Option

from novelprobe.cli import options


def serve(
    model: options.Model = None,
    engine: options.EngineName = None,
    engine_args: options.EngineArgs = None,
    probe: options.Probes = None,
    references: options.References = None,
    mode: Annotated[str | None, Option(help="annotate or block.", show_default="annotate")] = None,
    threshold: options.Threshold = None,
    redis_url: Annotated[str | None, Option(metavar="URL", help="Share scores between replicas.")] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(show_default="8000")] = None,
    keys_file: Annotated[Path | None, Option(help="TOML: API keys, each with a mode and threshold.")] = None,
    allow_unauthenticated: Annotated[
        bool | None, Option("--allow-unauthenticated", help="Serve other machines with no API key.")
    ] = None,
    cors_origins: Annotated[
        str | None,
        Option(metavar="ORIGINS", help="Web origins that may call the server, with commas between."),
    ] = None,
    max_queue: Annotated[int | None, Option(help="Requests at work or waiting.", show_default="256")] = None,
    max_batch: Annotated[int | None, Option(help="Inputs in one request.", show_default="1000")] = None,
    max_body_bytes: Annotated[int | None, Option(help="Size of one request.", show_default="4194304")] = None,
) -> None:
    """Host the model and audit its answers over HTTP. A model with no probes gets them fitted first.

    Each option is also an environment variable, such as NOVELPROBE_MODEL. Keys go in NOVELPROBE_API_KEYS.
    """
    given = dict(locals())

    from novelprobe.api.server import serve as run_server
    from novelprobe.logs import configure_logs
    from novelprobe.probes.probe_set import NoProbeError
    from novelprobe.settings import read_settings

    configure_logs()
    settings = read_settings(**given)
    try:
        return run_server(settings)
    except NoProbeError:
        if settings.probe:
            raise

    from novelprobe.training.first_start import fit_missing_probes

    fit_missing_probes(settings)
    return run_server(settings)
