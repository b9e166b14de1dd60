"""The dashboard: its routes, and what it knows of a job."""

import json
import re

import pytest

from dashboards import APP, MARKUP, Site, busy_cluster
from dots._protocol.messages import Awaiting
from dots_commander.scheduler import estimates
from support import BIN, wait_until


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


def test_a_new_folder_has_no_jobs_until_one_runs(project):
    site = Site(project.spawn(BIN / "dots-commander", "dashboard"))
    assert site.jobs() == [] and not (project.folder / ".dots").exists()
    project.script("dots.join(dots.fork(abs)(1))")
    project.run()
    wait_until(lambda: [each["ending"] for each in site.jobs()] == ["finished"])


@pytest.mark.slow
def test_a_worker_that_is_killed_as_it_drains_is_lost(project):
    site, worker = Site(project.commander()), project.worker()
    project.script("dots.join(dots.fork(lambda: (mark('in'), await_mark('never')))())")
    project.start()
    project.await_mark("in")
    project.control("drain", site.get("view")["status"]["workers"][0]["name"])
    worker.kill()
    assert not wait_until(lambda: site.get("view")["departures"])[0]["drained"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_job_without_its_commander_waits_for_as_long_as_its_program_lives(project, how):
    site, program = busy_cluster(project)
    [job] = site.jobs()
    alone = Site(project.spawn(BIN / "dots-commander", "dashboard"))
    wait_until((project.folder / ".dots" / "traces" / job["id"]).exists)
    project.control("stop") if how == "stop" else site.process.kill()
    wait_until(lambda: alone.get("view")["stranded"] == [job["id"]])
    program.kill()
    wait_until(lambda: not alone.get("view")["stranded"])
