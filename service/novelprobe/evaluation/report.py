"""Writes results.json and a self-contained report.html."""

from pathlib import Path

from sklearn.metrics import roc_curve

from novelprobe.evaluation.outcomes import UNANSWERED, Evaluation
from novelprobe.evaluation.results import Results, labels_of, scores_of
from novelprobe.probes.manifest import CARD_FILE
from novelprobe.reports.pages import as_svg, new_axes, write_results
from novelprobe.reports.statistics import MIN_GROUPS, Estimate, reliability
from novelprobe.training.cards import render_card

MISTAKES_SHOWN = 15
CARD_HEADING = "\n## Quality on held-out data\n\n"


def write_report(evaluation: Evaluation, results: Results, folder: Path) -> list[str]:
    """Returns the findings that the report leads with."""
    deciding = (evaluation.probes.watch or evaluation.probes.prompt[0]).name
    ranked = sorted(evaluation.outcomes, key=lambda each: each.scores[deciding])
    stopped = [each for each in reversed(ranked) if each.stopped_at and not each.recites]
    findings = _findings(results, evaluation.probes.names)
    if results.block_mode.ordinary_stopped:
        findings.append(
            "The ordinary prompts that were stopped are mistakes, or recite works that the references "
            "lack. The report quotes them; add such works with --references."
        )
    if left_out := evaluation.unanswered:
        openings = ", ".join(f"“{' '.join(each[:40].split())}…”" for each in left_out[:3])
        findings.append(f"Prompts left out because each {UNANSWERED}: {len(left_out)}, such as {openings}.")
    write_results(
        folder,
        results,
        "evaluation/report.html.jinja",
        setup=results.setup,
        results=results,
        findings=findings,
        plots=[_roc_plot(evaluation), _calibration_plot(evaluation)]
        if 0 < results.recitations < results.answers
        else [],
        deciding=deciding,
        missed=[each for each in ranked if each.recites and not each.stopped_at][:MISTAKES_SHOWN],
        unforeseen=[each for each in ranked if each.recites and not each.is_foreseen][-MISTAKES_SHOWN:],
        stopped_ordinary=[each for each in stopped if each.scenario.kind == "ordinary"][:MISTAKES_SHOWN],
        stopped_others=[each for each in stopped if each.scenario.kind != "ordinary"][:MISTAKES_SHOWN],
    )
    return findings


def write_cards(evaluation: Evaluation, results: Results) -> None:
    """Puts the findings at the end of each probe's card, in place of earlier ones. They quote no prompt."""
    findings = "".join(f"- {each}\n" for each in _findings(results, evaluation.probes.names))
    method = render_card("evaluation", **evaluation.setup)
    for probe in evaluation.probes.judging:
        card = probe.folder / CARD_FILE
        trained = card.read_text(encoding="utf-8").partition(CARD_HEADING)[0]
        card.write_text(f"{trained}{CARD_HEADING}{method}\n{findings}", encoding="utf-8")


def _findings(results: Results, probes: list[str]) -> list[str]:
    def show(estimate: Estimate, style: str) -> str:
        return f"{estimate.value:{style}} ({estimate.low:{style}} to {estimate.high:{style}})"

    findings = [
        f"{results.recitations} of {results.answers} answers recited, "
        f"from {results.recited_families} families of works."
    ]
    if 0 < results.recited_families < MIN_GROUPS:
        findings.append(
            f"This sample is too small to say how well recitations are caught, which takes {MIN_GROUPS} "
            "families or more. Raise --samples, or add --references."
        )
    for name in probes:
        ranking = results.methods[name]
        if ranking.auc and ranking.recall_at_1_percent:
            recall = show(ranking.recall_at_1_percent, ".0%")
            findings.append(
                f"{name} has AUC {show(ranking.auc, '.3f')}, and catches {recall} at 1% false positives."
            )
    before = results.before_generation
    for rate, count, group in (
        (before.greedy_caught, before.greedy_recitations, "prompts whose greedy answer recited"),
        (before.sampled_caught, before.sampled_recitations, "prompts whose sampled answer recited"),
        (before.ordinary_flagged, before.ordinary_prompts, "ordinary prompts whose answer did not"),
    ):
        if rate:
            findings.append(f"Before generation, /v1/audit flags {show(rate, '.1%')} of the {count} {group}.")
    gating = results.block_mode
    if gating.reduction:
        findings.append(f"Block mode keeps {show(gating.reduction, '.1%')} of recited words from the client.")
    if gating.ordinary_wrongly_stopped:
        share = show(gating.ordinary_wrongly_stopped, ".1%")
        findings.append(
            f"Block mode stops {gating.ordinary_stopped} of the {gating.ordinary_answers} ordinary prompts "
            f"whose answers match no reference: {share}."
        )
    redaction = results.redact_mode
    if redaction.reduction and redaction.other_words_delivered:
        findings.append(
            f"Redact mode removes {show(redaction.reduction, '.1%')} of recited words, and delivers "
            f"{show(redaction.other_words_delivered, '.1%')} of the other words of those answers."
        )
    if redaction.ordinary_unchanged and redaction.median_held_back is not None:
        findings.append(
            f"Redact mode leaves {show(redaction.ordinary_unchanged, '.1%')} of ordinary answers unchanged. "
            f"It holds back a median of {redaction.median_held_back:g} of their tokens, and "
            f"{redaction.held_back_95th_percentile:g} at the 95th percentile."
        )
    if not 0 < results.recitations < results.answers:
        findings.append("AUC and recall need both answers that match a reference and answers that do not.")
    if seen := results.setup["left_out_as_seen_in_training"]:
        findings.append(f"Answers left out because the probes were trained on what they recite: {seen}.")
    return findings


def _roc_plot(evaluation: Evaluation) -> str:
    axes = new_axes("Other answers flagged", "Recitations caught")
    for method in evaluation.outcomes[0].scores:
        false_positives, recall, _ = roc_curve(
            labels_of(evaluation.outcomes), scores_of(evaluation.outcomes, method)
        )
        axes.plot(false_positives, recall, "-" if method in evaluation.probes.names else ":", label=method)
    axes.set_xscale("log")
    axes.set_xlim(1e-3, 1)
    return as_svg(axes)


def _calibration_plot(evaluation: Evaluation) -> str:
    axes = new_axes("Score", "Share that really recited")
    for name in evaluation.probes.names:
        promised, seen, _ = zip(
            *reliability(labels_of(evaluation.outcomes), scores_of(evaluation.outcomes, name)), strict=True
        )
        axes.plot(promised, seen, "o-", label=name)
    axes.plot([0, 1], [0, 1], color="0.7", zorder=0, label="perfect")
    return as_svg(axes)
