import http.server
import threading

import pytest


class Counting(http.server.BaseHTTPRequestHandler):
    """Answers each request with its number, and with an error for the paths in `failing`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        with self.server.lock:
            self.server.asked.append(self.path)
            body = b"%d" % len(self.server.asked)
        self.send_response(500 if self.path in self.server.failing else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(project):
    """The project's module `service` asks it."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Counting)
    server.lock, server.asked, server.failing = threading.Lock(), [], set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    project.write(
        "service.py",
        f"""
        import http.client

        def connect():
            return http.client.HTTPConnection("127.0.0.1", {server.server_port})

        def ask(path="", connection=None):
            (connection := connection or connect()).request("GET", f"/{{path}}")
            response = connection.getresponse()
            if response.status != 200:
                raise ValueError(path)
            return int(response.read())
        """,
    )
    yield server
    server.shutdown()
    server.server_close()
