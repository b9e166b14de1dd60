"""The page and its routes. It asks the Commander as any command does, or reads the folder."""

import base64
import contextlib
import hashlib
import hmac
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from dots._errors import DotsError
from dots._protocol.control import Request, Rerun
from dots._wire.access import read_access
from dots._wire.asking import ask_for_json
from dots._wire.connection import Unreachable
from dots_commander.control.queries import answer_alone, view_alone
from dots_commander.database.errors import FILE_NAME
from dots_commander.history import causes
from dots_commander.server.folder import KEY_FILE

_FOLDER = Path(__file__).parent
_SCRIPTS = "patch", "parts", "job", "log", "cluster", "page"
_PORTS = range(20_000, 32_000)  # Below those that systems hand out.
_ANSWER_S = 3.0
_REASONS = 1000

Parameters = Mapping[str, str]


class Dashboard:
    def __init__(self, access_file: Path, port: int) -> None:
        """Its token, and its port unless one is given, last as long as the Commander's keys."""
        self._access_file = access_file
        secret = os.urandom(32)  # Nothing has run in a new folder, so it has no keys.
        if access_file.exists():
            secret = read_access(access_file).client_secret.encode()
        with contextlib.suppress(OSError):  # An access file may be a copy.
            secret = (access_file.parent / KEY_FILE).read_bytes()
        self._token = hmac.new(secret, b"dashboard", "sha256").hexdigest()[:32]
        usual = _PORTS[int.from_bytes(hmac.digest(secret, b"port", "sha256")) % len(_PORTS)]
        self._listener = _listen([port] if port else [usual, usual + 1, 0])
        self.address = f"http://127.0.0.1:{self._listener.getsockname()[1]}/?token={self._token}"

    def serve(self) -> None:
        import uvicorn
        from starlette import requests
        from starlette.applications import Starlette
        from starlette.responses import PlainTextResponse, Response
        from starlette.routing import Route

        page, policy = _page()
        headers = {
            "Content-Security-Policy": policy,
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

        def route(path: str, method: str, answer: Callable[[Parameters], bytes]) -> Route:
            def respond(request: requests.Request) -> Response:
                if not self._admits(method, request.query_params, request.headers):
                    return PlainTextResponse("Open the address that `dots-commander` printed.", 403)
                try:
                    body = answer(request.query_params)
                except TimeoutError:
                    return PlainTextResponse("the Commander does not answer", 504, headers)
                except DotsError as error:
                    return PlainTextResponse(str(error), 503, headers)
                return Response(
                    body, 200, headers, "text/html" if path == "/" else "application/json"
                )

            return Route(path, respond, methods=[method])

        routes = [
            route("/", "GET", lambda _: page.encode()),
            route(
                "/view", "GET", lambda x: self._ask(Request("view", _name(x, "job")), view_alone)
            ),
            route("/log", "GET", self._log),
            route("/why", "GET", self._why),
            route(
                "/cancel",
                "POST",
                lambda x: self._ask(Request("cancel", _name(x, "job")), answer_alone),
            ),
            route(
                "/drain",
                "POST",
                lambda x: self._ask(Request("drain", _name(x, "worker")), answer_alone),
            ),
        ]
        app = Starlette(routes=routes)
        settings = uvicorn.Config(app, log_level="error", lifespan="off", loop="asyncio", ws="none")
        uvicorn.Server(settings).run([self._listener])

    def _admits(self, method: str, parameters: Parameters, headers: Parameters) -> bool:
        """A browser lets no other site set a header, so an order must have its token in one."""
        given = parameters.get("token", "") if method == "GET" else headers.get("x-dots-token", "")
        return hmac.compare_digest(given.encode(), self._token.encode())

    def _ask(self, request: Request, alone: Callable[[Path, Request], bytes]) -> bytes:
        try:
            return ask_for_json(self._access_file, request, _ANSWER_S)
        except Unreachable:
            return alone(self._access_file.parent, request)

    def _log(self, parameters: Parameters) -> bytes:
        offset = parameters.get("offset", "")
        start = int(offset) if offset.isdecimal() and len(offset) < 18 else 0
        return self._ask(Request("log", _name(parameters, "job"), start), view_alone)

    def _why(self, parameters: Parameters) -> bytes:
        found = self._ask(Request("why", "", _REASONS), _why_alone)
        reruns, job = msgspec.json.decode(found, type=list[Rerun]), _name(parameters, "job")
        return msgspec.json.encode({x.function: causes.in_words(x) for x in reruns if x.job == job})


def _why_alone(folder: Path, request: Request) -> bytes:
    """Opening a history on a server would keep its Commander from coming back."""
    return answer_alone(folder, request) if (folder / FILE_NAME).exists() else b"[]"


def _name(parameters: Parameters, kind: str) -> str:
    return parameters.get(kind, "")[:1000]


def _listen(ports: list[int]) -> socket.socket:
    for port in ports:
        try:
            return socket.create_server(("127.0.0.1", port))
        except OSError as error:
            cause = error.strerror
    raise DotsError(
        f"cannot serve the dashboard on port {port}: {cause}; choose another with "
        "--dashboard-port, or with --port for `dots-commander dashboard`"
    )


def _page() -> tuple[str, str]:
    """One document, with a policy that allows its own script and style and nothing else."""
    html, style = ((_FOLDER / f"page.{kind}").read_text("utf-8") for kind in ("html", "css"))
    script = "".join((_FOLDER / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for text in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return html.replace("/* page.css */", style).replace("/* page.js */", script), policy
