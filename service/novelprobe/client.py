"""Audits and scans from Python. The commands `audit` and `scan` are this with options."""

import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from anyio.from_thread import BlockingPortal, start_blocking_portal

from novelprobe.bulk.client import Connection, Destination
from novelprobe.bulk.columns import Columns
from novelprobe.bulk.output import claim
from novelprobe.bulk.run import audit_rows
from novelprobe.bulk.source import Source
from novelprobe.bulk.tally import Tally
from novelprobe.errors import InputError, NovelProbeError, RequestFailedError
from novelprobe.model.hosted import find_model
from novelprobe.scan.results import Scan
from novelprobe.settings import read_settings
from novelprobe.verdicts.audit import Audit


class Client:
    """With a `url` it asks that server, or those replicas. Otherwise it loads the model when needed.

    The other options are those of `novelprobe serve`, and fall back to the same environment variables.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        api_key: str | None = None,
        model: str | None = None,
        probe: Sequence[str | Path] | None = None,
        references: Sequence[str | Path] | None = None,
        allow: Sequence[str | Path] | None = None,
        threshold: float | None = None,
        engine: str | None = None,
        engine_args: Mapping[str, Any] | None = None,
    ) -> None:
        local: dict[str, Any] = {"model": model, "probe": probe, "references": references, "allow": allow}
        local |= {"threshold": threshold, "engine": engine, "engine_args": engine_args}
        given = {name: value for name, value in local.items() if value is not None}
        self._destination = Destination(url, api_key, given)
        self._connection: Connection | None = None
        # A notebook already runs an event loop in this thread, so ours has a thread of its own.
        resources = ExitStack()
        self._open_portal = resources.enter_context(start_blocking_portal())
        self._connected = resources.enter_context(ExitStack())
        self._finalizer = weakref.finalize(self, resources.close)

    def audit(
        self,
        prompt: str | Sequence[Mapping[str, Any]] | None = None,
        completion: str | None = None,
        **fields: Any,
    ) -> Audit:
        """Predicts the verdict on a prompt or a list of messages, or judges the `completion`.

        `fields` are any others of /v1/audit.
        """
        body = {"prompt" if isinstance(prompt, str) else "messages": prompt, "completion": completion}
        (result,) = self.audit_many([body | fields])
        if isinstance(result, NovelProbeError):
            raise result
        return result

    def audit_many(self, inputs: Iterable[str | Mapping[str, Any]]) -> list[Audit | NovelProbeError]:
        """Each input is a prompt or a body for /v1/audit. One that fails has its error in its place."""
        if isinstance(inputs, str):
            raise InputError("audit_many takes a list of inputs. For one prompt, use audit.")
        bodies = [dict(each) if isinstance(each, Mapping) else {"prompt": each} for each in inputs]
        connection = replace(self._connect(), offline=not self._destination.url)  # it may guard live traffic
        return list(map(_typed, self._run(connection.audit, bodies)))

    def audit_file(
        self,
        input: str | Path,
        output: str | Path | None = None,
        *,
        column: Sequence[str] = (),
        completion_column: Sequence[str] = (),
        ignore_column: Sequence[str] = (),
        format: str | None = None,
        quiet: bool = False,
    ) -> Tally:
        """Writes each row with its verdict, to standard output if there is no `output`."""
        columns = Columns.of(column, completion_column, ignore_column)
        source, path = Source(Path(input), columns, format and f".{format}"), Path(output) if output else None
        if not quiet:
            print(source.description(), file=sys.stderr)
        with claim(path, source.path):
            return self._run(audit_rows, source, path, self._connect(), self._destination.local_options)

    def scan(
        self,
        input: str | Path,
        output: str | Path = "scan",
        *,
        base: str | None = None,
        column: Sequence[str] = (),
        completion_column: Sequence[str] = (),
        ignore_column: Sequence[str] = (),
    ) -> Scan:
        """Finds the passages that the model has memorized, and writes a report to the folder `output`."""
        from novelprobe.scan.documents import Corpus
        from novelprobe.scan.predictors import open_engine, open_server
        from novelprobe.scan.run import Opener, run_scan

        columns = Columns.of(column, completion_column, ignore_column)
        corpus = Corpus(Path(input), columns, Path(output))
        settings = read_settings(**self._destination.local_options)
        open_base = partial(open_engine, find_model(base), settings) if base else None
        open_model: Opener
        if self._destination.url:
            open_model = partial(open_server, self._connect())
        else:
            open_model = partial(open_engine, find_model(settings.model), settings)
            self._disconnect()  # or the model that audits would be in memory too
        return self._run(run_scan, corpus, Path(output), open_model, open_base)

    def close(self) -> None:
        self._connection = None
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _portal(self) -> BlockingPortal:
        if not self._finalizer.alive:
            raise NovelProbeError("This client is closed.")
        return self._open_portal

    def _connect(self) -> Connection:
        if not self._connection:
            opening = self._portal.wrap_async_context_manager(self._destination.connect())
            self._connection = self._connected.enter_context(opening)
        return self._connection

    def _disconnect(self) -> None:
        self._connection = None
        self._connected.close()

    def _run[Result](self, work: Callable[..., Awaitable[Result]], *arguments: object) -> Result:
        future = self._portal.start_task_soon(work, *arguments)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C


def _typed(result: dict[str, Any]) -> Audit | NovelProbeError:
    if not (error := result.get("error")):
        return Audit.model_validate(result)
    if error.get("code") == RequestFailedError.code:
        return RequestFailedError(error["message"])
    return InputError(error["message"], error.get("param"))
