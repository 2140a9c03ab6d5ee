import gc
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
    allow: options.Allowed = None,
    mode: Annotated[str | None, Option(help="annotate, redact or block.", show_default="annotate")] = None,
    marker: Annotated[
        str | None,
        Option(help="What redact mode writes in a span's place.", show_default="[recitation removed]"),
    ] = None,
    threshold: options.Threshold = None,
    redis_url: Annotated[
        str | None, Option(metavar="URL", help="Share scores, findings and limits between replicas.")
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(show_default="8000")] = None,
    keys_file: Annotated[
        Path | None, Option(help="TOML: API keys, each with a name, a policy and limits.")
    ] = None,
    allow_unauthenticated: Annotated[
        bool | None, Option("--allow-unauthenticated", help="Serve other machines with no API key.")
    ] = None,
    cors_origins: Annotated[
        str | None,
        Option(metavar="ORIGINS", help="Web origins that may call the server, with commas between."),
    ] = None,
    max_findings: Annotated[int | None, Option(help="Findings that are kept.", show_default="10000")] = None,
    keep_text_seconds: Annotated[
        int | None, Option(help="How long a finding keeps its prompt and answer.", show_default="0")
    ] = None,
    max_queue: Annotated[
        int | None, Option(help="Requests of one key, at work or waiting.", show_default="256")
    ] = None,
    max_batch: Annotated[int | None, Option(help="Inputs in one request.", show_default="1000")] = None,
    max_body_bytes: Annotated[int | None, Option(help="Size of one request.", show_default="4194304")] = None,
    default_max_tokens: Annotated[
        int | None, Option(help="An answer's length, if the request sets none.", show_default="4096")
    ] = None,
    request_timeout: Annotated[
        float | None, Option(help="Seconds for one request.", show_default="3600")
    ] = None,
    client_timeout: Annotated[
        float | None, Option(help="Seconds that a client may keep the server waiting.", show_default="75")
    ] = None,
    drain_timeout: Annotated[
        float | None, Option(help="Seconds that requests may run on after SIGTERM.", show_default="60")
    ] = None,
) -> None:
    """Host the model and audit its answers over HTTP. A model with no probes gets them fitted first.

    Each option is also an environment variable, such as NOVELPROBE_MODEL. Keys go in NOVELPROBE_API_KEYS.
    """
    given = dict(locals())
    gc.set_threshold(50_000)  # imports make a million objects and no garbage, and each collection walks them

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
