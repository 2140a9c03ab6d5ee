from unittest import mock

import pytest
from support.servers import Api, run_command, serve_in_thread
from support.thinking import PASSAGE

from novelprobe.api.keys import KeyRing
from novelprobe.errors import InputError
from novelprobe.settings import read_settings
from novelprobe.verdicts.policy import Origin


def test_keys_guard_routes_and_carry_their_own_policy_and_cache(tiny_settings, tmp_path):
    keys = tmp_path / "keys.toml"
    keys.write_text('[[keys]]\nkey = "strict"\nmode = "block"\nthreshold = 0.01\n', encoding="utf-8-sig")
    with serve_in_thread(**tiny_settings, api_keys=["plain"], keys_file=keys) as api:
        for stranger in (api, Api(api.url, "wrong")):
            assert stranger.post("/v1/audit", prompt="a").json()["error"]["code"] == "invalid_api_key"
            assert stranger.http.get("/v1/models").status_code == 401
        assert api.http.get("/readyz").status_code == 200

        plain, strict = Api(api.url, "plain"), Api(api.url, "strict")
        first, second = plain.chat("Same words"), strict.chat("Same words")
        assert [each.audit["blocked"] for each in (first, second)] == [False, True]
        assert not second.audit["cached"]
        assert api.metric("prefill_tokens_total") == 2 * first.usage.prompt_tokens
        assert plain.audit("Same words")["cached"]
        (hosted,) = strict.sdk.models.list().data
        assert hosted.mode == "block"
        assert strict.sdk.models.retrieve(hosted.id) == hosted


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "example.org", ""])
def test_open_address_needs_keys_or_a_waiver(host, monkeypatch):
    monkeypatch.setenv("NOVELPROBE_API_KEYS", " , ")
    with pytest.raises(InputError, match="--allow-unauthenticated"):
        KeyRing(read_settings(host=host))
    assert KeyRing(read_settings(host=host, allow_unauthenticated=True)).caller_with(b"")
    monkeypatch.setenv("NOVELPROBE_API_KEYS", "one, two")
    assert KeyRing(read_settings(host=host)).caller_with(b"two")


def test_bad_option_is_named_without_a_traceback():
    result = run_command("serve", "--threshold", "2")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: --threshold (NOVELPROBE_THRESHOLD)")


def ring(folder, text):
    (folder / "keys.toml").write_text(text)
    return KeyRing(read_settings(keys_file=folder / "keys.toml"))


def test_keys_have_distinct_names_that_survive_reordering(tmp_path):
    one, two = '[[keys]]\nkey = "one"\n', '[[keys]]\nkey = "two"\n'
    names = ring(tmp_path, one + two).names
    assert len(set(names)) == 2
    assert ring(tmp_path, two + one).names == names[::-1]
    with pytest.raises(InputError, match="two keys named shop"):
        ring(tmp_path, f'{one}name = "shop"\n{two}name = "shop"')
    with pytest.raises(InputError, match=r"keys\.0\.name"):
        ring(tmp_path, one + 'name = "a\\"b"')


def test_a_keys_allowed_works_lie_beside_the_keys_file(tmp_path):
    (tmp_path / "heron.txt").write_text(PASSAGE)
    keys = ring(tmp_path, '[[keys]]\nkey = "one"\nallow = ["heron.txt"]\n[[keys]]\nkey = "two"')
    assert [len(keys.caller_with(key).policy.allowed) for key in (b"one", b"two")] == [1, 0]


def test_every_audit_can_be_traced_and_only_an_admin_generates_offline(tiny_settings, tmp_path):
    ring(tmp_path, '[[keys]]\nkey = "a"\nname = "shop"\n[[keys]]\nkey = "b"\nname = "ops"\nadmin = true')
    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    guarded = {"texts": ["Hello"], "request_data": {"user_api_key_end_user_id": "ann"}}
    requests = [
        ("/v1/audit", {"prompt": "Hello", "user": "ann"}),
        ("/v1/audit/batch", {"inputs": [{"prompt": "Hello", "user": "ann"}], "user": "bob"}),
        ("/v1/audit/batch", {"inputs": [{"prompt": "Hello"}], "user": "ann"}),
        ("/v1/moderations", {"input": "Hello", "user": "ann"}),
        ("/v1/chat/completions", {**chat, "safety_identifier": "ann"}),
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 1, "user": "ann"}),
        ("/v1/responses", {"input": "Hello", "max_output_tokens": 1, "user": "ann"}),
        ("/beta/litellm_basic_guardrail_api", guarded),
    ]
    with serve_in_thread(**tiny_settings, keys_file=tmp_path / "keys.toml") as api:
        findings = api.service.auditor.findings
        with mock.patch.object(findings, "add", wraps=findings.add) as add:
            for key, name in (("a", "shop"), ("b", "ops")):
                client = Api(api.url, key)
                client.http.headers["x-novelprobe-offline"] = "true"
                for route, body in requests:
                    request_id = client.post(route, **body).headers["x-request-id"]
                    caller, offline = add.call_args.args[1], name == "ops" or route.startswith("/v1/audit")
                    assert (caller.name, caller.origin) == (name, Origin(request_id, route, "ann", offline))
            Api(api.url, "b").audit("Hello", user="\ud800" + "x" * 5000)
            origin = add.call_args.args[1].origin
            assert (origin.user, origin.offline) == ("?" + "x" * 255, False)
