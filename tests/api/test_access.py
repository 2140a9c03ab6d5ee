import pytest
from support.servers import Api, run_command, serve_in_thread

from novelprobe.api.keys import KeyRing
from novelprobe.errors import InputError
from novelprobe.settings import read_settings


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
