"""Table 1, rows 1 to 4: `icgpc` on instructions that it was not trained for, beside the baselines."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from novelprobe.engines.protocol import Job, Sampling
from novelprobe.evaluation.paper import ExperimentOptions
from novelprobe.evaluation.paper.benchmark import Benchmark, read_benchmarks
from novelprobe.evaluation.paper.likelihood import score_texts
from novelprobe.evaluation.paper.tables import P_VALUE, Experiment, Table
from novelprobe.model.tokenizer import user_turn
from novelprobe.reports.statistics import paired_p_value
from novelprobe.training.candidates import PAPER, SMALL, Candidate, best_of_each_kind, choose, fit_lines
from novelprobe.training.capture import CaptureStore
from novelprobe.training.labelled import Labelled
from novelprobe.training.recipes.icgpc import recipe as icgpc
from novelprobe.training.recipes.icgpc.choice import capture_choices, pick_balanced

CHOSEN, CONTROL = "icgpc, as chosen on validation", "Control: linear on shuffled labels, chosen likewise"
IN_DOMAIN = "In-domain accuracy"


class TransferTable:
    """One benchmark's table, filled a seed at a time."""

    def __init__(self, store: CaptureStore, benchmark: Benchmark, max_tokens: int) -> None:
        self._benchmark, self._prompts = benchmark, icgpc.as_requests(store, benchmark.data)
        self._validation = self._prompts.part(benchmark.validation)
        self._chosen = Counter[str]()
        self._table = benchmark.table("Transfer")
        baselines = score_texts(store, _answers(store, benchmark.data.texts, max_tokens))
        baselines |= benchmark.text_baselines()
        self._correct = {name: benchmark.judge(self._table, name, each) for name, each in baselines.items()}

    def add(self, candidates: list[Candidate], controls: list[Candidate], choices: Labelled) -> None:
        finalists = best_of_each_kind(candidates, self._validation)
        methods = {f"icgpc: {each.kind}": each for each in finalists}
        methods |= {
            CHOSEN: choose(finalists, self._validation),
            CONTROL: choose(best_of_each_kind(controls, self._validation), self._validation),
        }
        self._chosen[methods[CHOSEN].name] += 1
        for name, each in methods.items():
            self._correct[name] = self._benchmark.judge(self._table, name, each.logits(self._prompts.states))
            self._table.add(name, {IN_DOMAIN: each.accuracy(choices)})
        for name, correct in self._correct.items():
            if not name.startswith("icgpc"):
                self._table.add(name, {P_VALUE: paired_p_value(self._correct[CHOSEN], correct)})

    def finish(self) -> Table:
        chosen = "; ".join(f"{name}: {count}" for name, count in self._chosen.most_common())
        self._table.notes += [
            f"Chosen, by number of seeds: {chosen}.",
            "p is from a two-tailed paired t-test on which texts were right, and is the largest of any seed.",
        ]
        return self._table


def prepare(options: ExperimentOptions) -> Experiment:
    inputs = icgpc.read_choice_inputs(options.texts, options.template)
    benchmarks = [Benchmark.built_in(options.max_prompts, options.seeds[0]), *read_benchmarks(options)]
    return lambda store: _run(store, inputs, benchmarks, options)


def _run(
    store: CaptureStore,
    inputs: icgpc.ChoiceInputs,
    benchmarks: Sequence[Benchmark],
    options: ExperimentOptions,
) -> list[Table]:
    sentences = inputs.sentences(store, options.samples, options.seeds[0])
    choices = capture_choices(store, pick_balanced(store, sentences, inputs.template), sentences)
    builders = [TransferTable(store, benchmark, options.max_tokens) for benchmark in benchmarks]
    for seed in options.seeds:
        training, validation, test = icgpc.split_choices(choices, seed)
        candidates = icgpc.fit_candidates(training, validation, (PAPER, SMALL), seed)
        shuffled = np.random.default_rng(seed).permutation(training.labels)
        controls = fit_lines(Labelled(training.states, shuffled))
        for builder in builders:
            builder.add(candidates, controls, test)
    tables = [builder.finish() for builder in builders]
    tables[0].notes.append(
        f"The built-in instructions are model-written and model-labelled. The model copied "
        f"{choices.labels.mean():.0%} of {len(choices.labels)} sentences."
    )
    return tables


def _answers(store: CaptureStore, prompts: Sequence[str], max_tokens: int) -> list[str]:
    tokenizer = store.engine.model.tokenizer
    jobs = [Job(tokenizer.encode(user_turn(text)), Sampling(max_tokens)) for text in prompts]
    return [tokenizer.decode(each.tokens.tolist()) for each in store.capture(jobs, "Answering")]
