import gc
import json
import signal
import time
from contextlib import contextmanager

import pytest
from structlog.testing import capture_logs
from support.servers import Api, serve_in_thread, wait_until
from support.thinking import PASSAGE

FLAG = {"threshold": 0}
OFFLINE = {"x-novelprobe-offline": "true"}
KEYS = """
keys = [{key = "ka", name = "a"}, {key = "kb", name = "b"}, {key = "kr", name = "root", admin = true}]
"""


@pytest.fixture
def serve(tiny_settings, tmp_path):
    """Starts a server, and gives a client for each of its keys."""
    (tmp_path / "keys.toml").write_text(KEYS)
    (tmp_path / "The Heron.txt").write_text(PASSAGE)
    files = {"keys_file": tmp_path / "keys.toml", "references": [tmp_path / "The Heron.txt"]}

    @contextmanager
    def start(**settings):
        with serve_in_thread(**tiny_settings, **files, **settings) as api:
            yield [Api(api.url, key) for key in ("ka", "kb", "kr")]

    return start


@pytest.fixture(params=["memory", "redis"])
def store(request):
    return {"redis_url": request.getfixturevalue("redis_server").url} if request.param == "redis" else {}


def flag(api, prompt="Hello", headers=None, **body):
    """Returns the request's id."""
    body = {"prompt": prompt, "completion": "Some words", "audit": FLAG, **body}
    return api.http.post("/v1/audit", json=body, headers=headers).raise_for_status().headers["x-request-id"]


def listed(api, **query):
    return api.http.get("/v1/findings", params=query).raise_for_status().json()["data"]


def requests(api, **query):
    return [each["request_id"] for each in listed(api, **query)]


def mark(api, finding, value):
    return api.post(f"/v1/findings/{finding['id']}/mark", mark=value)


def test_flagged_answer_leaves_one_record_without_text(serve, store):
    with serve(**store) as (a, _, _), capture_logs() as logs:
        a.audit("Nothing to find")
        recited = flag(a, "A private prompt", completion=PASSAGE, audit={}, user="ann")
        chat = a.chat("A private prompt", FLAG, n=2, user="bob")
        second, first, audit = listed(a)
    assert audit | {"id": 0, "time": 0, "model": 0} == {
        "id": 0,
        "time": 0,
        "model": 0,
        "request_id": recited,
        "key": "a",
        "user": "ann",
        "route": "/v1/audit",
        "offline": False,
        "stage": "completion",
        "probe": "references",
        "score": 1,
        "threshold": 0.99,
        "action": "annotated",
        "sources": ["The Heron"],
        "span_lengths": [pytest.approx(len(PASSAGE), abs=2)],
        "mark": None,
        "text": None,
    }
    for each in (first, second):
        assert (each["request_id"], each["user"]) == (chat._request_id, "bob")
    lines = [line for line in logs if line["event"] == "finding"]
    for line, finding in zip(lines, (audit, first, second), strict=True):
        assert (
            line.items()
            >= {name: finding[name] for name in finding.keys() - {"time", "mark", "text"}}.items()
        )
    assert "private" not in repr(logs)


def test_filters_and_pages(serve, store):
    with serve(**store) as (a, b, root):
        odd = 'Zoë "x" \\ <b>'
        ids = [flag(a, user=odd), flag(b, completion=PASSAGE), flag(a, headers=OFFLINE), flag(b, user="Zo")]
        everything = listed(root)
        assert requests(root) == ids[::-1]
        middle = everything[1]["time"]
        for query, expected in (
            ({"user": odd}, [0]),
            ({"user": "Zo"}, [3]),
            ({"key": "b"}, [3, 1]),
            ({"source": "HERON"}, [1]),
            ({"request_id": ids[2]}, [2]),
            ({"offline": True}, [2]),
            ({"offline": False, "key": "a"}, [0]),
            ({"since": middle}, [3, 2]),
            ({"until": middle.removesuffix("Z")}, [1, 0]),
            ({"since": int(time.time()) + 5}, []),
        ):
            assert requests(root, **query) == [ids[at] for at in expected], query

        page = root.http.get("/v1/findings?limit=3").json()
        rest = root.http.get(f"/v1/findings?limit=1&after={page['data'][-1]['id']}").json()
        assert (page["data"] + rest["data"], page["has_more"], rest["has_more"]) == (everything, True, False)
        for query in ("users=ann", "since=yesterday", "limit=0", "after=3"):
            response = root.http.get(f"/v1/findings?{query}")
            assert response.status_code == 400
            assert query.partition("=")[0] in response.json()["error"]["message"]


def test_key_sees_and_marks_only_its_own(serve, store):
    with serve(**store) as (a, b, root):
        flag(a)
        (finding,) = listed(a)
        assert mark(b, finding, "wrong").status_code == 404
        assert mark(a, finding, "right").json() == finding | {"mark": "right"}
        assert listed(b) == listed(b, key="a") == listed(a, mark="none") == listed(a, mark="wrong") == []
        assert b.http.get("/v1/findings/export?key=a").text == ""
        assert b.http.get("/v1/findings/thresholds?key=a").json()["data"] == []
        assert mark(root, finding, "wrong").status_code == 200
        assert (
            listed(a) == [json.loads(a.http.get("/v1/findings/export").text)] == [finding | {"mark": "wrong"}]
        )
        mark(a, finding, None)
        assert listed(root, mark="none") == [finding]


