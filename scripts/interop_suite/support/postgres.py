"""A throwaway Postgres."""

import os
import signal
import subprocess

from interop_suite.support.process import Process, run
from interop_suite.support.stage import Stage, free_port

PROGRAMS = ["initdb:postgresql:postgresql"]
USER = "interop"
NOBODY = 65534


class Postgres:
    def __init__(self, stage: Stage, name: str = "postgres") -> None:
        self.port = free_port()
        self._client = ["-h", "127.0.0.1", "-p", str(self.port), "-U", USER]
        self._backups = stage.folder
        data = stage.folder / name
        data.mkdir()
        as_owner = []
        # Postgres refuses to run as root.
        if os.geteuid() == 0:
            stage.folder.chmod(0o711)
            os.chown(data, NOBODY, NOBODY)
            as_owner = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        run([*as_owner, "initdb", "-D", data, "-U", USER, "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"])
        options = [f"--port={self.port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        # SIGTERM would wait for the clients.
        self.process = Process(stage, name, [*as_owner, "postgres", "-D", data, *options], None, signal.SIGINT)
        self.start()

    def start(self) -> None:
        self.process.start(lambda: subprocess.run(["pg_isready", "-q", *self._client]).returncode == 0)

    def crash(self) -> None:
        """Every backend quits with no checkpoint. After a SIGKILL, they would linger and block the next start."""
        self.process.stop(signal.SIGQUIT)

    def sql(self, database: str, statement: str) -> str:
        return run(["psql", "-XAt", *self._client, "-d", database, "-c", statement]).strip()

    def back_up(self, database: str) -> None:
        run(["pg_dump", *self._client, "-Fc", "-f", self._backups / f"{database}.dump", database])

    def restore(self, database: str) -> None:
        self.sql("postgres", f"DROP DATABASE {database} WITH (FORCE)")
        self.create_database(database)
        run(["pg_restore", *self._client, "--no-owner", "-d", database, self._backups / f"{database}.dump"])

    def create_database(self, name: str) -> str:
        self.sql("postgres", f"CREATE DATABASE {name}")
        return f"postgres://{USER}@127.0.0.1:{self.port}/{name}"
