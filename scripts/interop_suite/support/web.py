"""A small HTTP client and server."""

import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from interop_suite.support.stage import Failure, Stage


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    def require(self, status: int) -> "Reply":
        if self.status != status:
            raise Failure(f"expected HTTP {status}, got {self.status}: {self.body[:300]!r}")
        return self


def call(method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Reply:
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=120)
    try:
        connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.read(), {name.lower(): value for name, value in response.getheaders()})
    finally:
        connection.close()


class Server(ThreadingHTTPServer):
    # The hub opens hundreds of connections at once to a server that has many callbacks.
    request_queue_size = 1024


def serve(stage: Stage, answer: Callable[[Request], Reply], tls: ssl.SSLContext | None = None) -> str:
    """Serves on a free loopback port until the stage ends, and returns the origin."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self) -> None:
            # Scenarios kill the hub.
            with suppress(ConnectionError):
                super().handle()

        def respond(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(Request(self.command, self.path, self.headers, body))
            self.send_response(reply.status)
            for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body)

        do_GET = do_HEAD = do_POST = respond

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = Server(("127.0.0.1", 0), Handler)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stage.callback(server.server_close)
    stage.callback(server.shutdown)
    return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