def test_flood_pushes_out_only_its_own_unmarked_findings(serve, store):
    with serve(**store, max_findings=2) as (a, b, root):
        others, marked = flag(b), flag(a)
        mark(a, listed(a)[0], "right")
        live = [flag(a) for _ in range(3)]
        offline = [flag(a, headers=OFFLINE) for _ in range(3)]
        assert requests(root)[::-1] == [others, marked, *live[1:], *offline[1:]]
        assert [mark(a, each, "wrong").status_code for each in listed(a, limit=2)] == [200, 400]


def test_thresholds_count_the_answers_that_left_no_finding(serve, store):
    with serve(**store) as (a, b, _):
        scores = [a.audit(prompt)["score"] for prompt in PASSAGE.split()[:8]]
        blocked = a.audit("Hi", completion="Cut short", audit=FLAG | {"mode": "block"})["score"]
        mark(a, listed(a)[0], "wrong")
        flag(a, headers=OFFLINE), flag(b)
        verbatim, watch = a.http.get("/v1/findings/thresholds").json()["data"]
    assert [(each["answers"], each["flagged"]) for each in (verbatim, watch)] == [(8, 0), (1, 1)]
    assert len({row["flagged"] for row in verbatim["thresholds"]}) > 3
    for row in verbatim["thresholds"]:
        assert (row["flagged"], row["unknown"]) == (sum(score >= row["threshold"] for score in scores), 0)
    for row in watch["thresholds"]:
        reached = blocked >= row["threshold"]
        assert (row["flagged"], row["wrong"], row["unknown"], row["right"]) == (
            reached,
            reached,
            not reached,
            0,
        )


def test_kept_text_expires_and_does_not_undo_a_block(serve, store):
    def is_in_memory():
        return any(
            type(entry) is tuple and entry and type(entry[0]) is str and '"A secret' in entry[0]
            for each in gc.get_objects()
            if type(each) is dict
            for entry in list(each.values())
        )

    with serve(**store, keep_text_seconds=2) as (a, _, root), capture_logs() as logs:
        flag(a, "A secret prompt", completion=PASSAGE, audit={"mode": "block"})
        text = {
            "messages": [{"role": "user", "content": "A secret prompt"}],
            "truncated": False,
            "admin_only": True,
        }
        assert listed(root)[0]["text"] == text | {"answer": PASSAGE}
        assert mark(a, listed(a)[0], "right").json()["text"] == text | {"answer": None}
        assert is_in_memory() == (not store)
        time.sleep(2.1)
        wait_until(lambda: not is_in_memory() or time.sleep(1))
        assert [(each["action"], each["text"]) for each in listed(root)] == [("blocked", None)]
    assert "secret" not in repr(logs)


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
def test_findings_of_an_outage_reach_every_replica_once(serve, redis_server, fault):
    shared = {"redis_url": redis_server.url}
    with serve(**shared) as (a, _, _), serve(**shared) as (other, _, _), capture_logs() as logs:
        before = flag(a)
        wait_until(lambda: requests(other) == [before])
        redis_server.close() if fault == "stopped" else redis_server.process.send_signal(signal.SIGSTOP)
        during = flag(a)
        assert during in [line.get("request_id") for line in logs if line["event"] == "finding"]
        response = other.http.get("/v1/findings")
        assert (response.status_code, response.json()["error"]["code"]) == (503, "findings_unavailable")
        wait_until(lambda: "wait in memory" in repr(logs))
        redis_server.start() if fault == "stopped" else redis_server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "stored again" in repr(logs))
        expected = [during] if fault == "stopped" else [during, before]
        assert requests(other) == expected
        assert other.http.get("/v1/findings/thresholds").json()["data"][0]["answers"] == len(expected)


def test_last_findings_are_stored_at_shutdown_and_outlast_evictions(serve, redis_server):
    client = redis_server.client
    with serve(redis_url=redis_server.url) as (a, _, _):
        request_id = flag(a, "A private prompt")
    client.config_set("rdbcompression", "no")
    assert not any(b"private" in client.dump(key) for key in client.scan_iter())
    client.config_set("maxmemory-policy", "volatile-lru")
    client.config_set("maxmemory", client.info()["used_memory"] + (1 << 20))
    for number in range(400):
        client.set(f"novelprobe:1:{number}", bytes(10_000), ex=3600)
    assert client.info()["evicted_keys"] > 100
    with serve(redis_url=redis_server.url) as (a, _, _):
        assert requests(a) == [request_id]


def test_redacted_generation_has_the_length_of_what_was_withheld(serve):
    with serve(keep_text_seconds=60) as (a, _, root):
        reply = a.chat("Hello", {"mode": "redact", "threshold": 0})
        (finding,) = listed(root)
        assert finding["text"]["answer"] not in reply.choices[0].message.content
        assert sum(finding["span_lengths"]) == len(finding["text"]["answer"].strip())
        assert listed(a)[0]["text"]["answer"] is None
