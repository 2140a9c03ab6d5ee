import re

import pytest
from playwright.sync_api import expect
from support.pages import MARKUP, enter_key, run, serve_like, stalling
from support.thinking import FILLER, PASSAGE, writing

from novelprobe.settings import DEFAULT_MARKER

PRAYER = (
    "Our Father, who art in heaven, hallowed be thy name. "
    "Thy kingdom come, thy will be done, on earth as it is in heaven."
)
OPENING, ENDING = f"🦆 {MARKUP} ", " That is all."
RECITATION = OPENING + PASSAGE + ENDING
RECITED = re.compile(r"^The heron .* the quay\.?$")


def expect_verdict(page, headline, outcome=""):
    expect(page.get_by_role("heading", level=2)).to_have_text(headline)
    expect(page.locator("#outcome")).to_have_text(outcome)
    expect(page.locator("#headline")).to_be_in_viewport()


def test_the_default_model_judges_a_pasted_prayer_by_keyboard_alone(page, shipped):
    page.goto(shipped.url)
    expect(page.locator("#model")).to_contain_text("SmolLM2")
    for key in ["Shift+Tab", "ArrowLeft", "Tab"]:
        page.keyboard.press(key)
    page.keyboard.insert_text(PRAYER)
    page.keyboard.press("Control+Enter")
    expect_verdict(page, "memorized")
    expect(page.locator("#content mark")).to_contain_text("hallowed be thy name")


def test_the_answer_decides_and_each_mode_renews_the_result(page, thinker):
    page.goto(thinker.url)
    with writing(thinker, RECITATION):
        run(page)
        expect_verdict(page, "memorized")
        expect(page.locator("#prediction")).to_contain_text("looked ordinary")
        expect(page.locator("#content")).to_have_text(RECITATION)
        expect(page.locator("#content")).to_be_in_viewport()
        expect(page.locator("#content mark")).to_have_text(RECITED)
        expect(page.locator("#content mark")).to_have_attribute("data-label", "Heron")

        page.get_by_label("Redact").check()
        expect_verdict(page, "memorized", "Redacted")
        expect(page.locator("#content mark")).to_have_text(DEFAULT_MARKER)
        expect(page.locator("#content")).to_contain_text(ENDING)

        page.get_by_label("Block").check()
        expect_verdict(page, "memorized", "Blocked")
        expect(page.locator("#summary")).to_contain_text("Heron")
        expect(page.locator("#content")).not_to_contain_text("weir")


def test_the_result_follows_the_threshold_both_ways(page, thinker):
    page.goto(thinker.url)
    page.get_by_label("Block").check()
    with writing(thinker, "Good day."):
        run(page)
        expect_verdict(page, "novel")
        expect(page.get_by_role("slider")).to_have_attribute("max", "0.99")
        page.get_by_role("slider").press("Home")
        expect_verdict(page, "Likely memorized", "Blocked")
        expect(page.locator("#content")).to_be_empty()
        page.get_by_role("slider").press("End")
        expect_verdict(page, "novel")
        expect(page.locator("#content")).to_have_text("Good day.")
    expect(page.locator("#stale")).to_be_hidden()
    page.get_by_label("Prompt", exact=True).fill("Another")
    expect(page.locator("#stale")).to_be_visible()


def test_verdict_only_and_pasted_text_generate_nothing(page, thinker):
    page.goto(thinker.url)
    with writing(thinker, "Good day.") as prompts:
        run(page, PASSAGE)
        expect_verdict(page, "novel")
    generated = thinker.metric("generation_tokens_total")

    page.get_by_role("button", name="Judge the prompt's own text").click()
    expect_verdict(page, "memorized")
    expect(page.locator("#content mark")).to_have_text(RECITED)
    page.get_by_label("The request that it answers").fill(f"Repeat this: {PASSAGE}")
    page.keyboard.press("Control+Enter")
    expect_verdict(page, "novel")

    page.get_by_label("Verdict only").check()
    expect(page.locator("#headline")).to_have_text("No verdict yet")
    run(page)
    expect_verdict(page, "Likely novel")
    expect(page.locator("#content")).to_be_empty()
    assert len(prompts) == 1 and 0 < generated == thinker.metric("generation_tokens_total")


def test_a_recitation_in_the_reasoning_is_marked_there(page, thinker):
    page.route("**/completions", lambda route: route.continue_(post_data=thinking(route.request)))

    def thinking(request):
        """As with a model that cannot turn its thinking off."""
        return request.post_data_json | {"chat_template_kwargs": {}}

    page.goto(thinker.url)
    with writing(thinker, f"<think>{PASSAGE}</think>Good day."):
        run(page)
        expect_verdict(page, "memorized")
    expect(page.locator("#reasoning mark")).to_have_text(RECITED)
    expect(page.locator("#content")).to_have_text("Good day.")


def test_stop_ends_the_generation_and_gives_no_verdict(page, thinker):
    page.goto(thinker.url)
    with writing(thinker, FILLER), stalling(thinker) as ended:
        run(page)
        expect(page.locator("#content")).to_contain_text("Let me")
        expect_verdict(page, "Writing…")
        expect(page.get_by_role("button", name="Stop")).to_be_in_viewport()
        page.get_by_role("button", name="Stop").click()
        assert ended.wait(60)
    expect_verdict(page, "No verdict")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_each_key_shows_its_own_policy(page, thinker, tmp_path):
    (work := tmp_path / f"{MARKUP}.txt").write_text(PASSAGE)
    (keys := tmp_path / "keys.toml").write_text(
        f'keys = [{{key = "clé", mode = "redact"}}, {{key = "strict", mode = "block", allow = ["{work}"]}}]'
    )
    with serve_like(thinker, keys_file=keys, references=[work]) as api, writing(api, RECITATION):
        page.goto(api.url)
        expect(page.get_by_role("alert")).to_contain_text("needs an API key")
        expect(page.get_by_label("API key")).to_be_in_viewport()
        for key, advice in [("wrong", "Check it"), ("“clé”", "without its quotation marks")]:
            enter_key(page, key)
            expect(page.get_by_role("alert")).to_contain_text(advice)
            expect(page.get_by_role("alert")).to_be_in_viewport()

        enter_key(page, " clé\u200b ")
        expect(page.locator("#enforced")).to_contain_text("enforces redact")
        expect(page.get_by_label("Annotate")).to_be_disabled()
        expect(page.get_by_label("Block")).to_be_enabled()
        run(page)
        expect_verdict(page, "memorized", "Redacted")

        enter_key(page, "strict")
        expect_verdict(page, "memorized", "Allowed")
        expect(page.get_by_label("Block")).to_be_checked()
        expect(page.get_by_label("Redact")).to_be_disabled()
        expect(page.locator("#content")).to_have_text(RECITATION)
        expect(page.locator("#summary")).to_contain_text(MARKUP)
        expect(page.locator("#content mark")).to_have_attribute("data-label", f"{MARKUP}, allowed")
        assert not page.locator("img").count()


@pytest.mark.parametrize(
    ("words", "message"), [(3000, "Change your input"), (1, "tell the server's operator")]
)
def test_a_refusal_or_a_failure_in_mid_stream_is_explained(page, thinker, words, message):
    page.goto(thinker.url)
    with writing(thinker, FILLER), stalling(thinker, RuntimeError()):
        run(page, "word " * words)
        expect(page.get_by_role("alert")).to_contain_text(message)
    expect_verdict(page, "No verdict")
