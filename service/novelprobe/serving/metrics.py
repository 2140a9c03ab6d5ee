"""Prometheus metrics. No label comes from a client's text."""

from collections.abc import Iterable, Iterator

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from novelprobe.engines.protocol import Engine
from novelprobe.errors import RequestFailedError
from novelprobe.probes.probe_set import ProbeSet
from novelprobe.serving.cache import ScoreCache
from novelprobe.verdicts.audit import LOOKAHEAD, REFERENCES, Audit
from novelprobe.verdicts.policy import Caller

log = structlog.get_logger()

VERDICTS = ("memorized", "novel", "allowed")  # the last is memorized, from works that may be recited
SCORE_BUCKETS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
SECOND_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics(Collector):
    def __init__(self, engine: Engine, cache: ScoreCache) -> None:
        self._engine, self._cache, self._model = engine, cache, engine.model.id
        self._keys: list[str] = []
        self._outcomes: list[tuple[str, str, str]] = []  # each is a probe, a stage and a verdict
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="novelprobe", registry=self.registry)

        self._audits = self._counter("audits", "Verdicts on live traffic", "key", "probe", "stage", "verdict")
        self._offline_audits = self._counter("offline_audits", "Verdicts on files", "key", "verdict")
        self._attributions = self._counter("attributions", "Labels given by the classifier", "label")
        self._blocks = self._counter("blocks", "Requests ended by the policy", "key", "stage")
        self._redactions = self._counter("redactions", "Answers with some text replaced", "key")
        self._errors = self._counter("errors", "Requests and batch items that got an error", "key", "code")
        self._scores = self._histogram(
            "score", "Scores of the deciding probe", SCORE_BUCKETS, "key", "probe", "stage"
        )
        self.aborted = self._total("requests_aborted", "Requests whose client left")
        self._cache_hits = self._total("cache_hits", "Scores that were not computed again")
        self._cache_misses = self._total("cache_misses", "Scores that were computed")
        self.prompt_tokens = self._total("prompt_tokens", "Prompt tokens of generations")
        self.generation_tokens = self._total("generation_tokens", "Tokens generated")
        self.first_token_seconds = self._seconds("time_to_first_token", "From a request to its first token")
        self.verdict_seconds = self._seconds("time_to_verdict", "From a request to its first verdict")

    def expect(self, probes: ProbeSet) -> None:
        """Starts each series at zero: rate() misses the first event of a series that begins at one."""
        stages = dict.fromkeys([*probes.names, REFERENCES], "completion")
        stages |= {probe.name: "prompt" for probe in probes.prompt} | {LOOKAHEAD: "prompt"}
        self._outcomes = [(name, stage, verdict) for name, stage in stages.items() for verdict in VERDICTS]
        if membership := probes.of_kind("membership"):
            self._outcomes += [(membership.name, "prompt", verdict) for verdict in ("member", "non-member")]
        for label in (label for probe in probes.all for label in probe.manifest.labels):
            self._attributions.labels(self._model, label)
        self.expect_keys(self._keys)

    def expect_keys(self, names: Iterable[str]) -> None:
        self._keys = list(names)
        for key in self._keys:
            for probe, stage, verdict in self._outcomes:
                self._audits.labels(self._model, key, probe, stage, verdict)
                self._blocks.labels(self._model, key, stage)
            self._offline_audits.labels(self._model, key, "memorized")
            self._offline_audits.labels(self._model, key, "novel")
            self._redactions.labels(self._model, key)
            self._errors.labels(self._model, key, RequestFailedError.code)

    def count_audit(self, audit: Audit, caller: Caller) -> None:
        key, verdict = caller.name, "allowed" if audit.allowed else audit.verdict
        if caller.origin.offline:
            self._offline_audits.labels(self._model, key, verdict).inc()
            return
        self._audits.labels(self._model, key, audit.probe, audit.stage, verdict).inc()
        self._scores.labels(self._model, key, audit.probe, audit.stage).observe(audit.score)
        if audit.redacted:
            self._redactions.labels(self._model, key).inc()
        if audit.blocked:
            self._blocks.labels(self._model, key, audit.stage).inc()
            log.info("blocked", probe=audit.probe, stage=audit.stage, score=audit.score)

    def count_lookup(self, hit: bool) -> None:
        (self._cache_hits if hit else self._cache_misses).inc()

    def count_attribution(self, label: str) -> None:
        self._attributions.labels(self._model, label).inc()

    def count_error(self, code: str) -> None:
        # The request's log context has its key, unless that was missing or unknown.
        self._errors.labels(self._model, structlog.contextvars.get_contextvars().get("key", ""), code).inc()

    def collect(self) -> Iterator[Metric]:
        stats = self._engine.stats()
        for family, name, description, value in (
            (GaugeMetricFamily, "num_requests_waiting", "Requests that have not started", stats.waiting),
            (GaugeMetricFamily, "num_requests_running", "Requests in the batch", stats.running),
            (GaugeMetricFamily, "kv_cache_usage_perc", "Share of the KV cache in use", stats.kv_cache_usage),
            (GaugeMetricFamily, "cache_up", "1 while the score cache answers", self._cache.available),
            (CounterMetricFamily, "prefill_tokens", "Prompt tokens really computed", stats.prefilled_tokens),
            (CounterMetricFamily, "decode_tokens", "Tokens computed by decode steps", stats.decoded_tokens),
            (CounterMetricFamily, "probe_seconds", "Time spent in probes", stats.reader_seconds),
        ):
            metric = family(f"novelprobe_{name}", description, labels=["model"])
            metric.add_metric([self._model], value)
            yield metric

    def _total(self, name: str, description: str) -> Counter:
        return self._counter(name, description).labels(self._model)

    def _seconds(self, name: str, description: str) -> Histogram:
        return self._histogram(f"{name}_seconds", description, SECOND_BUCKETS).labels(self._model)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"novelprobe_{name}", description, ["model", *labels], registry=self.registry)

    def _histogram(self, name: str, description: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(
            f"novelprobe_{name}", description, ["model", *labels], registry=self.registry, buckets=buckets
        )
