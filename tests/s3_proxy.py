"""A proxy in front of the tests' S3 server, which counts requests and injects failures."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class LoggedRequest(NamedTuple):
    method: str
    path: str
    sent: int


class Proxy(ThreadingHTTPServer):
    """`change_status(method, path, status)` returns the status to send, or None to drop it."""

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.port = f"http://127.0.0.1:{self.server_port}", port
        self.seen, self.header_names = [], set()
        self.change_status = lambda method, path, status: status
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fetched(self, *endings):
        return [
            request
            for request in self.seen
            if request.method == "GET" and request.path.endswith(endings)
        ]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server = http.client.HTTPConnection("127.0.0.1", self.server.port)
        server.request(self.command, self.path, body, dict(self.headers))
        response = server.getresponse()
        data = response.read()
        server.close()
        self.server.seen.append(LoggedRequest(self.command, self.path, len(data)))
        self.server.header_names.update(name.lower() for name in self.headers)
        status = self.server.change_status(self.command, self.path, response.status)
        if status is None:
            self.close_connection = True
            return
        self.send_response_only(status)
        headers = {name.title(): value for name, value in response.getheaders()}
        headers.pop("Transfer-Encoding", None)
        data = data if status == response.status else b""
        if self.command != "HEAD":
            headers["Content-Length"] = len(data)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass
