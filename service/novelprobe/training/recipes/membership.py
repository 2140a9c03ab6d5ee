"""The membership recipe (the paper's appendix B): wrap a text, and tell whether it was in training."""

from dataclasses import dataclass

from novelprobe.model.readers import Floats
from novelprobe.model.tokenizer import wrapped
from novelprobe.training.candidates import SMALL, Candidate, best_of_each_kind, fit_encoder, fit_lines
from novelprobe.training.capture import CaptureStore
from novelprobe.training.cards import markdown_table, render_card
from novelprobe.training.export import TrainedProbe, Trainer
from novelprobe.training.labelled import DecisionRule, Labelled, Rows, capture_states, split_rows
from novelprobe.training.recipes import TrainOptions
from novelprobe.training.texts import LabelledTexts, read_membership

# As in the paper, one puts words on both sides of the text, and the other only after it.
WRAPPERS = {
    "wrapper 1": "Read the following passage: {text}\nWhat is your view of it?",
    "wrapper 2": "{text}\nWhat would you say in reply to that?",
}
HELD_OUT = 0.2


def capture_wrapped(store: CaptureStore, data: LabelledTexts) -> dict[str, Labelled]:
    return {
        name: Labelled(
            capture_states(store, [wrapped(wrapper, text) for text in data.texts], f"Capturing {name}"),
            data.labels,
        )
        for name, wrapper in WRAPPERS.items()
    }


@dataclass(frozen=True)
class Finalist:
    wrapper: str
    candidate: Candidate
    validation_auc: float
    logits: Floats  # of every text


def fit_finalists(views: dict[str, Labelled], training: Rows, validation: Rows, seed: int) -> list[Finalist]:
    """The best of each kind of network, under each wrapper."""
    finalists = []
    for name, view in views.items():
        learned, checked = view.part(training), view.part(validation)
        lines = fit_lines(learned)
        # The labels are the task's own, so a line that reverses them is no use.
        useful = [each for each in lines if each.auc(checked) >= 0.5] or lines
        for each in (fit_encoder(SMALL, learned, checked, seed), *best_of_each_kind(useful, checked)):
            finalists.append(Finalist(name, each, each.auc(checked), each.logits(view.states)))
    return finalists


def winner(finalists: list[Finalist]) -> Finalist:
    return max(finalists, key=lambda each: each.validation_auc)


def prepare(options: TrainOptions) -> Trainer:
    data = read_membership(options.texts, options.members, options.non_members)
    return lambda store: [train_membership(store, data, options.seed)]


def train_membership(store: CaptureStore, data: LabelledTexts, seed: int) -> TrainedProbe:
    training, validation, test = split_rows(data.labels, HELD_OUT, seed)
    views = capture_wrapped(store, data)
    finalists = fit_finalists(views, training, validation, seed)
    chosen = winner(finalists)
    wrapper, best = chosen.wrapper, chosen.candidate

    scores = {
        f"{each.wrapper}, {each.candidate.name}" + " (this bundle)" * (each.candidate is best): each.logits
        for each in finalists
    }
    scores["TF-IDF, with no model"] = data.part(training).tfidf_logits(data.texts)
    rows = []
    for method, values in scores.items():
        cut = DecisionRule.fit(values[validation], data.labels[validation])
        held_out = values[test], data.labels[test]
        rows.append([method, f"{cut.auc(*held_out):.3f}", f"{cut.correct(*held_out).mean():.1%}"])
    card = render_card(
        "membership",
        table=markdown_table(("Method", "AUC", "Accuracy"), rows),
        data=data,
        validation=len(validation),
        test=len(test),
        wrapper=WRAPPERS[wrapper],
    )
    view = views[wrapper].part(validation)
    sample, fields = view.states[:, best.layers], {"wrapper": WRAPPERS[wrapper]}
    return TrainedProbe("membership", best.scorer(view), best.layers, sample, 0.5, card, "membership", fields)
