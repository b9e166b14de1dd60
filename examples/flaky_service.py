"""A stand-in for a paid service, for labelling.py: `python flaky_service.py [PORT [PER_SECOND]]`.

`/label?text=...` answers after a moment. One request in twenty fails instead, by a 429, a 500 or a
broken connection, and so does any that exceeds the rate. `/bill` says what it has been asked.
"""

import json
import random
import sys
import threading
import time
from collections import Counter, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

PORT, PER_SECOND = map(int, [*sys.argv[1:], *("8123", "300")[len(sys.argv) - 1 :]])

lock, lots = threading.Lock(), random.Random(0)
arrivals: deque[float] = deque(maxlen=PER_SECOND)
paid: Counter[str] = Counter()
refused: Counter[str] = Counter()


def admit(text: str) -> str:
    """Returns how the request fails, if it does."""
    with lock:
        now = time.monotonic()
        is_early = len(arrivals) == PER_SECOND and now - arrivals[0] < 1
        arrivals.append(now)
        failure = lots.choices(["", "busy", "error", "broken"], [57, 1, 1, 1])[0]
        failure = "over the rate" if is_early else failure
        (refused if failure else paid)[failure or text] += 1
    return failure


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path == "/bill":
            repeats = paid.total() - len(paid)
            return self.answer(200, {"texts": len(paid), "repeats": repeats, "refused": refused})
        [text] = parse_qs(url.query)["text"]
        if not (failure := admit(text)):
            time.sleep(0.02)
            self.answer(200, "happy" if "good" in text else "unhappy")
        elif failure == "broken":
            self.close_connection = True
        else:
            self.answer(500 if failure == "error" else 429, failure)

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, *_: object) -> None:
        """A client that is killed resets its connections."""


with Server(("127.0.0.1", PORT), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
