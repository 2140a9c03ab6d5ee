"""Streams a file through the auditor, keeping its columns and order."""

import sys
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from novelprobe.bulk.client import Connection
from novelprobe.bulk.output import Output
from novelprobe.bulk.source import Source
from novelprobe.bulk.tally import Tally
from novelprobe.files.rows import Row
from novelprobe.serving.batch import map_in_order

AUDIT_FIELDS = ("verdict", "score", "threshold", "probe", "stage", "spans", "error")
FIELDS = (*AUDIT_FIELDS, "turn_audits")
BATCH_BODIES = 64
# A batch waits for its slowest row, so others must keep the engine busy meanwhile.
BATCHES_IN_FLIGHT = 4  # for each replica


@dataclass
class AuditedRow:
    row: Row
    bodies: list[dict[str, Any]]
    results: list[dict[str, Any]] = field(default_factory=list)  # one for each body, or the row's error


async def audit_rows(
    source: Source, path: Path | None, connection: Connection, options: dict[str, Any]
) -> Tally:
    """A run resumes only while the file, the model and the `options` stay the same."""
    prefix = ""
    while any(prefix + name in map(str.casefold, source.columns) for name in FIELDS):
        prefix += "audit_"

    model = await connection.model()
    run = ascii([*source.identity, model["id"], model.get("probes"), options])
    output = Output(path, [*source.columns, *(prefix + name for name in FIELDS)], run)
    tally = output.tally
    batches = _batches(source, islice(source.rows(), tally.done, None))
    in_flight = BATCHES_IN_FLIGHT * len(connection.replicas)
    # Reading further ahead keeps a fast replica from waiting for a slow one.
    results = map_in_order(
        lambda batch: _audit_batch(connection, batch),
        batches,
        in_flight,
        in_flight * len(connection.replicas),
    )
    with (
        output.open() as writer,
        tqdm(total=source.length, initial=tally.done, unit="row", delay=1) as progress,
    ):
        async with aclosing(results):
            async for batch in results:
                for each in batch:
                    outcome = _outcome(each.results)
                    _count(tally, each, outcome["error"])
                    each.row.cells.update({prefix + name: outcome[name] for name in FIELDS})
                writer.write(each.row.cells for each in batch)
                output.checkpoint()
                progress.update(len(batch))
    return tally


def _batches(source: Source, rows: Iterator[Row]) -> Iterator[list[AuditedRow]]:
    batch, size = [], 0
    for row in rows:
        bodies = source.bodies(row)
        batch.append(
            AuditedRow(row, [], [{"error": bodies}]) if isinstance(bodies, str) else AuditedRow(row, bodies)
        )
        size += len(batch[-1].bodies) or 1
        if size >= BATCH_BODIES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def _audit_batch(connection: Connection, batch: list[AuditedRow]) -> list[AuditedRow]:
    work = [(each, body) for each in batch for body in each.bodies]
    for (each, _), result in zip(work, await connection.audit([body for _, body in work]), strict=True):
        each.results.append({"error": result["error"]["message"]} if "error" in result else result)
    return batch


def _outcome(results: list[dict[str, Any]]) -> dict[str, Any]:
    """A row's worst audit. It is `novel` only if every turn could be audited."""
    audits = [{name: result.get(name) for name in AUDIT_FIELDS} for result in results]
    worst = audits[max(range(len(results)), key=lambda at: _gravity(results[at]))]
    error = next((each["error"] for each in audits if each["error"]), None)
    return worst | {"error": error, "turn_audits": audits if len(audits) > 1 else None}


def _gravity(result: dict[str, Any]) -> tuple[bool, bool, bool, bool, float]:
    is_flagged = result.get("verdict") == "memorized"
    return (
        is_flagged and not result.get("allowed"),
        "error" in result,
        is_flagged,
        result.get("stage") == "completion",
        result.get("score", 0),
    )


def _count(tally: Tally, audited: AuditedRow, error: str | None) -> None:
    tally.done += 1
    if error:
        tally.failed += 1
        place = audited.row.place
        tqdm.write(f"{place[0].upper()}{place[1:]}: {error}", sys.stderr)
    pairs = list(zip(audited.bodies, audited.results, strict=False))
    for rate, is_judged in ((tally.judged, True), (tally.predicted, False)):
        results = [result for body, result in pairs if ("completion" in body) == is_judged]
        flagged = [result for result in results if result.get("verdict") == "memorized"]
        is_memorized = not all(result.get("allowed") for result in flagged)
        if is_memorized or (results and not error):
            rate.rows += 1
            rate.memorized += is_memorized
            rate.allowed += bool(flagged) and not is_memorized
