"""What a real FROST-Server stores reaches the subscriber, even where its MQTT side loses it."""

import json
import re
import signal
import time
from collections import Counter, defaultdict
from typing import Any

from interop_suite.scenarios.frost import EARLY, FILTER, LATE, QUERIES
from interop_suite.support import frost
from interop_suite.support.burst import Burst
from interop_suite.support.callback import Callback
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Failure, Stage, expect, until

PROGRAMS = frost.PROGRAMS
BURST = 5000


def play(stage: Stage) -> None:
    database = Postgres(stage)
    # The queues keep their default sizes.
    server = frost.Frost(stage, database, {"mqtt.allowFilter": "true"})

    def new_hub(name: str, backfill: bool, **more: str) -> Hub:
        settings = {"DATABASE_URL": database.create_database(name), "STA_BACKFILL": str(backfill).lower()}
        return Hub(stage, None, **settings, **more, **server.hub_settings())

    # By default the hub would pass on no message with $expand, to hold a backfilled event against.
    check_queries(stage, server, new_hub("queries", backfill=True, STA_RAW_MESSAGES="keep"))
    check_burst(stage, server, database, new_hub("burst_on", backfill=True), backfill=True)
    check_burst(stage, server, database, new_hub("burst_off", backfill=False), backfill=False)


def arrivals(callback: Callback, backfilled: bool) -> list[dict[str, Any]]:
    """The events that came with X-Hub-Backfill, or those that came without."""
    mark = "true" if backfilled else None
    pairs = zip(callback.events(), callback.deliveries, strict=False)
    return [event for event, delivery in pairs if delivery.headers["X-Hub-Backfill"] == mark]


def repeated(callback: Callback) -> list[int]:
    """The Observations that came under more than one Webhook-Id. None is ever corrected here."""
    webhook_ids = defaultdict(set)
    for event, delivery in zip(callback.events(), callback.deliveries, strict=False):
        webhook_ids[event["@iot.id"]].add(delivery.headers["Webhook-Id"])
    return [observation for observation, ids in webhook_ids.items() if len(ids) > 1]


def await_mqtt(server: frost.Frost, observations: str, callbacks: list[Callback], probe: str) -> None:
    """Creates Observations until MQTT brings one to each callback, behind all that the hub had before."""

    def flows() -> bool:
        server.create(observations, {"result": probe, "phenomenonTime": LATE})
        return all(probe in [event["result"] for event in arrivals(each, backfilled=False)] for each in callbacks)

    until("an event by MQTT on every topic", flows, seconds=120, pause=0.5)


def shape(event: dict[str, Any]) -> object:
    """The event without the values that change from one Observation to the next."""
    event = {**event, "@iot.id": type(event["@iot.id"]).__name__, "result": None}
    if "Datastream" in event:
        event["Datastream"] = {**event["Datastream"], "phenomenonTime": None}
        # With $expand, FROST has this link over HTTP but not over MQTT.
        event.pop("FeatureOfInterest@iot.navigationLink", None)
    text = json.dumps(event)
    return json.loads(re.sub(r"Observations\(\d+\)", "Observations(id)", text))


def check_queries(stage: Stage, server: frost.Frost, hub: Hub) -> None:
    observations = f"{server.create_datastream('Température')}/Observations"
    server.create(observations, {"result": "before the subscription", "phenomenonTime": LATE})
    callbacks = {name: Callback(stage, hub, observations + query) for name, query in QUERIES.items()}
    await_mqtt(server, observations, list(callbacks.values()), "probe")

    # FROST forgets the hub's session, so MQTT cannot bring these.
    hub.process.stop()
    server.process.stop()
    server.start()
    for result, moment in [(1, LATE), (2, EARLY), (3, LATE)]:
        server.create(observations, {"result": result, "phenomenonTime": moment})
    hub.start()

    def recovered(name: str) -> list[dict[str, Any]]:
        until("result 3", lambda: 3 in [event["result"] for event in callbacks[name].events()])
        return [event for event in arrivals(callbacks[name], backfilled=True) if event["result"] != "probe"]

    with stage.check("missed Observations arrive marked and in order, and none from before the subscription"):
        expect([event["result"] for event in recovered("plain")], [1, 2, 3])
    with stage.check(f"backfill honours $filter={FILTER}"):
        expect([event["result"] for event in recovered("$filter")], [1, 3])
    with stage.check("backfill honours $select"):
        expect([set(event) for event in recovered("$select")], [{"@iot.id", "result"}] * 3)
    with stage.check("backfill honours $expand"):
        expect([event.get("Datastream", {}).get("name") for event in recovered("$expand")], ["Température"] * 3)
    for name, callback in callbacks.items():
        but = ", but for one navigation link" if name == "$expand" else ""
        with stage.check(f"{name}: a backfilled event has the shape of MQTT's{but}"):
            expect([shape(event) for event in recovered(name)[-1:]], [shape(arrivals(callback, backfilled=False)[0])])
    with stage.check("on no topic does an Observation arrive under two ids"):
        expect({name: repeated(each) for name, each in callbacks.items()}, {name: [] for name in callbacks})
    hub.process.stop()


def check_burst(stage: Stage, server: frost.Frost, database: Postgres, hub: Hub, backfill: bool) -> None:
    datastream = server.create_datastream("Burst")
    datastream_id, observations = int(datastream.rpartition("(")[2].rstrip(")")), f"{datastream}/Observations"
    callback = Callback(stage, hub, observations)
    await_mqtt(server, observations, [callback], "first probe")

    started = time.monotonic()
    burst = Burst(stage, server, datastream_id, BURST)
    burst.await_share(0.3)
    server.process.stop()
    server.start()
    burst.await_share(0.6)
    hub.process.stop(signal.SIGKILL)
    burst.await_share(0.7)
    hub.start()
    burst.await_share(1)
    seconds = time.monotonic() - started

    query = f'SELECT "ID" FROM "OBSERVATIONS" WHERE "DATASTREAM_ID" = {datastream_id} AND "RESULT_NUMBER" IS NOT NULL'
    stored = {int(row) for row in database.sql("frost", query).split()}
    if len(stored) < BURST:
        raise Failure(f"FROST accepted {BURST} Observations, but its database has {len(stored)}")

    def count(events: list[dict[str, Any]]) -> Counter[int]:
        return Counter(event["@iot.id"] for event in events if event["@iot.id"] in stored)

    if backfill:
        with stage.check("every Observation of the burst arrives, with FROST restarted and the hub killed"):
            until("all of them", lambda: len(count(callback.events())) == len(stored), seconds=120, pause=0.5)
    await_mqtt(server, observations, [callback], "last probe")
    hub.process.stop()

    arrived, marked = count(callback.events()), count(arrivals(callback, backfilled=True))
    with stage.check("some of them came by backfill" if backfill else "with STA_BACKFILL=false, none is backfilled"):
        expect(bool(marked), backfill)
    with stage.check(f"backfill {'on' if backfill else 'off'}: no Observation arrives under two ids"):
        expect(repeated(callback)[:10], [])
    stage.note(
        f"backfill {'on' if backfill else 'off'}: {len(arrived)} of the {len(stored)} stored in {seconds:.0f} s "
        f"arrived, {len(marked)} with X-Hub-Backfill, {sum(times > 1 for times in arrived.values())} more than once "
        f"({len(repeated(callback))} under different ids)"
    )
