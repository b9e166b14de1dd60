"""The dashboard: its routes, what it knows of a job, and its page in a real browser."""

import http.client
import json
import re
import shutil
import signal
from urllib.parse import urlsplit

import pytest

from dots._protocol.messages import Awaiting
from dots_commander.scheduler import estimates
from dots_commander.scheduler.activity import TIMELINE_S, Lane
from support import BIN, wait_until

MARKUP = "<img src=x onerror=document.title='run'>"
APP = f"""
@dots.fork
def bad(depth, word):
    if depth:
        return dots.join(bad(depth - 1, word))
    raise ValueError({MARKUP!r} + "." * 50_000)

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
    dots.join(bad(13, "<b>x</b>"))
except ValueError:
    dots.join(top())
"""


class Site:
    def __init__(self, process):
        self.process = process
        self.address = wait_until(lambda: re.search(r"http://127.0.0.1:\S+\n", process.out))[0][:-1]
        self.token = self.address.rpartition("=")[2]

    def request(self, path, method="GET", **headers):
        connection = http.client.HTTPConnection(urlsplit(self.address).netloc)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        answer = response.status, response.read()
        connection.close()
        return answer

    def get(self, route, job="latest"):
        status, body = self.request(f"/{route}?token={self.token}&job={job}")
        assert status == 200, body
        return json.loads(body)

    def jobs(self):
        return self.get("view")["status"]["jobs"]

    def detail(self, job="latest"):
        return self.get("view", job)["details"][0]


def busy_cluster(project):
    site = Site(project.commander("--slots", 2))
    project.script(APP)
    program = project.start()
    project.await_mark("slow"), project.await_mark("quick")
    return site, program


def test_nothing_is_served_without_the_token_and_no_other_site_can_give_an_order(project):
    site, program = busy_cluster(project)
    for path in ("/", "/view", "/view?token=", "/why?token=%C3%A9", f"/log?token={site.token}0"):
        assert site.request(path)[0] == 403
    status, page = site.request(f"/?token={site.token}")
    assert status == 200 and not re.search(rb"https?://", page)
    order = f"/cancel?job=app&token={site.token}"
    refusals = [site.request(order, each)[0] for each in ("GET", "POST", "OPTIONS")]
    assert refusals == [405, 403, 405] and site.jobs()[0]["state"] == "running"
    _, view = site.request(f"/view?token={site.token}")
    [top] = json.loads(view)["details"][0]["tree"]["children"]
    assert len(view) < 30_000 and top["state"] == "joining" and top["more"] > 0
    assert site.request(order, "POST", **{"X-Dots-Token": site.token})[0] == 200
    assert "cancelled" in program.finish(1).err and site.jobs()[0]["ending"] == "cancelled"


def test_a_failure_is_one_entry_with_its_call_and_the_users_frames(project):
    [failure] = busy_cluster(project)[0].detail()["failures"]
    assert failure["error"].startswith(f"ValueError: {MARKUP}") and len(failure["error"]) < 700
    assert failure["call"] == "app.bad(0, '<b>x</b>')"
    assert "raise ValueError" in failure["frames"] and "/dots/" not in failure["frames"]


@pytest.mark.slow
def test_a_killed_jobs_threads_show_and_its_rerun_says_that_it_resumed(project):
    site, program = busy_cluster(project)
    program.kill()
    wait_until(lambda: site.jobs()[0]["ending"] == "killed")
    assert site.detail()["tree"]["children"][0]["function"] == "app.top"
    project.control("cancel", "app")
    project.script(APP.replace("dots.checkpoint(), ", "marks('slow') or dots.checkpoint(), "))
    (project.root / "__pycache__" / "slow").unlink()
    for count in (1, 2):
        project.start()
        project.await_mark("slow", count)
        assert [each["resumed"] for each in site.detail()["checkpoints"]] == [count == 2]
        project.control("cancel", "app")


@pytest.mark.slow
def test_jobs_and_totals_outlast_a_restart_and_the_list(project):
    site, program = busy_cluster(project)
    [job] = site.jobs()
    saved = project.folder / ".dots" / "traces" / job["id"]
    wait_until(lambda: saved.exists() and b"ValueError" in saved.read_bytes())
    site.process.kill()
    again = Site(project.commander("--slots", 2))
    assert again.address == site.address
    project.mark("go")
    program.finish()
    [after] = again.jobs()
    assert after["started_at"] == job["started_at"] and len(again.detail()["failures"]) == 1
    before = again.get("view")["totals"]["finished"]
    project.script("""
        for n in range(25):
            with dots.connect(".dots"):
                dots.join(dots.fork(abs)(n))
    """)
    saved.with_name("damaged").touch()
    project.run()
    assert len(again.jobs()) == 20 and again.get("view")["totals"]["finished"] == before + 25


