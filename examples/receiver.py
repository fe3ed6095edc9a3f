"""A WebSub receiver that prints each correctly signed delivery.

Usage: CALLBACK=https://app.example.org/unguessable SECRET=... python3 receiver.py PORT
"""

import hmac
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

CALLBACK_PATH = urlsplit(os.environ["CALLBACK"]).path or "/"
SECRET = os.environ["SECRET"].encode()
MAX_BODY_BYTES = 16 * 1024 * 1024

if not SECRET:
    sys.exit("SECRET is empty")


def is_signed(body: bytes, signature: str) -> bool:
    expected = "sha256=" + hmac.new(SECRET, body, "sha256").hexdigest()
    # The time that == takes would tell how much of a guess is right.
    return hmac.compare_digest(expected.encode(), signature.encode())


class Receiver(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        # Whoever knows the path can change or end the subscription.
        if url.path != CALLBACK_PATH:
            self.answer(404)
            return
        challenge = parse_qs(url.query).get("hub.challenge", [""])[0]
        self.answer(200, challenge.encode())

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.answer(411)
            return
        if int(length) > MAX_BODY_BYTES:
            self.answer(413)
            return
        # The signature is of the bytes as they came, so check it before parsing them.
        body = self.rfile.read(int(length))
        if not is_signed(body, self.headers.get("X-Hub-Signature", "")):
            self.answer(403)
            return
        sys.stdout.buffer.write(body + b"\n")
        sys.stdout.buffer.flush()
        self.answer(200)

    def answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver).serve_forever()
