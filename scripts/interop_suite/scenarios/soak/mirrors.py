"""Tables that `websub-hub mirror` keeps, through an outage beyond retention and a restore of each side."""

import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing

from interop_suite.scenarios.soak import tables
from interop_suite.support.frost import Frost
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Failure, Stage, until

SHORT_RETENTION = "10kB"
ROWS_OF_A_WRITE = 300


class Mirrors:
    """One of the topic of all Observations, and one of the feed of all."""

    def __init__(self, stage: Stage, server: Frost, hub: Hub, store: Postgres) -> None:
        self._stage = stage
        self._server = server
        self._hub = hub
        self._store = store
        self._topics = {"topic.db": server.url("Observations"), "feed.db": f"{hub.origin}/feeds/default"}

    def run(self) -> list[str]:
        """Returns the complaints of those that failed."""
        topics = self._topics.items()
        runs = [self._hub.command("mirror", url, "--to", f"sqlite:{file}", "--once") for file, url in topics]
        return [run.stderr for run in runs if run.returncode]

    def play(self, seconds: int) -> None:
        troubles: list[tuple[str, Callable[[], None]]] = [
            ("the crashes", lambda: None),
            ("an outage beyond retention", self._outage),
            ("a restore of the hub", self._restore_hub),
            ("a restore of FROST", self._restore_frost),
        ]
        for name, trouble in troubles:
            with self._stage.check(f"after {name}, each mirror's table equals FROST's"):
                trouble()
                self._await_equality(seconds)

    def _await_equality(self, seconds: int) -> None:
        started = time.monotonic()
        stored = self._server.sql('SELECT json_build_array("ID", "DATASTREAM_ID", "RESULT_NUMBER") FROM "OBSERVATIONS"')
        expected = {tuple(json.loads(row)) for row in stored.splitlines()}
        while True:
            complaints = self.run()
            differing = {file: self._rows(file) ^ expected for file in self._topics}
            if not complaints and not any(differing.values()):
                break
            if time.monotonic() - started > seconds:
                examples = {file: (len(rows), sorted(rows)[:3]) for file, rows in differing.items()}
                raise Failure(f"{examples} {complaints}")
            time.sleep(2)
        self._stage.note(f"{len(expected)} rows were equal after {time.monotonic() - started:.0f} s")

    def _rows(self, file: str) -> set[tuple[object, ...]]:
        with closing(sqlite3.connect(self._hub.process.log.parent / file)) as database:
            return set(database.execute("SELECT id, datastream_id, result FROM observations"))

    def _write(self) -> None:
        """Deletes and corrects some of the newest Observations, and adds more."""
        some = tables.ids(self._server, "OBSERVATIONS")[-ROWS_OF_A_WRITE:]
        self._server.sql(f"""
            DELETE FROM "OBSERVATIONS" WHERE "ID" = ANY (ARRAY{some[::3]});
            UPDATE "OBSERVATIONS" SET "RESULT_NUMBER" = "ID", "RESULT_STRING" = "ID"
                WHERE "ID" = ANY (ARRAY{some[1::3]});
            INSERT INTO "OBSERVATIONS" ("DATASTREAM_ID", "FEATURE_ID", "PHENOMENON_TIME_START", "PHENOMENON_TIME_END",
                    "RESULT_TYPE", "RESULT_NUMBER", "RESULT_STRING")
                SELECT 1, 1, date_trunc('second', now()), date_trunc('second', now()), 0, n, n::text
                FROM generate_series(1, {ROWS_OF_A_WRITE * 3}) AS n""")

    def _outage(self) -> None:
        self._hub.process.stop()
        self._hub.start(HUB_RETENTION_SIZE=SHORT_RETENTION)
        self._write()

        def is_overtaken() -> bool:
            return int(self._store.sql("hub", "SELECT count(*) FROM hub_overtaken")) >= ROWS_OF_A_WRITE

        until("retention to overtake the mirrors", is_overtaken, seconds=120, pause=1)

    def _restore_hub(self) -> None:
        self._store.back_up("hub")
        self._write()
        self._await_equality(120)
        self._hub.process.stop()
        self._write()
        self._store.restore("hub")
        self._hub.start()

    def _restore_frost(self) -> None:
        self._server.back_up()
        self._write()
        self._await_equality(120)
        self._server.restore()
        until("the hub to hold deletes back", lambda: self._hub.items("publishers")[0]["deletes_held"], 120, pause=1)
        self._hub.command("accept-loss").check_returncode()
