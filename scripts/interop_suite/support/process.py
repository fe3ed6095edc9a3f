"""Child processes."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from interop_suite.support.stage import Failure, Stage, until

Command = Sequence[str | Path]


def run(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        output = (done.stdout + done.stderr).strip()
        raise Failure(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{output[:2000]}")
    return done.stdout


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A server that can be stopped and started again. It ends with the stage."""

    def __init__(
        self,
        stage: Stage,
        name: str,
        command: Command,
        environment: Mapping[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> None:
        self.name = name
        self.log = stage.folder / f"{name}.log"
        self._command = command
        # The caller's own hub settings and proxies must not reach the child.
        inherited = ("PATH", "JAVA_HOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
        self.environment = {key: os.environ[key] for key in inherited if key in os.environ} | dict(environment or {})
        self._stop_signal = stop_signal
        self._child: subprocess.Popen[bytes] | None = None
        stage.callback(self.stop)

    def start(self, is_ready: Callable[[], object], seconds: float = 30) -> None:
        with self.log.open("ab") as log:
            self._child = child = subprocess.Popen(
                self._command,
                cwd=self.log.parent,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def probe() -> object:
            if child.poll() is not None:
                raise Failure(f"{self.name} exited with {child.returncode}: {' / '.join(self.lines()[-3:])}")
            return is_ready()

        until(f"{self.name} to start", probe, seconds)

    def stop(self, how: signal.Signals | None = None) -> None:
        if self._child is None:
            return
        self._child.send_signal(how or self._stop_signal)
        try:
            self._child.wait(20)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()

    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines()
