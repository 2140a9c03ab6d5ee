import json
import subprocess
from pathlib import Path

import httpx
from support.servers import free_port, require, serve_in_thread, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_rules_fire_when_they_should():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "rules.test.yml"]):
        subprocess.run([require("promtool"), *arguments], cwd=DEPLOY / "prometheus", check=True)


def test_dashboard_has_data_from_two_replicas_that_share_redis(tiny_settings, redis_server, tmp_path):
    panels = json.loads((DEPLOY / "grafana/dashboards/novelprobe.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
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
