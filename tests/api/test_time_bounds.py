"""No client can hold a connection, a place or a shutdown for ever."""

import signal
import socket
from contextlib import suppress

import openai
import pytest
from support.servers import serve_in_process, serve_in_thread, wait_until
from support.stalls import ENDLESS, connected, pending, raw_request, read_to_end

CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def impatient(tiny_settings):
    with serve_in_thread(**tiny_settings, client_timeout=0.5, default_max_tokens=7) as api:
        yield api


def test_stalled_clients_are_dropped(impatient):
    whole = raw_request(impatient, "/v1/audit", {"prompt": "a"})
    with (
        connected(impatient) as silent,
        connected(impatient, whole[:20]) as half_a_header,
        connected(impatient, whole[:-3]) as half_a_body,
        connected(impatient, whole + whole[:20]) as half_a_second_header,
        connected(impatient, whole[:-20].rpartition(b"\r\n")[0] + b"\r\nX-Long: ") as trickling,
    ):

        def is_dropped():
            with suppress(ConnectionError):
                return not trickling.send(b"a")
            return True

        wait_until(is_dropped)
        assert read_to_end(silent) == read_to_end(half_a_header) == b""
        assert read_to_end(half_a_body).startswith(b"HTTP/1.1 408")
        assert read_to_end(half_a_second_header).startswith(b"HTTP/1.1 200")
    assert not impatient.service.admission.taken


def test_headers_have_a_limit_that_bodies_and_earlier_requests_do_not_count_toward(impatient):
    def request(header_bytes):
        plain = raw_request(impatient, "/v1/audit", {"prompt": "a"}).replace(b"Host", b"Cookie: \r\nHost")
        return plain.replace(b"Cookie: ", b"Cookie: " + b"a" * (header_bytes - plain.index(b"{")))

    for _ in range(2):
        assert impatient.http.get("/healthz", headers={"cookie": "a" * 60_000}).status_code == 200
    body = b'{"prompt": "a"' + b" " * 300_000 + b"}"
    assert impatient.http.post(
        "/v1/audit", content=body, headers={"content-type": "application/json"}
    ).is_success
    with connected(impatient, request(65_536)) as most, connected(impatient, request(65_537)) as more:
        assert read_to_end(most).startswith(b"HTTP/1.1 200")
        assert read_to_end(more).endswith(b"headers are longer than 65536 bytes.")


def test_an_unread_stream_is_dropped_and_its_work_stops(impatient):
    body = ENDLESS | {"stream": True, "n": 4, "logprobs": True, "top_logprobs": 20}
    before = impatient.metric("requests_aborted_total")
    with pending(impatient, CHAT, body):
        wait_until(lambda: impatient.service.admission.taken)
        for connection in list(impatient.server.server_state.connections):  # or it takes megabytes to fill
            connection.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_SNDBUF, 4096
            )
        wait_until(lambda: not impatient.service.admission.taken)
        assert impatient.metric("requests_aborted_total") == before + 1


def test_an_unset_max_tokens_has_a_default_that_a_request_may_exceed(impatient):
    answers = [impatient.chat("Go on", max_tokens=limit, logit_bias={"2": -100}) for limit in (None, 9)]
    assert [each.usage.completion_tokens for each in answers] == [7, 9]
    assert answers[0].choices[0].finish_reason == "length"


def test_a_request_that_runs_too_long_ends_with_an_error(tiny_settings):
    with serve_in_thread(**tiny_settings, request_timeout=0.7) as api:
        response = api.post(CHAT, **ENDLESS)
        assert (response.status_code, response.json()["error"]["code"]) == (504, "request_timeout")
        with pytest.raises(openai.APIError, match=r"within 0\.7 seconds"):
            list(api.sdk.chat.completions.create(model="any", stream=True, **ENDLESS))
        wait_until(lambda: not api.metric("num_requests_running"))


def test_the_drain_is_bounded_whatever_clients_do(tiny_settings):
    with (
        serve_in_thread(**tiny_settings, drain_timeout=0.1) as api,
        connected(api) as silent,
        connected(api, raw_request(api, "/v1/audit", {"prompt": "a"})[:-3]) as half_a_body,
        pending(api, CHAT, ENDLESS | {"stream": True}),
    ):
        stream = api.sdk.chat.completions.create(model="any", stream=True, **ENDLESS)
        api.service.admission.draining = True
        with pytest.raises(openai.APIError, match="shut down"):
            list(stream)
        assert read_to_end(half_a_body).startswith(b"HTTP/1.1 503")
        assert read_to_end(silent) == b""
        wait_until(lambda: not api.service.auditor.engine.alive)


def test_a_second_signal_exits_at_once(tiny_arguments, tmp_path):
    with (
        serve_in_process(tmp_path / "log", *tiny_arguments) as api,
        connected(api, raw_request(api, "/v1/audit", {"prompt": "a"})[:-3]),
    ):
        api.audit("The half body has arrived by now")
        api.process.terminate()
        wait_until(lambda: "Draining" in api.log.read_text())
        api.process.terminate()
        assert api.process.wait(30) == 128 + signal.SIGTERM
