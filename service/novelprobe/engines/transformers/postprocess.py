"""Turns a step's states and logits into each sequence's events."""

from collections import defaultdict
from typing import Literal

import torch

from novelprobe.engines.pooling import Pool
from novelprobe.engines.protocol import EngineStats, Prefilled, Token
from novelprobe.engines.reading import PendingRead
from novelprobe.engines.transformers.choices import Choice, choose
from novelprobe.engines.transformers.runner import StepOutput, read_rows
from novelprobe.engines.transformers.sequence import Chunk, Sequence
from novelprobe.errors import RequestFailedError
from novelprobe.model.readers import Floats, PooledStates, Reader

type Reads = dict[Reader, tuple[list[int], PendingRead]]
type Readings = dict[tuple[Reader, int], Floats | RequestFailedError]


def postprocess(
    chunks: list[Chunk], output: StepOutput, end_tokens: frozenset[int], stats: EngineStats
) -> None:
    rows = read_rows(chunks)
    _pool(chunks, rows, output)
    reads = _start_readers(chunks, rows, output)
    places = [
        (chunk.sequence, position + 1 - len(chunk.sequence.job.prompt))
        for chunk in chunks
        if chunk.needs_logits
        for position in chunk.read_positions
    ]
    choices = iter(choose(output.logits, places))
    readings = _readings(reads, stats)
    for chunk, chunk_rows in zip(chunks, rows, strict=True):
        own = [next(choices) if chunk.needs_logits else None for _ in chunk_rows]
        sequence = chunk.sequence
        for at, (row, choice) in enumerate(zip(chunk_rows, own, strict=True)):
            if sequence.finished or (at and chunk.guess and chunk.guess[at - 1] != sequence.tokens[-1]):
                break
            try:
                _advance(sequence, readings, row, choice, end_tokens)
            except RequestFailedError as error:
                sequence.finish(error)


def _pool(chunks: list[Chunk], rows: list[range], output: StepOutput) -> None:
    for chunk, chunk_rows in zip(chunks, rows, strict=True):
        if pool := chunk.sequence.pool:
            own = slice(chunk_rows.stop - chunk.size, chunk_rows.stop)
            pool.add(output.hidden_states, own, chunk.start)


def _start_readers(chunks: list[Chunk], rows: list[range], output: StepOutput) -> Reads:
    """On a GPU, their work is queued behind the forward pass, and nothing here waits for that."""
    wanted: defaultdict[Reader, list[int]] = defaultdict(list)
    pools: dict[int, Pool] = {}
    for chunk, chunk_rows in zip(chunks, rows, strict=True):
        job = chunk.sequence.job
        if len(job.prompt) - 1 in chunk.read_positions:
            if chunk.sequence.pool:
                pools[chunk_rows[0]] = chunk.sequence.pool
            for reader in job.prompt_readers:
                wanted[reader].append(chunk_rows[0])
        if job.token_reader and chunk_rows:
            wanted[job.token_reader] += chunk_rows

    reads: Reads = {}
    for reader, reader_rows in wanted.items():
        if isinstance(reader, PooledStates):
            states = torch.stack([pools[row].means[reader] for row in reader_rows])
        else:
            layers = [output.hidden_states[layer] for layer in reader.layers]
            if reader_rows != list(range(len(layers[0]))):
                index = torch.tensor(reader_rows).to(layers[0].device, non_blocking=True)
                layers = [each.index_select(0, index) for each in layers]
            states = torch.stack(layers, dim=1).float()  # [rows, layers, hidden]
        reads[reader] = reader_rows, PendingRead(reader, states)
    return reads


def _readings(reads: Reads, stats: EngineStats) -> Readings:
    readings: Readings = {}
    for reader, (rows, read) in reads.items():
        readings.update(zip(((reader, row) for row in rows), read.results(), strict=True))
        stats.reader_seconds += read.seconds
    return readings


def _advance(
    sequence: Sequence, readings: Readings, row: int, choice: Choice | None, end_tokens: frozenset[int]
) -> None:
    def reading_of(reader: Reader) -> Floats:
        result = readings[reader, row]
        if isinstance(result, RequestFailedError):
            raise result
        return result

    job = sequence.job
    answered = sequence.next_read + 1 - len(job.prompt)
    sequence.next_read += 1
    if not answered:
        prefilled = Prefilled({reader.name: reading_of(reader) for reader in job.prompt_readers})
        sequence.outputs.append(prefilled)
        if not (job.sampling or job.forced_answer) or (job.gate and job.gate.stops(prefilled.readings)):
            sequence.finish()
            return

    if isinstance(choice, RequestFailedError):
        raise choice
    token, likelihood = choice or (job.forced_answer[answered], None)
    if sequence.sampler:
        sequence.sampler.accept(token)
        sequence.tokens.append(token)
    limit = job.sampling.max_tokens if job.sampling else len(job.forced_answer)
    finish: Literal["stop", "length"] | None = "length" if answered + 1 == limit else None
    if job.sampling and token in end_tokens:
        finish = "stop"
    sequence.outputs.append(
        Token(token, reading_of(job.token_reader) if job.token_reader else None, likelihood, finish)
    )
    if finish:
        sequence.finish()
