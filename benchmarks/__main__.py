import argparse
from pathlib import Path

from benchmarks import ceiling, engine, features, limits, peers, service, tokens
from benchmarks.harness import Prompts
from novelprobe.settings import DEFAULT_MODEL

PARTS = [
    peers.verdicts,
    service.lookahead,
    tokens.tokens,
    ceiling.ceiling,
    engine.overhead,
    engine.constrained,
    engine.capture,
    features.features,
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
    "--traffic", type=Path, nargs="+", default=[], help="files of real requests, for tokens and lookahead"
)
parser.add_argument("--model", default=DEFAULT_MODEL)
parser.add_argument("--engine-args", default="{}", help="for lookahead")
parser.add_argument("--requests", type=int, default=1000, help="for lookahead")
parser.add_argument(
    "--gguf", type=Path, nargs="+", default=[], help="the same model, for llama-server on the PATH"
)
parser.add_argument("--llama-args", default="", help="more options for llama-server")
parser.add_argument("--servers", nargs="+", help="for tokens: only those whose names hold these words")
parser.add_argument("--rounds", type=int, help="for tokens: at most this many of each load")
parser.add_argument("--loads", nargs="+", choices=tokens.WORKLOADS, help="for tokens")
parser.add_argument(
    "--seed", type=int, default=1, help="chooses the prompts: tune with one, report with another"
)
parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in PARTS])
options = parser.parse_args()

for part in PARTS:
    if not options.only or part.__name__ in options.only:
        part(options, Prompts(options.prompts, options.seed))
