"""What a scenario plays on: a folder, things to stop afterwards, and a tally of checks."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class Failure(Exception):
    """Something did not hold, and the message says what."""


class Stage(ExitStack):
    def __init__(self, name: str, folder: Path) -> None:
        super().__init__()
        self.name = name
        self.folder = folder
        self.passed = 0
        self.failed = 0

    def note(self, text: str) -> None:
        print(f"     {self.name}: {text}", flush=True)

    def fail(self, text: str) -> None:
        self.failed += 1
        print(f"FAIL {self.name}: {text}", flush=True)

    @contextmanager
    def check(self, claim: str) -> Iterator[None]:
        """Prints one line. The scenario goes on after a failure."""
        try:
            yield
        except Failure as failure:
            self.fail(f"{claim}: {failure}")
        else:
            self.passed += 1
            print(f"ok   {self.name}: {claim}", flush=True)


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise Failure(f"expected {expected!r}, got {actual!r}")


def until(what: str, probe: Callable[[], T | None], seconds: float = 30, pause: float = 0.05) -> T:
    """The probe's first truthy result. A refused connection counts as not yet."""
    deadline = time.monotonic() + seconds
    problem = ""
    while time.monotonic() < deadline:
        try:
            if result := probe():
                return result
        except OSError as error:
            problem = f" (last error: {error})"
        time.sleep(pause)
    raise Failure(f"waited {seconds} s for {what}{problem}")


_given_ports: set[int] = set()


def free_port() -> int:
    """Never the same one twice, since a server may bind its port late or again after a restart."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port
