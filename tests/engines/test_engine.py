"""The Engine protocol, held against transformers' own forward pass and `generate`."""

import asyncio
import json
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support.engines import ENGINES, marks_for
from support.models import SMALL_MODEL, run_jobs, save_probe, save_tiny_model
from support.reference import (
    TEXTS,
    assert_close,
    assert_matches_transformers,
    assert_own_likelihoods,
    own_greedy,
    own_states,
    prompts_for,
    shares_prefixes,
)
from support.servers import wait_until
from transformers import AutoModelForCausalLM

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.engines.start import start_engine
from novelprobe.engines.transformers.llama import FusedLlama
from novelprobe.errors import InputError, RequestFailedError
from novelprobe.model.hosted import find_model
from novelprobe.model.readers import Gate, PooledStates, RawStates
from novelprobe.probes.probe import Probe

HAS = torch.cpu.get_capabilities()
HEADS = {"num_key_value_heads": 1, "head_dim": 64}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A small vocabulary, because vLLM's sampler is interpreted on a CPU."""
    return find_model(
        save_tiny_model(tmp_path_factory.mktemp("engine"), vocab_size=2048, eos_token_id=[2, 3])
    )


@pytest.fixture(scope="module", params=[pytest.param(name, marks=marks_for(name)) for name in ENGINES])
def engine(request, model):
    name, arguments = ENGINES[request.param]
    with closing(start_engine(model, name, arguments)) as engine:
        yield engine


@pytest.mark.parametrize("model_id", [SMALL_MODEL, "EleutherAI/pythia-160m"])
def test_real_models_match_transformers(model_id):
    model = find_model(model_id)
    with closing(start_engine(model, "transformers", {"device": "cpu", "dtype": "float32"})) as engine:
        assert_matches_transformers(engine, prompts_for(model, TEXTS[:3]))
        assert shares_prefixes(engine)


@pytest.mark.parametrize(
    ("kind", "config", "is_batched"),
    [
        ("gemma2", {"num_key_value_heads": 1, "head_dim": 16, "sliding_window": 8}, False),
        ("gpt2", {}, True),
        ("qwen2", HEADS | {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}, True),
        ("bloom", {}, False),
        ("mamba", {}, False),
        (
            "bamba",
            {"num_key_value_heads": 1, "mamba_n_heads": 4, "attn_layer_indices": [1], "mamba_chunk_size": 16},
            False,
        ),
    ],
)
def test_other_architectures_match_transformers(tmp_path, kind, config, is_batched):
    model = find_model(save_tiny_model(tmp_path, kind, **config))
    with closing(
        start_engine(model, "transformers", {"max_num_batched_tokens": 32, "dtype": "float32"})
    ) as engine:
        assert_matches_transformers(engine, prompts_for(model))
        assert shares_prefixes(engine) == is_batched


@pytest.mark.parametrize("kernels", ["Numba's", "torch's", "Triton's"])
@pytest.mark.parametrize(("window", "key_heads", "head_size"), [(None, 1, 64), (70, 3, 48)])
def test_long_prompts_match_transformers(tmp_path, monkeypatch, kernels, window, key_heads, head_size):
    """With no GPU, Triton's interpreter runs its kernels."""
    if kernels == "torch's":
        monkeypatch.setattr("novelprobe.engines.transformers.cpu.jit.suits", lambda _: False)
    if kernels == "Triton's":
        pytest.importorskip("triton")
    monkeypatch.setattr("novelprobe.engines.transformers.gpu.suits", lambda _: kernels == "Triton's")
    heads = {"num_attention_heads": 3, "num_key_value_heads": key_heads, "head_dim": head_size}
    model = find_model(save_tiny_model(tmp_path, "mistral", **heads, hidden_size=96, sliding_window=window))
    shared = tuple(np.random.default_rng(0).integers(10, 2000, 230).tolist())
    arguments = {"dtype": "float32", "device": "cpu" if kernels == "Numba's" else None}
    with closing(start_engine(model, "transformers", arguments)) as engine:
        assert_matches_transformers(engine, [shared, shared[:101] + shared[::3], shared[::-2]])
        assert shares_prefixes(engine)
        assert isinstance(engine._runner._network, FusedLlama) == (kernels != "torch's")


