import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect
from support.pages import MARKUP, enter_key, run, serve_like
from support.servers import Api
from support.thinking import PASSAGE, writing

KEYS = """
keys = [
    {key = "root", name = "operator", admin = true},
    {key = "a", name = "shop"},
    {key = "b", name = "school"},
]
"""
USER = f"&key=shop#{MARKUP}" + "w" * 200


@pytest.fixture
def api(thinker, tmp_path):
    (work := tmp_path / f"{MARKUP}.txt").write_text(PASSAGE)
    (keys := tmp_path / "keys.toml").write_text(KEYS)
    with serve_like(thinker, keys_file=keys, references=[work], keep_text_seconds=600) as api:
        yield api


def show(page, **filters):
    if not page.locator("#filters").is_visible():
        page.get_by_text("Filters", exact=True).click()
    page.locator("#filters").evaluate("form => form.reset()")
    for name, value in filters.items():
        page.locator(f"#filters [name={name}]").fill(value)
    page.get_by_role("button", name="Show findings").click()


def test_a_flagged_request_is_found_marked_and_exported(page, api):
    page.goto(api.url)
    enter_key(page, "b")
    with writing(api, f"{MARKUP} {PASSAGE}"):
        run(page)
        expect(page.locator("#headline")).to_have_text("memorized")
        Api(api.url, "b").chat(f"</p>{MARKUP}", user=USER, max_tokens=200, reasoning_effort="none")
    Api(api.url, "b").audit(completion="Good day.")
    Api(api.url, "a").audit(completion=PASSAGE, audit={"mode": "block"})

    page.get_by_role("link", name="Review").click()
    cards = page.get_by_role("article")
    expect(cards).to_contain_text([USER, "playground"])
    expect(cards).to_have_count(2)  # and not the other key's
    expect(cards.first.locator("dd")).to_contain_text(["school", USER, MARKUP])
    expect(cards.first.locator(".text")).to_have_text([f"</p>{MARKUP}", f"{MARKUP} {PASSAGE}"])
    assert not page.locator("img").count()
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_role("alert")).to_contain_text("None of these findings is marked")

    for card, name, marks in [(0, "Right", ["Right"]), (1, "Right", ["Right"] * 2), (1, "Right", ["Right"])]:
        cards.nth(card).get_by_role("button", name=name).click()
        expect(page.get_by_role("button", pressed=True)).to_have_text(marks)
    cards.first.get_by_role("button", name="Wrong").click()
    expect(page.get_by_role("button", pressed=True)).to_have_text(["Wrong"])
    page.reload()
    expect(page.get_by_role("button", pressed=True)).to_have_text(["Wrong"])

    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    [row] = map(json.loads, download.value.path().read_text().splitlines())
    assert (download.value.suggested_filename, row["user"], row["mark"]) == ("findings.jsonl", USER, "wrong")

    enter_key(page, "a")
    expect(cards).to_contain_text(["Only an admin key can read this answer"])
    expect(cards).to_have_count(1)


def test_an_admin_filters_and_pages_through_every_key(page, api):
    shop = Api(api.url, "a")
    first = Api(api.url, "b").post("/v1/audit", completion=PASSAGE, user=USER)
    for number in range(26):
        shop.audit("Hello", probe="verbatim", audit={"threshold": 0}, user=f"user {number}.")
    page.goto(f"{api.url}/review")
    enter_key(page, "root")
    cards = page.get_by_role("article")
    expect(page.get_by_role("status")).to_have_text("The newest 25 findings")
    page.get_by_role("button", name="Show older").click()
    expect(cards).to_contain_text([*(f"user {number}." for number in reversed(range(26))), USER])
    expect(page.get_by_role("status")).to_have_text("27 findings")
    expect(page.get_by_role("button", name="Show older")).to_be_hidden()

    now = datetime.now(ZoneInfo("Asia/Tokyo"))  # the browser's zone
    earlier, later = (f"{now + timedelta(hours=hours):%Y-%m-%dT%H:%M}" for hours in (-1, 1))
    for filters, count in [
        ({"key": "school", "since": earlier, "until": later}, "1 finding"),
        ({"since": later}, "No findings"),
        ({"user": USER}, "1 finding"),
        ({"until": earlier}, "No findings"),
        ({"source": "ONERROR"}, "1 finding"),
        ({"request_id": first.headers["x-request-id"]}, "1 finding"),
    ]:
        show(page, **filters)
        expect(page.get_by_role("status")).to_have_text(count)


def test_another_threshold_counts_the_audits_that_were_not_flagged_too(page, api):
    shop = Api(api.url, "a")
    shop.audit("Hello", probe="verbatim")
    shop.audit("Hello", probe="verbatim", audit={"threshold": 0})
    page.goto(f"{api.url}/review")
    enter_key(page, "a")
    page.get_by_role("button", name="Wrong").click()
    page.get_by_text("What would another threshold").click()
    page.get_by_role("slider").press("Home")
    expect(page.locator("#counts td")).to_have_text(["verbatim", "2", "1", "2", "0 of 0", "1 of 1"])
    expect(page.locator("article.below")).to_have_count(0)
    page.get_by_role("slider").press("End")
    expect(page.locator("#counts td")).to_have_text(["verbatim", "2", "1", "0", "0 of 0", "0 of 1"])
    expect(page.locator("article.below")).to_have_count(1)
