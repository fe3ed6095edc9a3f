"""HTTPS in front of the hub, because some libraries send a secret over nothing else."""

import ssl

from interop_suite.support.process import run
from interop_suite.support.stage import Stage
from interop_suite.support.web import Reply, Request, call, serve

PROGRAMS = ["openssl:openssl:openssl"]


class TlsFront:
    def __init__(self, stage: Stage, port: int) -> None:
        self.certificate, key = stage.folder / "front.pem", stage.folder / "front-key.pem"
        names = ["-subj", "/CN=interop", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", str(key), "-out", str(self.certificate)]
        run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", *names, *files])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)

        def forward(request: Request) -> Reply:
            url = f"http://127.0.0.1:{port}{request.target}"
            reply = call(request.method, url, request.body, dict(request.headers.items()))
            return Reply(reply.status, reply.body)

        self.origin = serve(stage, forward, context)
