"""Observations created over HTTP on a real FROST-Server arrive at callbacks, signed."""

import json
from typing import Any
from urllib.parse import quote

from interop_suite.support import frost
from interop_suite.support.callback import Callback
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Stage, expect, until
from interop_suite.support.web import call

PROGRAMS = frost.PROGRAMS
SETTINGS = {
    "mqtt.allowFilter": "true",
    "mqtt.SubscribeMessageQueueSize": "10000",
    "bus.queueSize": "10000",
    # With one thread each, events keep their order, so a later one proves that an earlier one was left out.
    "mqtt.SubscribeThreadPoolSize": "1",
    "bus.workerPoolSize": "1",
}
# That is 10:00 UTC. Were the offset lost, the filter would leave out LATE as well.
FILTER = "phenomenonTime gt 2024-06-01T12:00:00+02:00"
EARLY, LATE = "2024-06-01T09:30:00Z", "2024-06-01T10:30:00Z"
QUERIES = {
    "plain": "",
    "$select": "?$select=id,result",
    "$expand": "?$expand=Datastream",
    "$filter": f"?$filter={quote(FILTER, safe=':')}",
}


def play(stage: Stage) -> None:
    database = Postgres(stage)
    server = frost.Frost(stage, database, SETTINGS)
    hub = Hub(
        stage,
        DATABASE_URL=database.create_database("hub"),
        STA_ROOT_URL=server.root_url,
        STA_MQTT_URL=server.mqtt_url,
        STA_DISCOVERY="exists",
    )
    stage.note(f"the hub is connected with {hub.items('publishers')[0]['detail']}")
    observations = f"{server.create_datastream('Température')}/Observations"
    callbacks = {name: Callback(stage, hub, observations + query) for name, query in QUERIES.items()}

    def observe(result: object, time: str = LATE) -> dict[str, Any]:
        url = server.create(observations, {"result": result, "phenomenonTime": time})
        return dict(json.loads(call("GET", url).require(200).body))

    def await_flow(probe: str) -> None:
        """FROST acknowledges a topic before it publishes on it, so only an arrival shows that it does."""

        def flows() -> bool:
            observe(probe)
            return all(probe in [event["result"] for event in each.events()] for each in callbacks.values())

        until("a first event on every topic", flows, seconds=90, pause=0.5)

    def received(name: str, last: dict[str, Any]) -> list[dict[str, Any]]:
        """The events other than probes, once `last` is among them."""
        events = callbacks[name].events
        until(f"result {last['result']}", lambda: last["result"] in [event["result"] for event in events()])
        return [event for event in events() if not isinstance(event["result"], str)]

    def core(events: list[dict[str, Any]]) -> list[tuple[object, ...]]:
        return [(event["@iot.id"], event["phenomenonTime"], event["result"]) for event in events]

    await_flow("first probe")
    first, early, last = created = [observe(20.5), observe(21, EARLY), observe(22.25)]
    with stage.check("Observations arrive signed and in order"):
        expect(core(received("plain", last)), core(created))
    with stage.check("$select delivers only the selected fields"):
        expect(received("$select", last), [{key: each[key] for key in ("@iot.id", "result")} for each in created])
    with stage.check("$expand delivers the Datastream with each Observation"):
        events = received("$expand", last)
        expect(core(events), core(created))
        expect({event.get("Datastream", {}).get("name") for event in events}, {"Température"})
    with stage.check(f"$filter={FILTER} leaves out the Observation of {early['phenomenonTime']}"):
        expect(core(received("$filter", last)), core([first, last]))

    with stage.check("/readyz fails while FROST is down"):
        server.process.stop()
        until("the hub to notice", lambda: not hub.is_ready())
    with stage.check("every topic flows again after FROST is restarted, with no new subscription request"):
        server.start()
        await_flow("second probe")
        after = observe(23.5)
        for name in QUERIES:
            wanted = [first, last, after] if name == "$filter" else [*created, after]
            expect([event["result"] for event in received(name, after)], [each["result"] for each in wanted])
