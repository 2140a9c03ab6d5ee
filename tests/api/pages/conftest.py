import pytest
from playwright.sync_api import expect, sync_playwright
from support.servers import require

PATIENCE = 120_000  # milliseconds
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session, because Playwright's event loop would stop other tests' `asyncio.run`."""
    path = require("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A phone's screen. A script's error, or a request to another host, fails the test."""
    with browser.new_context(
        viewport={"width": 390, "height": 720}, timezone_id="Asia/Tokyo", reduced_motion="reduce"
    ) as context:
        page, errors, requested = context.new_page(), [], []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requested.append(request.url))
        yield page
        assert not errors
        assert all(url.startswith("http://127.0.0.1:") for url in requested)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
