"""What the hub reads over HTTP from a real FROST-Server, both with their default settings."""

import time
from datetime import UTC, datetime, timedelta

from interop_suite.support import frost
from interop_suite.support.callback import Callback
from interop_suite.support.frost import Frost
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Failure, Stage, expect, until

PROGRAMS = frost.PROGRAMS
IDLE_TOPICS = 50
IDLE_SECONDS = 30
COMPARISON_SECONDS = 120


def play(stage: Stage) -> None:
    database = Postgres(stage)

    def new_hub(name: str, settings: dict[str, str]) -> Hub:
        return Hub(stage, None, DATABASE_URL=database.create_database(name), **settings)

    server = Frost(stage, database, {})
    hub = new_hub("mqtt", server.hub_settings())
    with stage.check("a $filter topic gets each match within 5 s, although FROST's broker does not filter"):
        check_filter(stage, server, hub)
    with stage.check("hub.history sends FROST's own Observations, oldest first and marked, and then live ones"):
        check_history(stage, server, hub)
    with stage.check(f"when idle, with {IDLE_TOPICS} more topics, the hub asks FROST at most once a second"):
        check_idle_requests(stage, server, hub)
    hub.process.stop()

    with stage.check("with kind=poll and no broker, a new Observation arrives"):
        hub = new_hub("poll", {"STA_KIND": "poll", "STA_ROOT_URL": server.root_url, "STA_DISCOVERY": "exists"})
        check_polling(stage, server, hub)
    hub.process.stop()
    server.process.stop()

    server = Frost(stage, database, {"plugins.coreModel.idType": "UUID"}, name="frost_uuid")
    hub = new_hub("uuid", server.hub_settings())
    with stage.check(f"with UUIDs, a create, an update and a delete that MQTT missed arrive in {COMPARISON_SECONDS} s"):
        check_uuids(stage, server, hub)


def results(callback: Callback) -> list[object]:
    return [event["result"] for event in callback.events()]


def await_deliveries(callback: Callback, count: int, seconds: float) -> None:
    until(f"delivery {count}", lambda: len(callback.deliveries) >= count, seconds)


def days_ago(days: float) -> str:
    return (datetime.now(UTC) - timedelta(days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def check_filter(stage: Stage, server: Frost, hub: Hub) -> None:
    observations = f"{server.create_datastream('Filtered')}/Observations"
    callback = Callback(stage, hub, server.url("Observations?$filter=result gt 3"))
    delays = []
    for count, level in enumerate([4, 5, 6], start=1):
        server.create(observations, {"result": 1})
        server.create(observations, {"result": level})
        stored_at = time.monotonic()
        await_deliveries(callback, count, seconds=5)
        delays.append(time.monotonic() - stored_at)
    stage.note(f"the slowest match took {max(delays):.1f} s")
    expect(results(callback), [4, 5, 6])


def check_history(stage: Stage, server: Frost, hub: Hub) -> None:
    observations = f"{server.create_datastream('Historical')}/Observations"
    # Newest first, so that the order of their ids is not that of their times.
    for age in range(1, 41):
        server.create(observations, {"result": -age, "phenomenonTime": days_ago(age)})
    month = Callback(stage, hub, observations, history=days_ago(30.5))
    latest = Callback(stage, hub, observations, history="latest")
    live = Callback(stage, hub, observations)
    server.create(observations, {"result": 0})
    for callback, past in [(month, list(range(-30, 0))), (latest, [-1]), (live, [])]:
        await_deliveries(callback, len(past) + 1, seconds=30)
        expect(results(callback), [*past, 0])
        marks = [delivery.headers["X-Hub-History"] for delivery in callback.deliveries]
        expect(marks, ["true"] * len(past) + [None])


def check_idle_requests(stage: Stage, server: Frost, hub: Hub) -> None:
    for number in range(IDLE_TOPICS):
        Callback(stage, hub, f"{server.create_datastream(f'Idle {number}')}/Observations")
    # Each new topic costs a few requests at first.
    time.sleep(10)
    before = server.requests_from_hubs()
    time.sleep(IDLE_SECONDS)
    asked = server.requests_from_hubs() - before
    stage.note(f"{asked} requests in {IDLE_SECONDS} idle seconds")
    # With none at all, either the count is broken or the hub has stopped looking.
    if not 0 < asked <= IDLE_SECONDS:
        raise Failure(f"it asked {asked} times in {IDLE_SECONDS} s")


def check_polling(stage: Stage, server: Frost, hub: Hub) -> None:
    observations = f"{server.create_datastream('Polled')}/Observations"
    server.create(observations, {"result": "before the subscription"})
    callback = Callback(stage, hub, observations)
    server.create(observations, {"result": 1})
    await_deliveries(callback, 1, seconds=15)
    expect(results(callback), [1])


def check_uuids(stage: Stage, server: Frost, hub: Hub) -> None:
    observations = f"{server.create_datastream('Random')}/Observations"
    server.create(observations, {"result": 0})
    callback = Callback(stage, hub, observations, changes="create,update,delete")
    for result in [1, 2]:
        server.create(observations, {"result": result})
        await_deliveries(callback, result, seconds=COMPARISON_SECONDS)
    expect(results(callback), [1, 2])
    corrected, deleted = [event["@iot.id"] for event in callback.events()]

    # FROST publishes nothing of what is written to its tables directly.
    columns = '"DATASTREAM_ID", "FEATURE_ID", "PHENOMENON_TIME_START", "PHENOMENON_TIME_END", "RESULT_TYPE"'
    server.sql(
        f"""INSERT INTO "OBSERVATIONS" ({columns}, "RESULT_NUMBER", "RESULT_STRING")
              SELECT {columns}, 3, '3' FROM "OBSERVATIONS" WHERE "ID" = '{corrected}';
            UPDATE "OBSERVATIONS" SET "RESULT_NUMBER" = 10, "RESULT_STRING" = '10' WHERE "ID" = '{corrected}';
            DELETE FROM "OBSERVATIONS" WHERE "ID" = '{deleted}'"""
    )
    created = server.sql('SELECT "ID" FROM "OBSERVATIONS" WHERE "RESULT_NUMBER" = 3')
    await_deliveries(callback, 5, seconds=COMPARISON_SECONDS)
    pairs = zip(callback.events(), callback.deliveries, strict=False)
    changes = [(delivery.headers["X-Hub-Change"], event["@iot.id"]) for event, delivery in pairs]
    expect(sorted(changes[2:]), [("create", created), ("delete", deleted), ("update", corrected)])
