"""Real clients against a service that counts: nothing is asked for twice without need."""

import csv
import json
import sys

import httpx
import pytest

from dots._protocol.control import Request
from dots._wire.asking import ask
from dots_commander.control.views import View
from matrices import matrix
from support import ROOT, kill, wait_until

# Each makes `ask(path)`, whose client is made once in a slot and marks its making and its closing.
CLIENTS = {
    "httpx": """
        import functools, httpx
        class Client(httpx.AsyncClient):
            async def aclose(self):
                await super().aclose()
                mark("closed")
        @functools.cache
        def client():
            mark("made")
            return Client(base_url=os.environ["URL"], timeout=100)
        async def ask(path):
            return (await client().get(path)).raise_for_status().json()
    """,
    "aiohttp": """
        import aiohttp
        async def ask(path):
            if "client" not in (cache := dots.slot_cache()):
                mark("made")
                cache["client"] = aiohttp.ClientSession(os.environ["URL"], raise_for_status=True)
            async with cache["client"].get("/" + path) as response:
                return await response.json()
    """,
    "requests": """
        import requests
        def ask(path):
            session = dots.slot_cache().setdefault("client", requests.Session())
            (response := session.get(f"{os.environ['URL']}/{path}")).raise_for_status()
            return response.json()
    """,
    "openai": """
        import functools, openai
        @functools.cache
        def client():
            mark("made")
            return openai.AsyncOpenAI(base_url=os.environ["URL"], api_key="none", max_retries=0)
        async def ask(path):
            messages = [{"role": "user", "content": path}]
            answer = await client().chat.completions.create(model="any", messages=messages)
            return answer.choices[0].message.content
    """,
}


def write(project, client, text):
    text = text.replace("async ", "").replace("await ", "") if client == "requests" else text
    project.script(CLIENTS[client].rstrip(" ") + text)


@pytest.mark.sample(2)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_is_retried_through_429s_time_outs_and_broken_connections(
    project, standing, service, client
):
    write(project, client, """
        call = dots.fork(ask, cores=0, retries=3, retry_delay=0.01)
        print(dots.join([call("a/429"), call("b/broken,500"), call("c")]))
        print(dots.join(call.options(timeout=2)("d/slow")))
        picky = call.options(retry_on=KeyError)
        print(type(dots.join(picky("e/404"), return_exceptions=True)).__module__.split(".")[0])
    """)  # fmt: skip
    run = project.run()
    assert run.out == f"['a', 'b', 'c']\nd\n{client}\n" and "blocks" not in run.err
    assert service.counts() == {"a": 2, "b": 3, "c": 1, "d": 2, "e": 1}
    assert service.arrivals["a"][1] - service.arrivals["a"][0] >= 1
    assert "Unclosed" not in run.err


def test_a_client_is_made_once_for_each_slot_and_closed(project, standing, service):
    write(project, "httpx", "        print(len(set(dots.fork(ask).map(map(str, range(150))))))")
    assert project.run().out == "150\n" and len(project.marks("made")) <= 2
    assert sorted(project.marks("closed")) == sorted(project.marks("made"))


@matrix(client=["httpx", "requests"], victim=["program", "commander", "slot"])
def test_a_kill_repeats_only_the_calls_in_flight(project, service, client, victim):
    write(project, client, """
        call = dots.fork(ask, cores=0, concurrency=5)
        threads = [call(str(n)) for n in range(30)]
        dots.join(threads), mark("joined")
        threads += [call(f"{n}/hold") for n in range(30, 40)]
        print(dots.join(threads) == list(map(str, range(40))))
    """)  # fmt: skip
    program = project.start()
    project.await_mark("joined")
    wait_until(lambda: service.in_flight == 5)
    if victim == "program":
        program.kill()
        wait_until(lambda: not project.processes())
        program = project.start()
    else:
        kill(project.commanders() if victim == "commander" else project.slots())
    service.released.set()
    assert program.finish().out == "True\n"
    repeated = [int(name) for name, count in service.counts().items() if count > 1]
    assert len(repeated) <= 5 * (victim != "commander") and min(repeated, default=30) >= 30


def test_a_failure_loses_no_other_call_whether_or_not_it_is_caught(project, standing, service):
    write(project, "httpx", """
        call = dots.fork(ask, concurrency=1, max_age=eval(os.getenv("AGE", "None")))
        for last in "10/500", "11/500":
            threads = [call(each) for each in [*map(str, range(5)), last]]
            print(dots.join(threads, return_exceptions=last == "11/500")[0])
    """)  # fmt: skip
    project.run(status=1)
    project.run()
    assert "max_age" in project.run(status=1).err
    assert service.counts() == {**dict.fromkeys("01234", 2), "10": 2, "11": 1}
    project.run(AGE=1e9)
    assert service.counts()["11"] == 2


