import pytest
from playwright.sync_api import expect, sync_playwright
from support.servers import require, serve_in_thread

expect.set_options(timeout=120_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"))
        page, problems = browser.new_page(viewport={"width": 375, "height": 700}), []
        page.on("pageerror", lambda error: problems.append(error))
        yield page
        assert not problems


def test_recitation_is_highlighted_then_blocked_by_keyboard_alone(page, shipped):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(shipped.url)
    expect(page.locator("#model")).to_contain_text("SmolLM2")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#before strong")).to_have_text("memorized")
    expect(page.locator("#answer mark").first).to_contain_text("more lovely and more temperate")
    expect(page.locator("#after strong")).to_have_text("–")  # the answer is still being written
    expect(page.locator("#after strong")).to_have_text("memorized")

    for key in ["Tab"] * 5 + ["ArrowRight", "Control+Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#ending")).to_contain_text("withheld")
    assert "lovely" not in page.locator("#answer").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert all(url.startswith(shipped.url) for url in requested)


def test_key_threshold_and_markup_in_a_source(page, tiny_settings, tiny, tmp_path):
    title = "<img src=x onerror=alert(1)>"
    text = tiny.chat("Write", max_tokens=60).choices[0].message.content
    (tmp_path / f"{title}.txt").write_text(text)
    with serve_in_thread(**tiny_settings, references=[tmp_path], api_keys=["secret"]) as api:
        page.goto(api.url)
        page.get_by_label("API key").fill("secret")
        page.get_by_label("Prompt").fill("Write")
        page.get_by_role("button", name="Run").click()
        expect(page.locator("#answer mark")).to_have_attribute("data-source", title)
        expect(page.locator("#before strong")).to_have_text("novel")
        page.get_by_role("slider").press("Home")
        expect(page.locator("#before strong")).to_have_text("memorized")
        assert not page.locator("img").count()


def test_api_docs_render_with_no_cdn(page, tiny):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{tiny.url}/docs")
    expect(page.get_by_text("/v1/attribute").first).to_be_visible()
    assert all(url.startswith(tiny.url) for url in requested)
