"""From documents to a report. Between the steps, results wait on disk, so memory stays flat."""

import heapq
import shutil
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, closing
from pathlib import Path

from tqdm import tqdm

from novelprobe.bulk.output import claim
from novelprobe.errors import InputError
from novelprobe.files.store import ArrayStore
from novelprobe.scan.documents import Corpus
from novelprobe.scan.passages import merged
from novelprobe.scan.predictors import Predictor
from novelprobe.scan.report import DOCUMENTS_SHOWN, quoted_passages, write_report
from novelprobe.scan.results import RESULTS_FILE, Scan, ScannedDocument
from novelprobe.scan.scanner import Scanner
from novelprobe.serving.batch import map_in_order
from novelprobe.training.predictable import find_boilerplate

type Opener = Callable[[], AbstractAsyncContextManager[Predictor]]


async def run_scan(corpus: Corpus, folder: Path, open_model: Opener, open_base: Opener | None) -> Scan:
    if not (characters := sum(len(each.text) for each in corpus)):
        raise InputError(f"{corpus.path} holds no text.")
    boilerplate = find_boilerplate(each.text for each in corpus)
    progress = folder / ".progress"
    progress.mkdir(parents=True, exist_ok=True)
    spool = progress / "documents.jsonl"

    with claim(folder / RESULTS_FILE, corpus.path):
        with closing(ArrayStore(progress / "scores.sqlite", "scores")) as store:
            async with AsyncExitStack() as loaded:
                model = await loaded.enter_async_context(open_model())
                setup = {"input": corpus.path.resolve().name, **model.setup}
                await _write(spool, Scanner(model, store, boilerplate).scan(corpus, characters))
                if open_base:
                    await loaded.aclose()  # only one model is in memory at a time
                    async with open_base() as base:
                        setup["base"] = base.setup["model"]
                        pending = tqdm(_read(spool), "Asking the base model", unit=" documents", delay=1)
                        await _write(
                            spool, map_in_order(Scanner(base, store, boilerplate).set_aside_known, pending)
                        )
                    model = await loaded.enter_async_context(open_model())
                top = _most_memorized(spool)
                await _confirm(Scanner(model, store, boilerplate), list(top.values()))
        documents = (top.get(at, each) for at, each in enumerate(_finished(spool)))
        scan = write_report(folder, documents, list(top.values()), corpus, setup)
        shutil.rmtree(progress)
    return scan


def _most_memorized(spool: Path) -> dict[int, ScannedDocument]:
    """By their places in the input."""
    found = (pair for pair in enumerate(_finished(spool)) if pair[1].passages)
    return dict(heapq.nlargest(DOCUMENTS_SHOWN, found, key=lambda pair: pair[1].memorized_share))


async def _confirm(scanner: Scanner, documents: list[ScannedDocument]) -> None:
    work = [
        (each.messages, passage) for each in documents for passage in quoted_passages(each) if passage.greedy
    ]
    with tqdm(desc="Confirming", total=len(work), unit=" passages", delay=1) as progress:
        async for _ in map_in_order(lambda pair: scanner.confirm(*pair), work):
            progress.update()


async def _write(spool: Path, documents: AsyncGenerator[ScannedDocument]) -> None:
    with (new := spool.with_suffix(".new")).open("w", encoding="utf-8") as file:
        async with aclosing(documents):
            async for each in documents:
                print(each.model_dump_json(), file=file)
    new.replace(spool)


def _read(spool: Path) -> Iterator[ScannedDocument]:
    with spool.open(encoding="utf-8") as file:
        yield from map(ScannedDocument.model_validate_json, file)


def _finished(spool: Path) -> Iterator[ScannedDocument]:
    for each in _read(spool):
        each.passages, each.set_aside = merged(each.passages), merged(each.set_aside)
        yield each
