"""Stands between tokenmill and the tests' S3 server, to count requests and to make faults."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    method: str
    path: str
    sent: int


class Proxy(ThreadingHTTPServer):
    """`meddle(method, path, status)` gives the status to send, or None to lose the answer."""

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.port = f"http://127.0.0.1:{self.server_port}", port
        self.seen = []
        self.meddle = lambda method, path, status: status
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fetched(self, *endings):
        return [one for one in self.seen if one.method == "GET" and one.path.endswith(endings)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server = http.client.HTTPConnection("127.0.0.1", self.server.port)
        server.request(self.command, self.path, body, dict(self.headers))
        answer = server.getresponse()
        data = answer.read()
        server.close()
        self.server.seen.append(Seen(self.command, self.path, len(data)))
        status = self.server.meddle(self.command, self.path, answer.status)
        if status is None:
            self.close_connection = True
            return
        self.send_response_only(status)
        headers = {name.title(): value for name, value in answer.getheaders()}
        headers.pop("Transfer-Encoding", None)
        data = data if status == answer.status else b""
        if self.command != "HEAD":
            headers["Content-Length"] = len(data)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    def log_message(self, *_):
        pass
