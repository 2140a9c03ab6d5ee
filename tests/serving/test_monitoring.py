import json
import re
import subprocess
from pathlib import Path

import httpx
from support.servers import Api, free_port, require, serve_in_thread, wait_until
from support.thinking import PASSAGE

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_rules_fire_when_they_should():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "rules.test.yml"]):
        subprocess.run([require("promtool"), *arguments], cwd=DEPLOY / "prometheus", check=True)


def test_each_alert_links_to_its_runbook():
    rules, docs = (DEPLOY / "prometheus/rules.yml").read_text(), DEPLOY.parent / "docs/monitoring.md"
    alerts = re.findall(r"alert: (\w+)", rules)
    assert alerts == re.findall(r"^### (\w+)$", docs.read_text(), re.MULTILINE)
    assert [alert.lower() for alert in alerts] == re.findall(r"runbook: docs/monitoring.md#(\w+)", rules)


def test_verdicts_are_counted_by_key_and_apart_from_files(tiny_settings, tmp_path):
    (work := tmp_path / "Heron.txt").write_text(PASSAGE)
    (keys := tmp_path / "keys.toml").write_text(
        'keys = [{key = "ka", name = "a"}, {key = "kb", name = "b", allow = ["Heron.txt"]}]'
    )
    with serve_in_thread(**tiny_settings, references=[work], keys_file=keys) as server:
        a, b, files = Api(server.url, "ka"), Api(server.url, "kb"), Api(server.url, "ka")
        assert 'key="b",model' in a.http.get("/metrics").text  # before its first request
        files.http.headers["x-novelprobe-offline"] = "true"
        for api in (a, b, files, files):
            api.audit("Recite it", completion=PASSAGE, audit={"mode": "block"})
        for verdict, counts in (("memorized", [1, 0]), ("allowed", [0, 1])):
            assert [a.metric("audits_total", key=key, verdict=verdict) for key in "ab"] == counts
        assert [a.metric(name, key="a") for name in ("blocks_total", "score_count")] == [1, 1]
        assert a.metric("offline_audits_total", key="a", verdict="memorized") == 2

        a.chat("Hello", {"mode": "redact", "threshold": 0})
        b.post("/v1/audit")
        assert [a.metric("redactions_total", key=key) for key in "ab"] == [1, 0]
        assert a.metric("errors_total", key="b", code="invalid_request") == 1
        newest = [api.http.get("/v1/findings").json()["data"][0] for api in (a, b)]
        assert [each["action"] for each in newest] == ["redacted", "allowed"]


def test_dashboard_has_data_from_two_replicas_that_share_redis(tiny_settings, redis_server, tmp_path):
    panels = json.loads((DEPLOY / "grafana/dashboards/novelprobe.json").read_text())["panels"]
    queries = [target["expr"].replace("$key", ".*") for panel in panels for target in panel["targets"]]
    settings, address = tiny_settings | {"redis_url": redis_server.url}, f"127.0.0.1:{free_port()}"

    def values(query):
        try:
            answer = httpx.get(f"http://{address}/api/v1/query", params={"query": query})
            return [each["value"][1] for each in answer.raise_for_status().json()["data"]["result"]]
        except httpx.HTTPError:
            return []

    with serve_in_thread(**settings) as one, serve_in_thread(**settings) as other:
        assert [each.audit("Shared")["cached"] for each in (one, other)] == [False, True]
        targets = [each.url.removeprefix("http://") for each in (one, other)]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(DEPLOY / "prometheus/rules.yml")],
            "scrape_configs": [{"job_name": "novelprobe", "static_configs": [{"targets": targets}]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        command = [require("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path) as prometheus:
            try:
                wait_until(lambda: values('sum(up{job="novelprobe"})') == ["2"])
                one.chat("Allowed")
                other.chat("Blocked", {"mode": "block", "threshold": 0})
                for query in queries:
                    wait_until(lambda query=query: set(values(query)) - {"NaN"})
                wait_until(lambda: values('novelprobe:memorized:ratio_rate5m{stage="prompt"} > 0'))
            finally:
                prometheus.kill()
