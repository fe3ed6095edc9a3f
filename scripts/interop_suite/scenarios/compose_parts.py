"""The parts of the Compose files, run without a Docker engine: FROST with its profile's settings, and Caddy."""

import json
import re
import shutil
from http.client import HTTPConnection
from typing import Any

from interop_suite.support import frost
from interop_suite.support.callback import Callback
from interop_suite.support.downloads import CHECKOUT
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.process import Process, is_listening, run
from interop_suite.support.stage import Stage, expect, free_port, until

PROGRAMS = [*frost.PROGRAMS, "docker-compose::docker-compose", "caddy::caddy"]
BURST = 2000


def play(stage: Stage) -> None:
    services = read_services(stage)
    check_frost(stage, services["frost"]["environment"])
    check_caddy(stage)


def read_services(stage: Stage) -> Any:
    folder = shutil.copytree(CHECKOUT / "docker", stage.folder / "docker", ignore=shutil.ignore_patterns(".env"))
    files = [f"--file={folder / name}" for name in ("compose.yaml", "compose.scale.yaml")]
    return json.loads(run(["docker-compose", *files, "--profile=frost", "config", "--format=json"]))["services"]


def check_frost(stage: Stage, environment: dict[str, str]) -> None:
    settings = {name.replace("_", "."): value for name, value in environment.items() if re.match("bus_|mqtt_", name)}
    server = frost.Frost(stage, Postgres(stage), settings)
    datastream = server.create_datastream("burst")

    with stage.check("`init` finds FROST's root, broker and discovery mode, and `check` passes with them"):
        hub = Hub(stage, None, **server.hub_settings(), STA_BACKFILL="false")
        written = hub.command("init", datastream, "--output=-").stdout.splitlines()
        expect(
            sorted(line for line in written if line.startswith("STA_")),
            sorted(map("=".join, server.hub_settings().items())),
        )
        expect(hub.command("check").returncode, 0)

    with stage.check(f"with the profile's settings and no backfill, a burst of {BURST} arrives whole and in order"):
        callback = Callback(stage, hub, f"{datastream}/Observations")
        path = f"{datastream.rpartition('/')[2]}/Observations"
        requests = [
            {"id": str(number), "atomicityGroup": "all", "method": "post", "url": path, "body": {"result": number}}
            for number in range(BURST)
        ]
        server.send("POST", "$batch", {"requests": requests}).require(200)
        until("the burst", lambda: len(callback.deliveries) >= BURST, seconds=120)
        expect([event["result"] for event in callback.events()], list(range(BURST)))
    hub.process.stop()
    server.process.stop()


def check_caddy(stage: Stage) -> None:
    """The hub allows each client one request, so a 429 shows that it took two requests for the same client's."""
    hub_port, port = free_port(), free_port()
    Hub(stage, hub_port, STA_KIND="ping", HUB_TRUSTED_PROXIES="127.0.0.1", HUB_RATE_LIMIT_PER_MINUTE="1")
    text = (CHECKOUT / "docker" / "Caddyfile").read_text()
    # There is no Docker DNS here, and the server must stay on loopback.
    text = re.sub(r"dynamic a hub .*?\n\t\t}", f"to 127.0.0.1:{hub_port}", text, flags=re.DOTALL)
    (stage.folder / "Caddyfile").write_text(text.replace("admin off", "admin off\ndefault_bind 127.0.0.1"))
    environment = {"HUB_PORT": str(port), "FRONT_PROXIES": "127.0.0.2/32", "HOME": str(stage.folder)}
    Process(stage, "caddy", ["caddy", "run"], environment).start(lambda: is_listening(port))

    def is_limited(source: str, forwarded_for: str) -> bool:
        connection = HTTPConnection("127.0.0.1", port, timeout=10, source_address=(source, 0))
        headers = {"X-Forwarded-For": forwarded_for, "Content-Type": "application/x-www-form-urlencoded"}
        connection.request("POST", "/api/subscriptions", "hub.mode=none", headers)
        return connection.getresponse().status == 429

    with stage.check("Caddy passes on the client that a proxy in front names"):
        named = ["192.0.2.1", "192.0.2.2", "192.0.2.1", "192.0.2.3, 192.0.2.2"]
        expect([is_limited("127.0.0.2", client) for client in named], [False, False, True, True])
    with stage.check("Caddy believes no other client's X-Forwarded-For"):
        expect([is_limited("127.0.0.3", client) for client in ("192.0.2.4", "192.0.2.5")], [False, True])
