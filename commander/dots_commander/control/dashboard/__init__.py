"""The live page. It runs on an OS thread of its own, and asks the Commander as any command does."""

import base64
import hashlib
import hmac
import socket
import threading
from pathlib import Path

from dots._errors import DotsError
from dots._protocol.control import Request
from dots._wire.asking import ask_for_json

_FOLDER = Path(__file__).parent


def start(access_file: Path, secret: bytes, port: int) -> str:
    """Returns the page's address. Its token lasts as long as the Commander's keys."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise DotsError(
            f"cannot serve the dashboard on port {port}: {error.strerror}; choose another with "
            "--dashboard-port"
        ) from None
    token = hmac.new(secret, b"dashboard", "sha256").hexdigest()[:32]
    threading.Thread(target=_serve, args=(listener, access_file, token), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"


def _serve(listener: socket.socket, access_file: Path, token: str) -> None:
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

    def respond(request: requests.Request) -> Response:
        if not hmac.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
            return PlainTextResponse("Open the address that `dots-commander start` printed.", 403)
        if request.url.path == "/":
            return Response(page, headers=headers, media_type="text/html")
        try:
            view = ask_for_json(access_file, Request("view"))
        except DotsError as error:
            return PlainTextResponse(str(error), 503)
        return Response(view, headers=headers, media_type="application/json")

    app = Starlette(routes=[Route("/", respond), Route("/view", respond)])
    settings = uvicorn.Config(app, log_level="error", lifespan="off", loop="asyncio", ws="none")
    uvicorn.Server(settings).run([listener])


def _page() -> tuple[str, str]:
    """One document, with a policy that allows its own script and style and nothing else."""
    html, style, script = (
        (_FOLDER / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for text in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return html.replace("/* page.css */", style).replace("/* page.js */", script), policy
