"""The recipes for alarms and for a warehouse, as docs/recipes.md has them, on a real FROST-Server."""

import email
import email.policy
import json
import os
import re
import socketserver
import subprocess
import threading
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from interop_suite.support import frost
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Stage, expect, until
from interop_suite.support.web import Reply, Request, call, serve

PROGRAMS = frost.PROGRAMS
CHECKOUT = Path(__file__).parents[3]
OPS_TOKEN = "the-token-of-the-recipes"


class Receiver:
    def __init__(self, stage: Stage) -> None:
        self.posts: list[Request] = []
        self.url = serve(stage, self._answer) + "/hook"

    def _answer(self, request: Request) -> Reply:
        if request.method == "POST":
            self.posts.append(request)
        return Reply(200, dict(parse_qsl(urlsplit(request.target).query)).get("hub.challenge", "").encode())

    def bodies(self, count: int) -> list[Any]:
        until(f"{count} deliveries", lambda: len(self.posts) >= count, seconds=60)
        return [json.loads(post.body) for post in self.posts]


def relay(stage: Stage, subjects: list[str]) -> str:
    """Returns its address."""

    class Session(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            self.wfile.write(b"220 relay\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    mail = b"".join(iter(self.rfile.readline, b".\r\n"))
                    subjects.append(email.message_from_bytes(mail, policy=email.policy.default)["Subject"])
                self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 fine\r\n")

    server = socketserver.TCPServer(("127.0.0.1", 0), Session)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stage.callback(server.shutdown)
    return f"127.0.0.1:{server.server_address[1]}"


def play(stage: Stage) -> None:
    server = frost.Frost(stage, Postgres(stage), {})
    hub = Hub(stage, None, HUB_OPS_TOKEN=OPS_TOKEN, **server.hub_settings())
    (stage.folder / "websub-hub").symlink_to(Path(os.environ["HUB_BINARY"]).resolve())

    def run(heading: str, **variables: str) -> None:
        section = (CHECKOUT / "docs/recipes.md").read_text().split(f"## {heading}\n")[1]
        script = re.split(r"```(?:sh)?\n", section)[1]
        usual = {"PATH": f"{stage.folder}:{os.environ['PATH']}", "HUB": hub.origin, "SECRET": "a secret"}
        subprocess.run(["sh", "-c", script], cwd=CHECKOUT, env=usual | variables, check=True, stdout=subprocess.DEVNULL)

    thing = frost.thing("Mühlbach")
    thing["Locations"][0]["location"] = {"type": "Point", "coordinates": [8.4, 49.5]}
    gauge = server.create(server.url("Datastreams"), {**frost.datastream("level"), "Thing": thing})
    first = server.create(f"{gauge}/Observations", {"result": "3.4"})
    officer, chat, warehouse = Receiver(stage), Receiver(stage), Receiver(stage)

    with stage.check("the mail has the sentence of a gauge that was in flood already"):
        run("A flood alarm in a polygon", CALLBACK=officer.url)
        run("Alarms in a chat", CHAT=chat.url, SUBSCRIPTIONS=str(stage.folder / "declared"), HUB_OPS_TOKEN=OPS_TOKEN)
        sentence = chat.bodies(1)[0]["text"]
        subjects: list[str] = []
        addresses = {"SMTP": relay(stage, subjects), "MAIL_FROM": "hub@example.org", "MAIL_TO": "duty@example.org"}
        run("Alarms by e-mail", PULL_FILE=str(stage.folder / "pull.json"), **addresses)
        expect(subjects, [sentence])
    with stage.check("the flood alarm and the chat get one all-clear and one more alarm"):
        officer.bodies(1)
        for level in [2.9, None, 3.1, 2.4, 3.5]:
            server.create(f"{gauge}/Observations", {"result": level})
        for receiver in [officer, chat]:
            notices = [(each["event"], each["Observation"]["result"]) for each in receiver.bodies(3)]
            expect(notices, [("raised", "3.4"), ("cleared", 2.4), ("raised", 3.5)])
    with stage.check("the warehouse gets the history, and then a delete"):
        run("Loading a warehouse with history", CALLBACK=warehouse.url)
        expect(len(warehouse.bodies(1)[0]), 6)
        call("DELETE", first).require(200)
        expect([each["@iot.id"] for each in warehouse.bodies(2)[1]], [1])
        expect(warehouse.posts[1].headers["X-Hub-Change"], "delete")
