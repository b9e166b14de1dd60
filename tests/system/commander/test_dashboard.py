"""The live page."""

import http.client
import json
import re
import shutil
from urllib.parse import urlsplit

import pytest

MARKUP = "<img src=x onerror=document.title='run'>"
APP = f"""
def bad():
    raise ValueError({MARKUP!r})
bad.__qualname__ = "<b>bad</b>"

@dots.fork
def slow():
    dots.state([]), dots.checkpoint(), mark("slow"), await_mark("go")

@dots.fork
def top():
    return dots.join([slow(), *(quick(n) for n in range(3000))])

@dots.fork
def quick(n):
    mark("quick"), await_mark("go")

try:
    dots.join(dots.fork(bad)())
except ValueError:
    dots.join(top())
"""


def busy_cluster(project, prefix=()):
    commander = project.commander("--slots", 2, prefix=prefix)
    project.script(APP)
    project.start()
    project.await_mark("slow"), project.await_mark("quick")
    return commander, re.search(r"http://127.0.0.1:\S+", commander.out)[0]


def test_nothing_is_served_without_the_token_and_a_view_is_small(project):
    address = urlsplit(busy_cluster(project)[1])

    def get(path):
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("GET", path)
        response = connection.getresponse()
        answer = response.status, response.read()
        connection.close()
        return answer

    for path in ("/", "/view", "/view?token=", "/view?token=%C3%A9", f"/view?{address.query}0"):
        assert get(path)[0] == 403
    status, page = get(f"/?{address.query}")
    assert status == 200 and not re.search(rb"https?://", page)
    _, view = get(f"/view?{address.query}")
    [top] = json.loads(view)["details"][0]["tree"]["children"]
    assert len(view) < 10_000 and top["state"] == "joining" and top["more"] > 0


@pytest.mark.cluster
def test_a_browser_shows_the_cluster_live_and_names_stay_text(project):
    from playwright.sync_api import expect, sync_playwright

    commander, address = busy_cluster(project)
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        # It can look up no name, so it reaches nothing but the page.
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here, "--no-proxy-server"]
        )
        page, problems = browser.new_page(), []
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.goto(address)
        for part, text in {
            "workers": "2/2",
            "jobs": "running",
            "timeline": "app.slow",
            "tree": "app.top",
            "checkpoints": "app.slow",
            "failures": f"ValueError: {MARKUP}",
        }.items():
            expect(page.locator(f"#{part}")).to_contain_text(text)
        expect(page.locator("#failures summary")).to_contain_text("<b>bad</b>")
        assert page.title() == "DOTS" and not page.locator("img, #failures b").count()
        project.mark("go")
        expect(page.locator("#jobs")).to_contain_text("3,002")
        assert not problems
        commander.kill()
        expect(page.locator("#link")).to_contain_text("does not answer")
        browser.close()
