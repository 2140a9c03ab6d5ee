"""The playground behind nginx, which fails in each of the ways that it does in production."""

import socket
from functools import partial

import pytest
from playwright.sync_api import expect
from support.pages import run, stalling
from support.proxy import nginx
from support.servers import free_port
from support.thinking import FILLER, writing


@pytest.fixture
def proxy(tmp_path):
    return partial(nginx, tmp_path, free_port())


def expect_failure(page, message):
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator("#headline")).to_have_text("No verdict")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_each_failure_is_explained_and_the_page_recovers(page, thinker, proxy):
    with proxy(thinker.url, "client_max_body_size 1k;") as url:
        page.goto(url)
        run(page, "word " * 300)
        expect_failure(page, "HTTP 413. Change your input")
    run(page)
    expect_failure(page, "could not be reached")

    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        upstream = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with proxy(upstream):
            run(page)
            expect_failure(page, "A proxy in front of NovelProbe answered with HTTP 502. Wait a moment")
        silent.listen()
        with proxy(upstream, "proxy_read_timeout 100ms;"):
            run(page)
            expect_failure(page, "HTTP 504")
    with proxy(thinker.url, "default_type text/html; return 200 '<h1>Sign in</h1>';"):
        run(page)
        expect_failure(page, "reload the page")

    with proxy(thinker.url), writing(thinker, "Good day."):
        run(page)
        expect(page.locator("#headline")).to_have_text("novel")
        expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.parametrize("lost", ["proxy", "server"])
def test_a_stream_that_is_cut_has_no_verdict(page, thinker, proxy, lost):
    with writing(thinker, FILLER), stalling(thinker), proxy(thinker.url) as url:
        page.goto(url)
        run(page)
        expect(page.locator("#content")).to_contain_text("Let me")
        if lost == "server":
            for connection in list(thinker.server.server_state.connections):
                connection.loop.call_soon_threadsafe(connection.transport.close)
            expect_failure(page, "connection was lost")
    expect_failure(page, "connection was lost")
