"""`-o report.html`, in a real browser."""

import shutil

import pytest

from baskets import random_baskets
from dots_mining import mine
from support import BIN

MARKUP = "</script><img src=x onerror=alert(1)>/* data */"
BASKETS = [[f"item {x}" for x in each] for each in random_baskets(300, 9, 3, seed=1) if each]
BASKETS += [[MARKUP, "tea"]] * 30


@pytest.mark.cluster
def test_the_page_sorts_searches_and_draws_with_names_as_text(project):
    from playwright.sync_api import expect, sync_playwright

    project.write("a.csv", "".join(",".join(each) + "\n" for each in BASKETS))
    flags = "a.csv --min-count 5 --rules --min-confidence 20% -o rules.html"
    project.spawn(BIN / "dots-mine", *flags.split()).finish()
    itemsets = mine(BASKETS, min_count=5)
    itemsets.save(project.folder / "itemsets.html")
    rules = itemsets.rules(0.2)
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page, problems, requests = browser.new_page(), [], []
        page.on("pageerror", problems.append), page.on("request", requests.append)
        page.on("console", lambda message: problems.append(message.text))
        page.goto((project.folder / "rules.html").as_uri())
        rows = page.locator("tbody tr")
        expect(rows).to_have_count(200), expect(rows.first).to_contain_text(MARKUP)
        expect(page.locator("#plot circle")).to_have_count(len(rules))
        expect(page.locator("#graph circle")).to_have_count(20)
        for pick in max, min:
            page.get_by_role("button", name="count").click()
            expect(rows.first.locator("td").nth(2)).to_have_text(str(pick(x.count for x in rules)))
        page.get_by_role("searchbox").fill("TEA")
        expect(rows).to_have_count(2), expect(page.locator("#plot circle")).to_have_count(2)
        page.locator("#graph text", has_text="script").click()
        expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
        page.goto((project.folder / "itemsets.html").as_uri())
        expect(page.locator("#about")).to_contain_text(f"{len(itemsets)} itemsets from")
        assert not problems and len(requests) == 2 and not page.locator("img").count()
        browser.close()
