"""The dashboard's page in a real browser."""

import shutil
import signal

import pytest

from dashboards import MARKUP, Site, busy_cluster
from support import BIN

pytestmark = pytest.mark.cluster

WAITS = "dots.join(dots.fork(await_mark)(sys.argv[1]))"


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        # It can look up no name, so it reaches nothing but the page.
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[only_here, "--no-proxy-server"]
        )
        page, problems = browser.new_page(), []
        page.questions = []
        page.on("pageerror", problems.append)
        page.on("console", lambda x: "Failed to load" in x.text or problems.append(x.text))
        page.on("dialog", lambda dialog: (page.questions.append(dialog.message), dialog.accept()))
        yield page
        browser.close()
    assert not problems


def refreshes(page):
    for _ in range(3):
        page.wait_for_event("response", lambda response: "/view" in response.url)


def shows(page, **texts):
    from playwright.sync_api import expect

    for part, text in texts.items():
        expect(page.locator(f"#{part}")).to_contain_text(text)


def test_a_browser_keeps_its_place_through_refreshes_a_freeze_and_a_restart(project, page):
    site, _ = busy_cluster(project)
    page.goto(site.address)
    shows(page, workers="2/2", jobs="no estimate", timeline="slow", tree="top", checkpoints="slow")
    shows(page, failures=f"ValueError: {MARKUP}", why="wait for a free slot", costs="quick")
    assert page.title() == "DOTS" and not page.locator("img, #failures b").count()
    page.click("#flame >> text=top")
    page.click("summary")
    refreshes(page)
    assert page.evaluate("document.activeElement.parentNode.open")
    assert "bad" not in page.inner_text("#flame") and "slow" in page.inner_text("#flame")
    page.set_viewport_size({"width": 360, "height": 700})
    edges = "[...document.querySelectorAll('td')].map((x) => x.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= 360 >= page.evaluate("document.body.scrollWidth")
    site.process.popen.send_signal(signal.SIGSTOP)
    shows(page, link="waiting for the Commander", jobs="running when last seen")
    assert page.is_disabled("text=Cancel this job") and page.is_disabled("text=Drain")
    site.process.kill()
    project.commander("--slots", 2)
    project.mark("go")
    shows(page, link="live", jobs="finished")


def test_a_browser_reads_a_log_cancels_drains_and_remembers_its_job(project, page):
    site, worker = Site(project.commander()), project.worker()
    project.script("print('<i>begun'), dots.join(dots.fork(await_mark)('never'))")
    job = project.control("submit", "app.py").out.strip()
    page.goto(site.address)
    shows(page, log="<i>begun", tree="await_mark")
    page.click("text=Cancel this job")
    shows(page, chosen="cancelled")
    project.script("dots.join(dots.fork(abs)(1))", "later.py")
    project.run("later.py")
    page.click("text=Show the newest job, later")
    shows(page, chosen="finished")
    page.click("#jobs >> text=app")
    page.reload()
    shows(page, chosen=job)
    page.click("text=Drain")
    worker.finish()
    shows(page, workers="left at")


def test_the_page_stays_on_its_job_and_a_cancel_names_it(project, page):
    site = Site(project.commander("--slots", 2))
    page.goto(site.address)
    shows(page, jobs="No jobs yet")
    for name in ("short", "long"):
        project.script(WAITS, f"{name}.py")
    short = project.start("short.py", "go")
    shows(page, chosen="threads: 1 under way")
    long = project.start("long.py", "never")
    shows(page, jobs="long")
    page.focus("text=Cancel this job")
    project.mark("go")
    short.finish()
    shows(page, chosen="shortfinished")
    page.keyboard.press("Enter")
    page.click("#jobs >> text=long")
    assert not page.questions
    page.click("text=Cancel this job")
    assert "cancelled" in long.finish(1).err and page.questions[0].startswith("Cancel long (")


def test_a_log_holds_still_marks_its_cut_and_shows_bars_and_colours(project, page):
    site = Site(project.commander("--slots", 1))
    project.script(r"""
        print(*(f"line {n} " + "." * 50 for n in range(20_000)), sep="\n")
        print("bar 10%\rbar 55%\rbar 100%\n\x1b[1;31mwrong\x1b[0m right\nold\n\x1b[1A\x1b[2Knew")
        sys.stdout.flush(), await_mark("more")
        print(*(f"later {n}" for n in range(5000)), sep="\n", flush=True)
        await_mark("never")
    """)
    project.control("submit", "app.py")
    page.goto(site.address)
    shows(page, log="bar 100%")
    lines = page.locator("#log pre div").all_inner_texts()
    assert lines[-5:-1] == ["line 19999 " + "." * 50, "bar 100%", "wrong right", "new"]
    assert page.inner_text("#log .red.bold") == "wrong"
    shows(page, log="Earlier output is not shown")
    page.click("text=line 19000 ", click_count=3)
    where = "[String(getSelection()), log.scrollTop, log.innerText]"
    before = page.evaluate(where)
    project.mark("more")
    shows(page, paused="paused")
    refreshes(page)
    assert page.evaluate(where) == before and before[0].startswith("line 19000")
    page.evaluate("getSelection().empty(), (log.scrollTop = log.scrollHeight)")
    shows(page, log="later 4999")


def test_a_submitted_job_waits_for_its_commander_and_can_still_be_cancelled(project, page):
    project.commander("--slots", 1)
    project.script(WAITS)
    project.control("submit", "app.py", "never")
    page.goto(Site(project.spawn(BIN / "dots-commander", "dashboard")).address)
    shows(page, tree="await_mark")
    project.control("stop")
    shows(page, jobs="waiting for the Commander", why="waiting for the Commander")
    page.click("text=Cancel this job")
    shows(page, chosen="cancelled")


def test_long_names_stay_whole_and_controls_in_view(project, page):
    site, name = Site(project.commander()), "a_very_long_name_" * 8
    project.worker("--resource", f"{name[:40]}=1", slots=2)
    text = f"@dots.fork\ndef {name}1(n): await_mark('go')\n@dots.fork\ndef {name}2(n): 1 / n\n"
    project.script(
        text + f"dots.join([{name}1(0), {name}2(0)], return_exceptions=True)", f"{name}.py"
    )
    project.start(f"{name}.py")
    page.goto(site.address)
    shows(page, failures="1 call has failed", costs=f"{name}1", tree=f"{name}1", why=f"{name}2")
    beyond = """[...document.querySelectorAll("td, li, h2, p, .key, [data-order], .scroll")]
        .filter((x) => x.getBoundingClientRect().right > innerWidth
            || x.scrollWidth > x.clientWidth + 1)
        .map((x) => x.outerHTML.slice(0, 200))"""
    for width in (390, 800, 1024, 1300):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(beyond) == [] and page.evaluate("document.body.scrollWidth") <= width
