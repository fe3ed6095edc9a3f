"""A deployment of the Compose files, under a name and on ports of its own."""

import json
import os
import secrets
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from interop_suite.support.process import run
from interop_suite.support.stage import Failure, Stage, free_port, until
from interop_suite.support.web import Reply, call


def has_engine() -> bool:
    try:
        run(["docker", "info"])
    except (Failure, FileNotFoundError):
        return False
    return True


class Deployment:
    """Leaving it removes its containers and its volumes, and keeps its log."""

    def __init__(self, stage: Stage, folder: Path, image: str) -> None:
        self.name = f"websub-hub-interop-{secrets.token_hex(4)}"
        self.folder = folder
        self.image = image
        self.port = free_port()
        self.files = ["compose.yaml"]
        self._stage = stage
        self._siblings: list[str] = []

    def __enter__(self) -> "Deployment":
        return self

    def __exit__(self, *_: object) -> None:
        (self._stage.folder / f"{self.name}.log").write_text(self.compose("--profile=*", "logs"))
        for sibling in self._siblings:
            run(["docker", "rm", "--force", "--volumes", sibling])
        self.compose("--profile=*", "down", "--volumes", "--remove-orphans", "--timeout=1")
        (self.folder / ".env").unlink(missing_ok=True)

    def compose(self, *arguments: str, **variables: str) -> str:
        # The caller's own hub settings must not reach Compose.
        inherited = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "PATH", "HOME"))}
        own = {
            "COMPOSE_PROJECT_NAME": self.name,
            "COMPOSE_FILE": ":".join(self.files),
            "WEBSUB_HUB_IMAGE": self.image,
            "HUB_PORT": str(self.port),
            "PUBLISH_ON": "127.0.0.1",
        }
        command = ["docker", "compose", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=inherited | own | variables, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{' '.join(command)} exited with {done.returncode}:\n{(done.stdout + done.stderr)[-2000:]}")
        return done.stdout

    def write_env(self, **settings: str) -> None:
        (self.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def up(self, *options: str, **variables: str) -> None:
        self.compose("up", "--detach", *options, **variables)
        until("the hub to be ready", lambda: self.get("/readyz").status == 200, seconds=90)

    def get(self, path: str, token: str = "") -> Reply:
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return call("GET", f"http://127.0.0.1:{self.port}{path}", headers=headers)

    def hub(self, *arguments: str) -> str:
        return self.compose("exec", "-T", "hub", "websub-hub", *arguments)

    def console(self) -> dict[str, str]:
        return dict(json.loads(self.hub("console", "--json")))

    def logs(self, text: str) -> None:
        until(f"{text!r} in the hub's log", lambda: text in self.compose("logs", "hub"), seconds=90, pause=0.5)

    def publish(self, topic: str, results: range) -> None:
        """At the bundled broker."""
        port = self.compose("port", "mosquitto", "1883").strip().rpartition(":")[2]
        lines = "".join(f'{{"result":{result}}}\n' for result in results)
        command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", port, "-q", "1", "-t", topic, "-l"]
        subprocess.run(command, input=lines, text=True, check=True)

    def subscribe_sibling(self, image: str, topic: str, token: str | None, host: str = "hub") -> "Sibling":
        """Another container on its network, with a callback of its own. Returns once that is verified."""
        name = f"{self.name}-sibling-{len(self._siblings)}"
        container = ["--detach", "--no-healthcheck", f"--name={name}", f"--network={self.name}_default", image]
        hub = [f"--hub=http://{host}:{self.port}/api/subscriptions", *([f"--token={token}"] if token else [])]
        run(["docker", "run", *container, "listen", topic, *hub, "--bind=0.0.0.0:80", f"--callback=http://{name}"])
        self._siblings.append(name)
        until("the sibling's subscription", lambda: name in self.hub("subscriptions", "list"), pause=0.5)
        return Sibling(name)


class Sibling:
    def __init__(self, name: str) -> None:
        self.name = name

    def receives(self, results: range) -> None:
        """A repeat does not count, since a kill may cause one."""

        def first_arrivals() -> list[int]:
            lines = run(["docker", "logs", self.name]).splitlines()
            return list(dict.fromkeys(json.loads(line)["result"] for line in lines))

        try:
            until(f"the results of {results}", lambda: first_arrivals() == list(results), seconds=90, pause=0.5)
        except Failure as failure:
            raise Failure(f"{failure}, and got {first_arrivals()}") from None


def open_to_containers(stage: Stage, image: str, port: int) -> None:
    """Passes a port of loopback on to the address that containers know this machine by."""
    lookup = ["--add-host=machine:host-gateway", "--entrypoint=getent", image, "ahostsv4", "machine"]
    gateway = run(["docker", "run", "--rm", *lookup]).split()[0]
    listener = stage.enter_context(socket.create_server((gateway, port)))

    def copy(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def accept() -> None:
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                server = socket.create_connection(("127.0.0.1", port))
                for ends in (client, server), (server, client):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