def test_attention_sinks_too_weak_to_notice_at_start_still_count(tmp_path):
    save_tiny_model(tmp_path, "gpt_oss", **HEADS, num_local_experts=2, num_experts_per_tok=1)
    network = AutoModelForCausalLM.from_pretrained(tmp_path)
    for layer in network.model.layers:
        layer.self_attn.sinks.data.fill_(-4.5)
    network.save_pretrained(tmp_path)
    with closing(start_engine(find_model(str(tmp_path)), "transformers", {"device": "cpu"})) as engine:
        assert_matches_transformers(engine, prompts_for(engine.model))
        assert not shares_prefixes(engine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"quantization_config": {"quant_method": "awq"}}, "pip install gptqmodel"),
        ({"quantization_config": {"quant_method": "modelopt"}}, "Use --engine vllm"),
        ({"mlp_bias": True}, "lack the weights .*bias"),
    ],
)
def test_weights_that_cannot_be_read_as_they_are_get_a_message(tmp_path, change, message):
    config = json.loads(Path(save_tiny_model(tmp_path), "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=message):
        start_engine(find_model(str(tmp_path)), "transformers", {})


@pytest.mark.parametrize("published", ["float32", "bfloat16", "float16"])
def test_packing_the_weights_loses_no_precision(tmp_path, published):
    network = AutoModelForCausalLM.from_pretrained(save_tiny_model(tmp_path, mlp_bias=True), dtype=published)
    for layer in network.model.layers:
        torch.nn.init.normal_(layer.mlp.up_proj.bias)
    network.save_pretrained(tmp_path)
    network, prompt = AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32"), tuple(range(100, 140))
    arguments = {"device": "cpu", "dtype": "float32"}
    with closing(start_engine(find_model(str(tmp_path)), "transformers", arguments)) as engine:
        ((prefilled,),) = run_jobs(engine, [Job(prompt, prompt_readers=(RawStates((2,)),))])
    np.testing.assert_allclose(prefilled.readings["states"][0], own_states(network, prompt)[-1, 2], atol=5e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bit_states_and_likelihoods_stay_near_those_of_float32(model, dtype):
    prompt, answer = tuple(range(100, 140)), tuple(range(200, 205))
    results = []
    for each in (dtype, "float32"):
        with closing(start_engine(model, "transformers", {"dtype": each})) as engine:
            run_jobs(engine, [Job(prompt)])  # so that the answer attends to the cache
            job = Job(prompt, None, answer, token_reader=RawStates((1, 2)), top_logprobs=0, moments=True)
            ((_, *tokens),) = run_jobs(engine, [job])
        likelihoods = [(one.logprob, one.entropy, one.deviation) for one in (t.likelihood for t in tokens)]
        results.append((np.stack([token.reading for token in tokens]), np.array(likelihoods)))
    for actual, expected in zip(*results, strict=True):
        assert 0 < np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.skipif(not HAS.get("avx512_bf16") or HAS.get("amx_bf16"), reason="it rests on oneDNN's kernels")
def test_bfloat16_states_depend_on_neither_the_batch_nor_the_cache():
    model = find_model(SMALL_MODEL)
    prompts = [tuple(range(500, 500 + length)) for length in (20, 130, 45)]
    jobs = [Job(each, Sampling(6), token_reader=RawStates((model.depth,))) for each in prompts]
    with closing(start_engine(model, "transformers", {"device": "cpu", "dtype": "bfloat16"})) as engine:
        together = run_jobs(engine, jobs)
        for job, (_, *tokens) in zip(jobs, together, strict=True):
            ((_, *again),) = run_jobs(engine, [job])
            np.testing.assert_array_equal(*([token.reading for token in each] for each in (tokens, again)))


@pytest.mark.parametrize("temperature", [0, 1])
def test_guessed_tokens_save_passes_and_change_nothing(model, temperature):
    """With so few tokens to choose from, guesses are often right and often wrong."""
    sampling = Sampling(60, temperature, seed=3, logit_bias={7: 100, 8: 100, 9: 98})
    job = Job((7, 8, 9, 7, 7), sampling, token_reader=RawStates((2,)), top_logprobs=0)
    runs = []
    for each in (job, replace(job, sampling=replace(sampling, presence_penalty=1e-9))):  # which forbids them
        with closing(start_engine(model, "transformers", {"dtype": "float32"})) as engine:
            ((_, *tokens),) = run_jobs(engine, [each])
            runs.append((tokens, engine.stats().steps))
    (guessed, few), (plain, many) = runs
    assert [token.id for token in guessed] == [token.id for token in plain]
    assert_close(*(np.stack([token.reading for token in tokens]) for tokens in (guessed, plain)))
    assert few < many == 60


def test_chunked_and_cached_prompts_match_transformers(engine):
    for _ in range(2):
        assert_matches_transformers(engine, prompts_for(engine.model))


def test_answers_survive_a_cache_too_small_for_all_of_them(engine):
    """Each prompt fits one block of vLLM's cache, and with its answer needs two."""
    prompts = [tuple(range(start, start + 28)) for start in range(100, 900, 100)]
    before = engine.stats()
    assert_matches_transformers(engine, prompts, count=24)
    after = engine.stats()
    computed = after.prefilled_tokens + after.decoded_tokens - before.prefilled_tokens - before.decoded_tokens
    assert computed > len(prompts) * (28 + 24), "nothing was preempted and computed again"


def test_forced_answer_is_read_at_every_token_even_when_cached(engine):
    network = AutoModelForCausalLM.from_pretrained(engine.model.folder)
    prompt, answer = prompts_for(engine.model)[1], tuple(range(500, 550))
    job = Job(prompt, forced_answer=answer, token_reader=RawStates((1, 2)), top_logprobs=0)
    for _ in range(2):
        ((_, *tokens),) = run_jobs(engine, [job])
        assert tuple(token.id for token in tokens) == answer
        expected = own_states(network, prompt + answer)[len(prompt) - 1 : -1, 1:]
        assert_close(np.stack([token.reading for token in tokens]), expected)
        assert_own_likelihoods(network, prompt, tokens, alternatives=0)


def test_shared_prefix_is_computed_once_within_a_scope_and_never_across(engine):
    def computed(scope, *lasts):
        before = engine.stats().prefilled_tokens
        run_jobs(engine, [Job((*range(1000, 1064), last), scope=scope) for last in lasts])
        return engine.stats().prefilled_tokens - before

    assert computed("one", 1, 2, 3) < 2 * 64
    assert computed("one", 4) == 1
    assert computed("other", 4) == 65


@pytest.fixture(scope="module")
def probes(model, tmp_path_factory):
    sound = Probe.load(save_probe(tmp_path_factory.mktemp("readers"), model, "sound"))
    one_layer_short = sound.manifest.model_copy(update={"name": "broken", "layers": (1,)})
    return {"sound": sound, "broken": Probe(one_layer_short, sound.network)}


def test_scores_agree_with_transformers_states(engine, probes):
    network, probe = AutoModelForCausalLM.from_pretrained(engine.model.folder), probes["sound"]
    prompts = prompts_for(engine.model)
    results = run_jobs(engine, [Job(prompt, prompt_readers=(probe,)) for prompt in prompts])
    expected = probe.read(np.stack([own_states(network, prompt)[-1, 1:] for prompt in prompts]))
    assert [float(prefilled.readings["sound"]) for (prefilled,) in results] == pytest.approx(
        expected, abs=1e-3
    )


def test_gate_ends_a_job_before_its_first_token(engine, probes, request):
    def job(threshold):
        return Job((7, 8, 9), Sampling(5), prompt_readers=(probes["sound"],), gate=Gate("sound", threshold))

    assert len(run_jobs(engine, [job(1.0)])[0]) == 6
    before = engine.stats().decoded_tokens
    assert len(run_jobs(engine, [job(0.0)])[0]) == 1
    run_jobs(engine, [Job((7,))])
    # Async scheduling has launched the next step before the verdict is known.
    assert engine.stats().decoded_tokens - before <= ("async" in request.node.name)


def test_gate_can_end_the_jobs_below_it_instead(engine, probes):
    gates = [Gate("sound", threshold, below=True) for threshold in (0.0, 1.0)]
    jobs = [Job((7, 8, 9), Sampling(5), prompt_readers=(probes["sound"],), gate=gate) for gate in gates]
    assert list(map(len, run_jobs(engine, jobs))) == [6, 1]


def test_a_failing_job_fails_alone(engine, probes):
    sound = Job((7, 8, 9), Sampling(8))
    (alone,) = run_jobs(engine, [sound])
    failing = [
        Job((7, 8), prompt_readers=(probes["broken"],)),
        Job((7, 8), Sampling(8), token_reader=probes["broken"]),
        Job((7, 8, 9, 10**6)),
    ]
    *failures, together = run_jobs(engine, [*failing, sound])
    assert [type(each) for each in failures] == [RequestFailedError] * 3
    assert together == alone


def test_closing_the_generator_frees_the_job(engine):
    async def leave_early():
        async with aclosing(engine.run(Job((7, 8, 9), Sampling(150, logit_bias={2: -100})))) as events:
            await anext(events)

    before = engine.stats().decoded_tokens
    asyncio.run(leave_early())
    wait_until(lambda: engine.stats().kv_cache_usage == 0)
    run_jobs(engine, [Job((7,), Sampling(3))])
    assert engine.stats().decoded_tokens - before < 100


def test_one_scope_is_served_while_another_fills_the_engine(engine):
    endless = Sampling(150, logit_bias={2: -100, 3: -100})

    async def last_event(job, begun):
        async with aclosing(engine.run(job)) as events:
            async for event in events:
                begun.set()
                last = event
        return last

    async def serve():
        begun = asyncio.Event()
        jobs = [Job((500 + each, 8), endless, scope="flood") for each in range(20)]
        flood = [asyncio.create_task(last_event(job, begun)) for job in jobs]
        await begun.wait()
        last = await last_event(
            Job(tuple(range(600, 640)), replace(endless, max_tokens=3), scope="other"), begun
        )
        return last.finish, sum(task.done() for task in flood)

    assert asyncio.run(serve()) == ("length", 0)
    wait_until(lambda: not engine.stats().running + engine.stats().waiting)


def test_sampling_follows_its_settings(engine):
    def written(*settings):
        results = run_jobs(engine, [Job((7, 8, 9), each) for each in settings])
        return [[token.id for token in tokens] for _, *tokens in results]

    seeded, again, other = written(*(Sampling(8, 1.0, seed=seed) for seed in (1, 1, 2)))
    assert seeded == again != other
    greedy, narrow = written(Sampling(8), Sampling(8, 1.0, top_p=1e-6))
    assert narrow == greedy
    biased, penalised = written(
        *(Sampling(12, logit_bias={50: 15}, frequency_penalty=each) for each in (0, 2))
    )
    assert set(biased) == {50} != set(penalised)


def test_filters_draw_from_exactly_the_tokens_that_they_keep(engine):
    network, prompt = AutoModelForCausalLM.from_pretrained(engine.model.folder), (7, 8, 9)
    best = (network(torch.tensor([prompt])).logits[0, -1].detach() / 2).softmax(0).sort(descending=True)
    shares = best.values[:6] / best.values[:6].sum()
    kept = [
        ({"top_k": 2}, 2),
        ({"min_p": float(best.values[2:4].mean() / best.values[0])}, 3),
        ({"top_k": 6, "top_p": float(shares[0] + shares[1] / 2)}, 2),
    ]
    jobs = [Job(prompt, Sampling(1, 2.0, seed=seed, **each)) for seed in range(16) for each, _ in kept]
    drawn = [token.id for _, token in run_jobs(engine, jobs)]
    for index, (_, count) in enumerate(kept):
        assert set(drawn[index :: len(kept)]) == set(best.indices[:count].tolist())


def test_repetition_penalty_counts_the_prompt_and_the_answer(engine):
    network = AutoModelForCausalLM.from_pretrained(engine.model.folder)
    prompt = tuple(range(100, 260))
    penalties = (1.0, 0.4, 3.0)  # the second makes a seen token win at every step
    results = run_jobs(engine, [Job(prompt, Sampling(12, repetition_penalty=each)) for each in penalties])
    answers = [[token.id for token in tokens] for _, *tokens in results]
    assert answers == [own_greedy(network, prompt, 12, repetition_penalty=each) for each in penalties]
    assert answers[0] not in answers[1:]


def test_grammar_shapes_the_answer_and_leaves_its_likelihoods_alone(engine):
    network, prompt = AutoModelForCausalLM.from_pretrained(engine.model.folder), (7, 8, 9)
    schema = {"properties": {"n": {"enum": [1, 22]}}, "required": ["n"], "additionalProperties": False}
    schema |= {"type": "object", "x-guidance": {"whitespace_flexible": False}}
    grammar = f"start: <|im_start|> %json {json.dumps(schema)}"
    settings = [Sampling(20, temperature, seed=1, grammar=grammar) for temperature in (0, 1)]
    *shaped, (_, *free) = run_jobs(
        engine, [Job(prompt, each, top_logprobs=2) for each in [*settings, Sampling(9)]]
    )
    assert [token.id for token in free] == own_greedy(network, prompt, 9)
    for _, *tokens in shaped:
        answer = tuple(token.id for token in tokens)
        assert (answer[0], tokens[-1].finish) == (1, "stop")
        assert json.loads(engine.model.tokenizer.decode(answer)) in ({"n": 1}, {"n": 22})
        assert_own_likelihoods(network, prompt, tokens, alternatives=2)


def test_grammar_lets_the_model_end_with_any_of_its_end_markers(engine):
    ends = sorted(engine.model.end_tokens)
    jobs = [
        Job((7,), Sampling(9, grammar=grammar, logit_bias={end: 100}))
        for grammar in ('start: "a"', 'start: "a"+')
        for end in ends
    ]
    lasts = [events[-1] for events in run_jobs(engine, jobs)]
    assert [(token.id, token.finish) for token in lasts] == [(end, "stop") for end in ends] * 2


def test_a_bad_grammar_fails_alone_and_names_its_fault(engine):
    faults = {"start: nothing": "unknown name", 'start: %json {"type": "x"}': "Invalid type", "": "Empty"}
    jobs = [Job((7,), Sampling(3, grammar=grammar)) for grammar in [*faults, 'start: "a"']]
    *errors, sound = run_jobs(engine, jobs)
    for error, fault in zip(errors, faults.values(), strict=True):
        assert isinstance(error, InputError)
        assert fault in str(error)
    assert sound[-1].finish == "stop"


def test_a_whole_text_is_scored_from_its_second_token(engine):
    first, *rest = range(400, 500)
    ((_, *tokens),) = run_jobs(engine, [Job((first,), forced_answer=tuple(rest), top_logprobs=20)])
    assert [token.id for token in tokens] == rest
    assert_own_likelihoods(AutoModelForCausalLM.from_pretrained(engine.model.folder), (first,), tokens, 20)


def test_judging_an_answer_reuses_its_cached_prompt(engine):
    prompt, answer = tuple(range(1100, 1165)), tuple(range(500, 540))
    job = Job(prompt, forced_answer=answer, token_reader=RawStates((1,)), top_logprobs=0)
    ((_, *cold),) = run_jobs(engine, [job])
    before = engine.stats().prefilled_tokens
    ((_, *cached),) = run_jobs(engine, [job])
    assert engine.stats().prefilled_tokens - before <= len(answer) + 1
    assert_close(*(np.stack([token.reading for token in tokens]) for tokens in (cached, cold)))


def test_pooled_states_are_the_mean_whatever_is_cached(engine):
    network = AutoModelForCausalLM.from_pretrained(engine.model.folder, dtype="float32")
    prompts, layers = prompts_for(engine.model), (1, engine.model.depth)
    plain = [Job(prompt, prompt_readers=(RawStates(layers),)) for prompt in prompts]
    readers = (PooledStates(layers), PooledStates(layers, weighted=True))
    pooled = [Job(prompt, prompt_readers=readers) for prompt in prompts]
    for _ in ("cold", "cached"):
        results = run_jobs(engine, pooled + plain)
        for prompt, (mean,), (last,) in zip(prompts, results, results[len(prompts) :], strict=False):
            expected = own_states(network, prompt)[:, layers]
            assert_close(mean.readings["mean"], expected.mean(axis=0))
            scaled = expected / np.sqrt(np.square(expected).mean(axis=2, keepdims=True))
            weights = np.arange(len(prompt)) + 1
            assert_close(mean.readings["weighted mean"], np.average(scaled, axis=0, weights=weights))
            assert_close(last.readings["states"], expected[-1])
