"""Asks a dashboard what its page would, and keeps a cluster busy for it."""

import http.client
import json
import re
from urllib.parse import urlsplit

from support import wait_until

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
