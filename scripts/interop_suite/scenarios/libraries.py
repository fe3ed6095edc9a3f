"""Existing subscriber libraries subscribe with a secret and accept the hub's deliveries."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from interop_suite import subscribers
from interop_suite.support import mosquitto, tls_front
from interop_suite.support.downloads import from_npm
from interop_suite.support.hub import Hub
from interop_suite.support.process import Process, is_listening
from interop_suite.support.publisher import serve_publisher
from interop_suite.support.stage import Stage, expect, free_port, until
from interop_suite.support.web import call

PROGRAMS = [*mosquitto.PROGRAMS, *tls_front.PROGRAMS, "node:nodejs:nodejs", "npm:npm:nodejs"]
FOLDER = Path(subscribers.__file__).parent
TOPIC = "v1.1/Datastreams(1)/Observations?$select=result,phenomenonTime"


@dataclass(frozen=True)
class Library:
    name: str
    command: list[str]
    callback_host: str
    algorithm: str


LIBRARIES = [
    Library("Flask-WebSub", [sys.executable, str(FOLDER / "on_flask_websub.py")], "127.0.0.1", "sha256"),
    # It knows only sha1 and cannot ask for it, so it has a host name of its own to pin.
    Library("django-push", [sys.executable, str(FOLDER / "on_django_push.py")], "localhost", "sha1"),
    Library("pubsubhubbub", ["node", str(FOLDER / "on_pubsubhubbub.mjs")], "127.0.0.1", "sha256"),
]


def play(stage: Stage) -> None:
    broker, hub_port = mosquitto.Mosquitto(stage), free_port()
    front = tls_front.TlsFront(stage, hub_port)
    hub_url = f"{front.origin}/api/subscriptions"
    root = serve_publisher(stage, hub_url)
    hub = Hub(
        stage,
        hub_port,
        HUB_URL=hub_url,
        STA_ROOT_URL=root,
        STA_MQTT_URL=broker.url,
        CALLBACK_SIGNATURE_ALGORITHMS="localhost=sha1",
    )
    environment = {
        "NODE_PATH": str(from_npm("pubsubhubbub", "0.4.1")),
        "NODE_EXTRA_CA_CERTS": str(front.certificate),
        "REQUESTS_CA_BUNDLE": str(front.certificate),
        "PYTHONUTF8": "1",
    }

    def exercise(library: Library) -> None:
        port = free_port()
        process = Process(stage, library.name, [*library.command, str(port), hub_url, f"{root}/{TOPIC}"], environment)
        process.start(lambda: is_listening(port))
        callback = hub.await_subscription(f"http://{library.callback_host}:{port}/")["callback"]

        # Were the library not checking signatures, this would show among the accepted.
        wrongly_signed = {"X-Hub-Signature": f"{library.algorithm}=00", "Content-Type": "application/json"}
        call("POST", callback, b'{"result": "wrongly signed"}', wrongly_signed)
        payloads = [json.dumps({"result": f"{number} °C"}, ensure_ascii=False) for number in range(3)]
        for payload in payloads:
            broker.publish(TOPIC, payload)

        def accepted() -> list[str]:
            return [line for line in process.lines() if line.startswith("accepted ")]

        until("the library to accept the deliveries", lambda: len(accepted()) >= len(payloads))
        expect(accepted(), [f"accepted {library.algorithm} {payload}" for payload in payloads])

    for library in LIBRARIES:
        with stage.check(f"{library.name} accepts the hub's {library.algorithm} signatures, and drops a wrong one"):
            exercise(library)
