"""The hub under test."""

import json
import os
import secrets
import subprocess
from typing import Any
from urllib.parse import urlencode

from interop_suite.support.process import Process
from interop_suite.support.stage import Stage, free_port, until
from interop_suite.support.web import call


class Hub:
    def __init__(self, stage: Stage, port: int | None = None, **settings: str) -> None:
        port = port or free_port()
        self.origin = f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/api/subscriptions"
        self._token = secrets.token_hex(16)
        defaults = {
            "HUB_BIND": "127.0.0.1",
            "HUB_PORT": str(port),
            "HUB_URL": self.url,
            "HUB_OPS_TOKEN": self._token,
            "CALLBACK_ALLOWED_NETS": "127.0.0.0/8,::1/128",
        }
        self._settings = defaults | settings
        self.process = Process(stage, "hub", [os.environ["HUB_BINARY"]], self._settings)
        self.start()

    def start(self, **new_settings: str) -> None:
        self.process.environment.update(new_settings)
        self.process.start(self.is_ready)

    def is_ready(self) -> bool:
        return call("GET", f"{self.origin}/readyz").status == 200

    def items(self, collection: str) -> list[dict[str, Any]]:
        """Those of every page."""
        items = []
        target = f"/ops/{collection}"
        while target:
            reply = call("GET", self.origin + target, headers={"Authorization": f"Bearer {self._token}"})
            page = json.loads(reply.require(200).body)
            items += page["items"]
            target = page["next"]
        return items

    def create_key(self, **members: object) -> str:
        """Returns its token."""
        headers = {"Authorization": f"Bearer {self._token}"}
        reply = call("POST", f"{self.origin}/ops/keys", json.dumps(members).encode(), headers)
        return str(json.loads(reply.require(201).body)["token"])

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a subcommand with the hub's settings."""
        command = [os.environ["HUB_BINARY"], *arguments]
        folder = self.process.log.parent
        return subprocess.run(command, cwd=folder, env=self._settings, capture_output=True, text=True, timeout=900)

    def subscribe(self, topic: str, callback: str, secret: str, **options: str) -> None:
        """Each option is a parameter's name without its `hub.`."""
        form = {"hub.mode": "subscribe", "hub.topic": topic, "hub.callback": callback, "hub.secret": secret}
        form |= {f"hub.{name}": value for name, value in options.items()}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        call("POST", self.url, urlencode(form).encode(), headers).require(202)

    def await_subscription(self, callback_prefix: str) -> dict[str, Any]:
        def find() -> dict[str, Any] | None:
            records = self.items("subscriptions")
            return next((record for record in records if record["callback"].startswith(callback_prefix)), None)

        return until(f"a verified subscription for {callback_prefix}", find)
