"""Holds the table in docs/models.md true."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from support.engines import EXTENDED, NEEDS_VLLM, SMALL, VLLM
from support.families import FAMILIES, save_family
from support.reference import assert_matches_transformers, prompts_for, shares_prefixes

from novelprobe.engines.start import start_engine
from novelprobe.model.hosted import find_model

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
TABLE = {
    family: {"kind": kind, "transformers": embedded, "vllm": vllm}
    for family, kind, embedded, vllm in re.findall(
        r"^\| (.+) \| `(\w+)` \| (.+) \| (.+) \|$", PAGE.read_text(), re.M
    )
    if family != "Family"
}
ROOMY = {"kv_cache_memory_bytes": 1 << 25}
# These have needed code of their own. Each start of vLLM takes half a minute, so CI checks no others.
RISKIEST = ("Gemma 3", "Ministral 3")


def test_table_has_a_row_for_each_checkpoint():
    assert {family: row["kind"] for family, row in TABLE.items()} == {
        family: kind for family, (kind, _) in FAMILIES.items()
    }


@pytest.mark.parametrize("family", TABLE)
def test_embedded_engine(tmp_path, family):
    network = save_family(tmp_path, family)
    with closing(start_engine(find_model(str(tmp_path)), "transformers", SMALL | ROOMY)) as engine:
        assert_matches_transformers(engine, prompts_for(engine.model), network=network)
        assert TABLE[family]["transformers"] == ("Equal" if shares_prefixes(engine) else "Equal, unbatched")


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(each, marks=NEEDS_VLLM + [pytest.mark.exhaustive] * (each not in RISKIEST))
        for each in TABLE
    ],
)
def test_vllm(tmp_path, family):
    network = save_family(tmp_path, family)
    # The stand-in for the delta net's kernel saves no states for the prefix cache.
    arguments = VLLM | ROOMY | EXTENDED | {"enable_prefix_caching": family != "Qwen3.5"}
    with closing(start_engine(find_model(str(tmp_path)), "vllm", arguments)) as engine:
        prompts = prompts_for(engine.model)[2:]
        assert_matches_transformers(engine, prompts, count=3, network=network)
    assert TABLE[family]["vllm"] == "Equal"
