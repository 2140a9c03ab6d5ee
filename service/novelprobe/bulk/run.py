"""Streams a file through the auditor, keeping its columns and order."""

import asyncio
import sys
from contextlib import aclosing
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from novelprobe.audit.batch import map_in_order
from novelprobe.bulk.client import Client, Destination
from novelprobe.bulk.output import Output, Tally
from novelprobe.bulk.source import Source
from novelprobe.errors import InputError
from novelprobe.files.rows import Row

FIELDS = ("verdict", "score", "threshold", "probe", "stage", "spans", "error")
BATCH_ROWS = 64
BATCHES_IN_FLIGHT = 2


def audit_file(source: Source, path: Path | None, destination: Destination) -> Tally:
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise InputError(f"--output must be a file in an existing folder, and {path} is not.")
    if path and path.exists() and (not path.is_file() or path.samefile(source.path)):
        raise InputError(f"--output would replace {path}. Choose another file.")
    return asyncio.run(_audit_all(source, path, destination))


async def _audit_all(source: Source, path: Path | None, destination: Destination) -> Tally:
    prefix = ""
    while any(prefix + field in map(str.casefold, source.columns) for field in FIELDS):
        prefix += "audit_"

    async with destination.connect() as client:
        identity = [*source.identity, *await client.describe(), repr(destination.local_options)]
        output = Output(path, [*source.columns, *(prefix + field for field in FIELDS)], identity)
        tally = output.tally
        done = tally.audited + tally.failed
        rows = islice(source.rows(), done, None)
        batches = iter(lambda: list(islice(rows, BATCH_ROWS)), [])
        results = map_in_order(lambda batch: _audit_rows(client, source, batch), batches, BATCHES_IN_FLIGHT)
        with (
            output.open() as writer,
            tqdm(total=source.length, initial=done, unit="row", delay=1) as progress,
        ):
            async with aclosing(results):
                async for batch in results:
                    for row, result in batch:
                        _count(tally, row, result)
                    writer.write(
                        row.cells | {prefix + name: result.get(name) for name in FIELDS}
                        for row, result in batch
                    )
                    output.checkpoint()
                    progress.update(len(batch))
    return tally


async def _audit_rows(client: Client, source: Source, rows: list[Row]) -> list[tuple[Row, dict[str, Any]]]:
    bodies = [source.body(row) for row in rows]
    answers = iter(await client.audit([body for body in bodies if isinstance(body, dict)]))
    results = []
    for row, body in zip(rows, bodies, strict=True):
        result = next(answers) if isinstance(body, dict) else {"error": {"message": body}}
        results.append((row, {"error": result["error"]["message"]} if "error" in result else result))
    return results


def _count(tally: Tally, row: Row, result: dict[str, Any]) -> None:
    if "error" in result:
        tally.failed += 1
        tqdm.write(f"Line {row.line}: {result['error']}", sys.stderr)
    else:
        tally.audited += 1
        tally.memorized += result["verdict"] == "memorized"
