"""A soak from its start to its end."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from interop_suite.scenarios.soak import audit, tables
from interop_suite.scenarios.soak.crashes import Crashes
from interop_suite.scenarios.soak.mirrors import Mirrors
from interop_suite.scenarios.soak.plan import Plan
from interop_suite.scenarios.soak.subscribers import Subscribers
from interop_suite.scenarios.soak.writer import Writer
from interop_suite.support import frost
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Stage, expect

DATASTREAMS_OF_A_THING = 50
WIDE_TOPICS = [tables.OBSERVATIONS, tables.OBSERVATIONS, tables.ALARMS, tables.SHAPED, tables.THINGS, tables.LOCATIONS]


def play(stage: Stage) -> None:
    plan = Plan.from_environment()
    stage.note(f"SOAK_SEED={plan.seed} SOAK_SECONDS={plan.seconds} SOAK_DATASTREAMS={plan.datastreams}")
    server = frost.Frost(stage, Postgres(stage, "frost-postgres"), {})
    # The first entity of each table. No subscriber may hear of these.
    server.create(f"{server.create_datastream('Older')}/Observations", {"result": tables.ALARM_LEVEL + 1})
    store = Postgres(stage, "hub-postgres")
    hub = Hub(stage, None, DATABASE_URL=store.create_database("hub"), **server.hub_settings())

    started = time.monotonic()
    subscribers = Subscribers(stage, hub, server)
    subscribers.add(WIDE_TOPICS)
    datastreams = create_datastreams(server, plan.datastreams)
    subscribers.add([tables.observations_of(datastream) for datastream in datastreams])
    stage.note(f"{len(subscribers.all)} subscribers and their Datastreams took {time.monotonic() - started:.0f} s")

    mirrors = Mirrors(stage, server, hub, store)
    expect(mirrors.run(), [])

    started = time.monotonic()
    writer = Writer(plan, server, datastreams)
    crashes = Crashes(plan, server, hub, store)
    write_through_crashes(stage, writer, crashes)
    last_write = datetime.now(UTC)
    deadline = last_write + timedelta(seconds=plan.settle_seconds)
    stage.note(f"writes in {time.monotonic() - started:.0f} s: {listed(writer.done)}; {writer.interrupted} interrupted")
    stage.note(f"crashes: {listed(crashes.done)}")

    def note_delay(what: str) -> None:
        stage.note(f"{what} {(datetime.now(UTC) - last_write).total_seconds():.0f} s after the last write")

    stored = tables.read(server)
    counts = [f"{len(stored[each])} {each.path}" for each in [tables.OBSERVATIONS, tables.THINGS, tables.LOCATIONS]]
    stage.note(f"FROST holds {', '.join(counts)}")
    with stage.check(f"within {plan.settle_seconds} s, each subscriber's copy equals FROST's tables"):
        audit.await_equality(subscribers, stored, deadline)
        note_delay("the copies were equal")
    with stage.check(f"within {plan.settle_seconds} s, checked_through passes the last write"):
        audit.await_checked_through(hub, last_write, deadline)
        note_delay("checked_through had passed it")
    with stage.check("websub-hub verify finds nothing missing, changed or deleted"):
        audit.verify(stage, hub)
    with stage.check("the copies are still equal after that"):
        audit.require_none(audit.differences(subscribers, stored))

    repeats = audit.repeats(subscribers, writer.restored)
    stage.note(f"deliveries: {listed(subscribers.deliveries)}; {subscribers.backfilled} with X-Hub-Backfill")
    stage.note(f"{len(repeats)} entities repeated under another Webhook-Id")
    stage.note(f"the hub sent FROST {server.requests_from_hubs()} requests")
    with stage.check("no version of an entity came under two Webhook-Ids, unless it was stored twice"):
        audit.require_none(repeats)
    with stage.check("every delivery is signed, a retry has the same bytes, and no subscription was ended"):
        expect(subscribers.complaints[:5], [])
    mirrors.play(plan.settle_seconds)


def create_datastreams(server: frost.Frost, count: int) -> list[int]:
    for first in range(0, count, DATASTREAMS_OF_A_THING):
        numbers = range(first, min(first + DATASTREAMS_OF_A_THING, count))
        datastreams = [frost.datastream(f"Gauge {number}") for number in numbers]
        server.create(server.url("Things"), {**frost.thing(f"Station {first}"), "Datastreams": datastreams})
    return tables.ids(server, "DATASTREAMS", '"ID" > 1')


def write_through_crashes(stage: Stage, writer: Writer, crashes: Crashes) -> None:
    crashes_are_over = threading.Event()
    stage_is_over = threading.Event()
    stage.callback(stage_is_over.set)
    writing = ThreadPoolExecutor(max_workers=1).submit(writer.run, crashes_are_over, stage_is_over)
    crashes.run()
    crashes_are_over.set()
    writing.result()


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in sorted(counts.items()))
