"""Writes of every kind to FROST.

A write that a crash interrupts is not tried again, since the tables say in the end what was stored. No value is
written twice, except by `correct_and_restore`. So a version that arrives twice is otherwise the hub's doing.
"""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from typing import Any

from interop_suite.scenarios.soak import tables
from interop_suite.scenarios.soak.plan import Plan
from interop_suite.support import frost
from interop_suite.support.stage import Failure, until

PAUSE_SECONDS = 0.25
UPLOAD_DATASTREAMS = 100
UPLOAD_ROWS = 10
BATCH_CORRECTIONS = 500
SLOW_ROWS = 50
LONGEST_TRANSACTION_SECONDS = 200


class Writer:
    def __init__(self, plan: Plan, server: frost.Frost, datastreams: list[int]) -> None:
        self.done: Counter[str] = Counter()
        self.interrupted = 0
        # How often each Observation was given back an earlier result.
        self.restored: Counter[int] = Counter()
        self._plan = plan
        self._server = server
        self._dice = plan.dice("values")
        self._used_results: set[int] = set()
        # An open transaction locks its Datastream's row, so the other writes keep away from those.
        self._slow_datastreams = datastreams[-len(datastreams) // 10 :]
        self._datastreams = datastreams[: -len(self._slow_datastreams)]
        self._new_things: list[str] = []
        self._ends_at = time.time() + plan.seconds
        self._pool = ThreadPoolExecutor(max_workers=20)
        self._transactions: list[Future[str]] = []

    def run(self, may_end: threading.Event, must_end: threading.Event) -> None:
        """Ends after a whole round, once each kind of write has succeeded and every transaction has committed."""
        dice = self._plan.dice("writes")
        while True:
            writes = self._round(dice)
            for write in writes:
                if must_end.wait(PAUSE_SECONDS):
                    return
                self._attempt(write)
            has_done_each_kind = all(self.done[write.__name__] for write in writes)
            if has_done_each_kind and may_end.is_set() and time.time() >= self._ends_at:
                break
        for transaction in self._transactions:
            transaction.result()

    def _round(self, dice: random.Random) -> list[Callable[[], None]]:
        writes = [self.observe] * 20 + [self.correct, self.delete] * 4
        writes += [self.correct_in_a_batch, self.correct_and_restore, self.begin_slow_transaction]
        writes += [self.rename_thing, self.move_location, self.delete_thing, self.delete_datastream]
        dice.shuffle(writes)
        # These come first, so that there is something to correct and to delete.
        return [self.upload, self.create_thing, self.create_thing, *writes]

    def _attempt(self, write: Callable[[], None]) -> None:
        until("FROST to be back", self._server.is_up, seconds=300, pause=0.5)
        try:
            write()
        except (ConnectionError, HTTPException):
            self.interrupted += 1
        else:
            self.done[write.__name__] += 1

    def _new_result(self) -> int:
        while True:
            result = self._dice.choice(tables.RESULTS)
            if result not in self._used_results:
                self._used_results.add(result)
                return result

    def _some_observations(self, count: int) -> list[int]:
        condition = f'"ID" > 1 AND "DATASTREAM_ID" < {self._slow_datastreams[0]}'
        ids = tables.ids(self._server, "OBSERVATIONS", condition)
        return self._dice.sample(ids, min(count, len(ids)))

    def _patch(self, path: str, changes: dict[str, Any]) -> None:
        self._server.send("PATCH", path, changes).require(200)

    def observe(self) -> None:
        path = f"Datastreams({self._dice.choice(self._datastreams)})/Observations"
        observation = {"result": self._new_result(), "phenomenonTime": seconds_ago(0)}
        self._server.send("POST", path, observation).require(201)

    def upload(self) -> None:
        """One transaction with Observations of the past day, far more than FROST's queues hold."""
        arrays = []
        for datastream in self._dice.choices(self._datastreams, k=UPLOAD_DATASTREAMS):
            rows = [[seconds_ago(self._dice.randrange(86400)), self._new_result()] for _ in range(UPLOAD_ROWS)]
            components = ["phenomenonTime", "result"]
            arrays.append({"Datastream": {"@iot.id": datastream}, "components": components, "dataArray": rows})
        reply = self._server.send("POST", "CreateObservations", arrays).require(201)
        if errors := [link for link in json.loads(reply.body) if link.startswith("error")]:
            raise Failure(f"FROST refused an upload: {errors[0]}")

    def begin_slow_transaction(self) -> None:
        """Its ids are taken at once, and it commits after many higher ones."""
        datastream = self._dice.choice(self._slow_datastreams)
        results = [self._new_result() for _ in range(SLOW_ROWS)]
        open_for = self._dice.uniform(5, LONGEST_TRANSACTION_SECONDS)
        commits_at = min(time.time() + open_for, max(self._ends_at, time.time() + 5))
        statements = f"""
            BEGIN;
            INSERT INTO "OBSERVATIONS" ("DATASTREAM_ID", "FEATURE_ID", "PHENOMENON_TIME_START", "PHENOMENON_TIME_END",
                    "RESULT_TYPE", "RESULT_NUMBER", "RESULT_STRING")
                SELECT {datastream}, 1, date_trunc('second', now()), date_trunc('second', now()), 0, n, n::text
                FROM unnest(ARRAY{results}) AS n;
            SELECT pg_sleep_until(to_timestamp({commits_at}));
            COMMIT"""
        self._transactions.append(self._pool.submit(self._server.sql, statements))

    def correct(self) -> None:
        for observation in self._some_observations(3):
            self._patch(f"Observations({observation})", {"result": self._new_result()})

    def correct_in_a_batch(self) -> None:
        requests = [
            {
                "id": str(observation),
                "atomicityGroup": "all",
                "method": "patch",
                "url": f"Observations({observation})",
                "body": {"result": self._new_result()},
            }
            for observation in self._some_observations(BATCH_CORRECTIONS)
        ]
        reply = self._server.send("POST", "$batch", {"requests": requests}).require(200)
        statuses = [response["status"] for response in json.loads(reply.body)["responses"]]
        if statuses != [200] * len(requests):
            raise Failure(f"FROST refused a batch: {reply.body[:300]!r}")

    def correct_and_restore(self) -> None:
        for observation in self._some_observations(3):
            path = f"Observations({observation})"
            former = json.loads(self._server.send("GET", path).require(200).body)["result"]
            self._patch(path, {"result": self._new_result()})
            self.restored[observation] += 1
            self._patch(path, {"result": former})

    def delete(self) -> None:
        for observation in self._some_observations(5):
            self._server.send("DELETE", f"Observations({observation})").require(200)

    def delete_datastream(self) -> None:
        """Its Observations go with it. Some Datastreams always stay."""
        if len(self._datastreams) > self._plan.datastreams // 2:
            datastream = self._datastreams.pop(self._dice.randrange(len(self._datastreams)))
            self._server.send("DELETE", f"Datastreams({datastream})").require(200)

    def create_thing(self) -> None:
        url = self._server.create(self._server.url("Things"), frost.thing(f"New {self._new_result()}"))
        self._new_things.append(url.rpartition("/")[2])

    def rename_thing(self) -> None:
        thing = self._dice.choice(tables.ids(self._server, "THINGS", '"ID" > 1'))
        self._patch(f"Things({thing})", {"name": f"Renamed {self._new_result()}"})

    def move_location(self) -> None:
        location = self._dice.choice(tables.ids(self._server, "LOCATIONS", '"ID" > 1'))
        point = {"type": "Point", "coordinates": [self._new_result() / 1e7, 49.5]}
        self._patch(f"Locations({location})", {"location": point})

    def delete_thing(self) -> None:
        """One without Datastreams, and its Location."""
        if not self._new_things:
            return
        thing = self._new_things.pop(0)
        locations = json.loads(self._server.send("GET", f"{thing}/Locations").require(200).body)["value"]
        for location in locations:
            self._server.send("DELETE", f"Locations({location['@iot.id']})").require(200)
        self._server.send("DELETE", thing).require(200)


def seconds_ago(seconds: int) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
