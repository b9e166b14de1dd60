"""A loopback service that counts its requests, and fails as each one's path says.

`/NAME/429,slow,broken` fails its first three requests in those ways, and then answers with its
name. `/NAME/hold` answers only once `released` is set. It also answers as OpenAI's chat API does.
"""

import json
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.arrivals, self.answered = defaultdict(list), Counter()  # By name.
        self.in_flight = self.most_in_flight = 0
        self.lock, self.released = threading.Lock(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def counts(self):
        return {name: len(times) for name, times in self.arrivals.items()}

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        self._serve(self.path.partition("?")[0][1:], lambda name: name)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = asked["messages"][0]["content"]
        self._serve(path, lambda name: {"choices": [{"message": {"content": name}}]})

    def _serve(self, path, answer):
        server, (name, _, plan) = self.server, path.partition("/")
        with server.lock:
            [step] = plan.split(",")[len(server.arrivals[name]) :][:1] or [""]
            server.arrivals[name].append(time.monotonic())
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        if step in ("slow", "hold"):
            server.released.wait()
        with server.lock:
            server.in_flight -= 1
            server.answered[name] += step in ("", "hold")
        if step in ("slow", "broken"):
            self.close_connection = True
            return
        body = json.dumps(answer(name)).encode()
        self.send_response(int(step) if step.isdecimal() else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "1" if step == "429" else "0")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
