import argparse
from pathlib import Path

from benchmarks import ceiling, engine, limits, peers, service
from benchmarks.harness import Prompts
from novelprobe.settings import DEFAULT_MODEL

PARTS = [
    peers.verdicts,
    service.lookahead,
    peers.tokens,
    ceiling.ceiling,
    engine.overhead,
    engine.constrained,
    engine.capture,
    service.latency,
    service.cached,
    service.bulk,
    limits.oversize,
    limits.million,
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "--prompts", type=Path, required=True, help="CSV, JSON Lines or text: 1,500 prompts or more"
)
parser.add_argument(
    "--traffic", type=Path, nargs="+", default=[], help="more files of ordinary requests, for lookahead"
)
parser.add_argument("--model", default=DEFAULT_MODEL)
parser.add_argument("--engine-args", default="{}", help="for lookahead")
parser.add_argument("--requests", type=int, default=1000, help="for lookahead")
parser.add_argument("--gguf", type=Path, help="the same model in float32, for llama-server on the PATH")
parser.add_argument(
    "--seed", type=int, default=1, help="chooses the prompts: tune with one, report with another"
)
parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in PARTS])
options = parser.parse_args()

for part in PARTS:
    if not options.only or part.__name__ in options.only:
        part(options, Prompts(options.prompts, options.seed))
