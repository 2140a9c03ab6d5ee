"""The verdict as headers, for clients that drop the fields they do not know."""

from novelprobe.verdicts.audit import Audit

VERDICT, SCORE = "x-novelprobe-verdict", "x-novelprobe-score"


def verdict_headers(audit: Audit) -> dict[str, str]:
    return {VERDICT: audit.verdict, SCORE: repr(audit.score)}