@pytest.mark.slow
def test_embedded_runs_have_a_page_that_tells_their_costs_endings_and_reasons(project):
    project.script("""
        SIZE = int(sys.argv[1])

        @dots.fork
        def large(n):
            data = bytearray(b"x") * SIZE
            time.sleep(0.05)

        @dots.fork
        def parent():
            dots.join([large(1), large(2)])

        dots.join(parent())
        if sys.argv[2:]:
            raise {"error": KeyError("own"), "stop": KeyboardInterrupt}[sys.argv[2]]
    """)
    project.run("app.py", 10**6)
    site = Site(project.spawn(BIN / "dots-commander", "dashboard"))
    project.run("app.py", 2 * 10**8, "error", status=1)
    project.run("app.py", 2 * 10**8, "stop", status=None)
    wait_until(lambda: not project.processes("embedded"))
    stopped, failed, first = site.jobs()
    assert [x["ending"] for x in site.jobs()] == ["interrupted", "failed", "finished"]
    detail = site.detail(failed["id"])
    assert [each["error"] for each in detail["failures"]] == ["KeyError: 'own'"]
    large, parent = (detail["costs"]["functions"][f"app.{x}"] for x in ("large", "parent"))
    assert large["calls"] == 2 and large["own_s"] > 0.1
    assert parent["peak_bytes"] < 2 * 10**8 < large["peak_bytes"]
    assert detail["costs"]["tree"]["below"]["app.parent"]["below"]["app.large"]["calls"] == 2
    assert site.get("why", failed["id"])["app.large"] == "SIZE changed"
    assert site.detail(stopped["id"])["costs"]["functions"]["app.parent"]["reused"] == 1
    stats = {x["function"]: x for x in project.report("history", "stats", failed["id"])}
    assert {name: stats["app.large"][name] for name in large} == large
    assert {x["calls"] for x in project.report("history", "stats")} == {2, 4}
    assert not site.detail(first["id"])["failures"]


@pytest.mark.slow
def test_a_map_shows_its_true_share_and_a_stall_its_reason(project):
    site = Site(project.commander())
    project.script("""
        @dots.fork(inline=False)
        def work(n):
            n or await_mark("go")

        list(work.map(range(200)))
    """)
    project.start()
    wait_until(lambda: site.jobs() and "no worker has joined" in site.detail()["waits_for"])
    worker = project.worker(slots=2)
    wait_until(lambda: [x["done"] for x in site.get("view")["progress"].values()] == [199])
    assert not site.detail()["waits_for"]
    worker.kill()
    [lost] = wait_until(lambda: site.get("view")["departures"])
    assert lost["worker"].endswith(str(worker.pid)) and not lost["drained"]


def test_an_estimate_needs_a_pace_and_ends_when_that_stops():
    def after(*steps):
        wait = None
        for at, done, saved_s in steps:
            wait = estimates.advance(wait, Awaiting(1, "f", done, 1000), at, saved_s)
        return wait

    steady = [(at, 10 * at, 0) for at in range(5)]
    assert after(*steady[:2]).left_s(1) is None
    assert after(*steady).left_s(4) == 96 and after(*steady).left_s(60) is None
    replayed = [(0, 0, 0), (1, 800, 80), *((at, 790 + 10 * at, 80) for at in range(2, 6))]
    assert after(*replayed).left_s(5) == 16


def test_a_lane_keeps_the_whole_timeline_however_often_its_thread_changes():
    lane = Lane()
    for tick in range(5000):
        lane.note("ab"[tick % 2], tick, tick / 10, (tick + 1) / 10)
    assert lane.bars[-1].end - lane.bars[0].start >= TIMELINE_S - 1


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
        page.on("pageerror", problems.append)
        page.on("console", lambda x: "Failed to load" in x.text or problems.append(x.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        browser.close()
    assert not problems


def shows(page, **texts):
    from playwright.sync_api import expect

    for part, text in texts.items():
        expect(page.locator(f"#{part}")).to_contain_text(text)


@pytest.mark.cluster
def test_a_browser_keeps_its_place_through_refreshes_a_freeze_and_a_restart(project, page):
    site, _ = busy_cluster(project)
    page.goto(site.address)
    shows(page, workers="2/2", jobs="no estimate", timeline="slow", tree="top", checkpoints="slow")
    shows(page, failures=f"ValueError: {MARKUP}", why="wait for a free slot", costs="quick")
    assert page.title() == "DOTS" and not page.locator("img, #failures b").count()
    page.click("#flame >> text=top")
    page.click("summary")
    for _ in range(2):
        page.wait_for_event("response", lambda response: "/view" in response.url)
    assert page.evaluate("document.activeElement.parentNode.open")
    assert "bad" not in page.inner_text("#flame") and "slow" in page.inner_text("#flame")
    page.set_viewport_size({"width": 360, "height": 700})
    edges = "[...document.querySelectorAll('td')].map((x) => x.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= 360 >= page.evaluate("document.body.scrollWidth")
    site.process.popen.send_signal(signal.SIGSTOP)
    shows(page, link="does not answer")
    site.process.kill()
    project.commander("--slots", 2)
    project.mark("go")
    shows(page, link="live", jobs="finished")


@pytest.mark.cluster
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
    shows(page, chosen="later")
    page.click("#jobs >> text=app")
    page.reload()
    shows(page, chosen=job)
    page.click("text=Drain")
    worker.finish()
    shows(page, workers="left at")
