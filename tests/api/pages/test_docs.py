from playwright.sync_api import expect


def test_the_docs_show_how_to_judge_a_completion_and_what_can_go_wrong(page, tiny):
    page.set_viewport_size({"width": 1200, "height": 800})
    page.goto(f"{tiny.url}/docs")
    page.get_by_text("/v1/audit", exact=True).click()
    page.locator(".examples-select select").first.select_option(label="completion, prompt")
    expect(page.locator(".body-param__example")).to_contain_text('"completion"')
    expect(page.locator(".response .response-col_status")).to_contain_text(["200", "400", "401"])