@pytest.mark.sample(2)
@pytest.mark.parametrize("client", CLIENTS)
def test_an_edited_file_makes_only_its_own_call_again(project, service, client):
    """The rate leaves no room for the checks of the others to count as starts."""
    write(project, client, """
        @dots.fork(cores=0, max_age=1e9, rate="8/day")
        async def call(n):
            with open(f"in{n}.txt") as file:
                first = await ask(file.read() + "/hold")
            with open(f"end{n}.txt") as file:
                return first + file.read()
        print(*call.map(range(6)))
    """)  # fmt: skip
    for n in range(6):
        project.write(f"in{n}.txt", f"a{n}"), project.write(f"end{n}.txt", ".")
    program = project.start()
    wait_until(lambda: service.in_flight == 6)
    service.released.set()
    program.finish()
    project.write("in0.txt", "b0"), project.write("end3.txt", "!")
    assert project.run().out == "b0. a1. a2. a3! a4. a5.\n"
    assert sum(service.counts().values()) == 8


@pytest.mark.parametrize("use", ["cached()", "stored()", "await shared_task()"])
def test_all_that_use_a_cache_rest_on_the_file_that_filled_it(project, standing, use):
    project.script(f"""
        import asyncio, functools
        def read():
            with open("prompt.txt") as file:
                return file.read()
        cached = functools.cache(lambda: read())
        def stored():
            inner = dots.slot_cache().setdefault("inner", {{}})
            return inner.get("prompt") or inner.setdefault("prompt", read())
        def shared_task():
            if "task" not in (cache := dots.slot_cache()):
                cache["task"] = asyncio.ensure_future(asyncio.to_thread(read))
            return cache["task"]
        @dots.fork
        async def call(n):
            prompt = {use}
            await asyncio.sleep(0 if n else 0.3)
            return prompt
        print(*call.map(range(4)))
    """)
    for prompt in ("old", "new"):
        project.write("prompt.txt", prompt)
        assert project.run().out.split() == [prompt] * 4


def test_a_new_key_voids_nothing_and_no_key_is_written_down(project, service):
    write(project, "httpx", """
        @dots.fork(ignore_env="API_*", ignore_args="key", max_age=1e9, retries=1)
        async def call(path, key):
            return await ask(f"{path}?key={os.environ['API_KEY']}")
        key = os.environ["API_KEY"]
        print(dots.join([call(str(n), key) for n in range(70)])[-1])
        dots.join(call("bad/401,401", key))
    """)  # fmt: skip
    project.run(status=1, API_KEY="sk-first-secret")
    assert project.run(API_KEY="sk-second-secret").out == "69\n"
    assert sum(service.counts().values()) == 73
    wait_until(lambda: not project.processes())
    stored = b"".join(x.read_bytes() for x in (project.folder / ".dots").rglob("*") if x.is_file())
    assert b"key=$API_KEY" in stored and b"-secret" not in stored


def test_equal_forks_are_separate_requests_that_overlap(project, standing, service):
    write(project, "httpx", """
        call = dots.fork(ask)
        dots.join(call("first"))
        dots.join([call("same/hold,hold,hold") for _ in range(3)])
    """)  # fmt: skip
    program = project.start()
    wait_until(lambda: service.in_flight == 3)
    service.released.set()
    program.finish()


def test_the_dashboard_and_the_bar_say_what_holds_a_job_back(project, service):
    write(project, "httpx", """
        call = dots.fork(ask, concurrency=2, retries=1)
        list(call.map([f"{n}/500,hold" for n in range(5)], progress=True))
    """)  # fmt: skip
    program = project.start(FORCE_COLOR=1, TERM="xterm")

    def flow():
        [found] = ask(project.access, Request("view"), View).details[0].flows
        return found.in_flight, found.held_by, found.retries >= 2

    # Two retries then hold both places for good, and a third waits once its own delay is over.
    wait_until(lambda: list(service.counts().values()).count(2) == 2)
    wait_until(lambda: flow() == (2, "concurrency=2", True))
    wait_until(lambda: "held back by concurrency=2" in program.err)
    service.released.set()
    assert "2 in flight" in program.finish().err and "5 retries" in program.err


@matrix(rows=[900, 10_000], quick=1)
def test_the_example_labels_every_row_across_two_kills(project, rows):
    server = project.spawn(sys.executable, ROOT / "examples" / "flaky_service.py", 0)
    url = wait_until(lambda: server.out.strip())
    command = ROOT / "examples" / "labelling.py", url, rows

    def paid():
        return httpx.get(f"{url}/bill", trust_env=False).json()["texts"]

    for share in (0.2, 0.5):
        program = project.start(*command, NO_PROXY="127.0.0.1")
        wait_until(lambda share=share: paid() > share * rows)
        program.kill()
        wait_until(lambda: not (project.slots() or project.commanders()))
    bill = json.loads(project.run(*command, NO_PROXY="127.0.0.1").out)
    assert bill["texts"] == rows and bill["repeats"] <= 2 * (20 + 28)
    with open(project.folder / "labels.csv", newline="") as file:
        labels = [label for label, _ in csv.reader(file)]
    assert labels == ["unhappy" if n % 3 else "happy" for n in range(rows)]


def test_an_error_of_urllibs_arrives_with_its_body(project, standing, service):
    project.script(f"""
        import urllib.error, urllib.request
        @dots.fork(cores=0)
        def fetch():
            urllib.request.urlopen("{service.url}/denied/401")
        try:
            dots.join(fetch())
        except urllib.error.HTTPError as error:
            print(error.code, error.read())
    """)  # fmt: skip
    assert project.run().out == "401 b'\"denied\"'\n"
