"""The CloudEvents project's own SDK reads deliveries."""

import json

from cloudevents.http import from_http, from_json

from interop_suite.support import mosquitto
from interop_suite.support.callback import Callback
from interop_suite.support.hub import Hub
from interop_suite.support.publisher import serve_publisher
from interop_suite.support.stage import Stage, expect, free_port, until

PROGRAMS = mosquitto.PROGRAMS
TOPIC = "v1.1/Observations"


def play(stage: Stage) -> None:
    broker, port = mosquitto.Mosquitto(stage), free_port()
    root = serve_publisher(stage, f"http://127.0.0.1:{port}/api/subscriptions")
    hub = Hub(stage, port, STA_ROOT_URL=root, STA_MQTT_URL=broker.url)
    topic = f"{root}/{TOPIC}"
    single = Callback(stage, hub, topic, format="cloudevents")
    batched = Callback(stage, hub, topic, format="cloudevents", batch_size="10", min_interval="1s")
    published = [{"result": 20.5}, {"result": "21 °C"}, {"result": None}]
    for event in published:
        broker.publish(TOPIC, json.dumps(event, ensure_ascii=False))

    def items() -> list[object]:
        return [item for delivery in batched.deliveries for item in json.loads(delivery.body)]

    until("the deliveries", lambda: min(len(single.deliveries), len(items())) >= len(published))

    with stage.check("the SDK reads each delivery as a structured event"):
        events = [from_http(dict(each.headers.items()), each.body) for each in single.deliveries]
        expect([event.data for event in events], published)
        expect([event["id"] for event in events], [each.headers["Webhook-Id"] for each in single.deliveries])
        expect({(event["specversion"], event["source"]) for event in events}, {("1.0", topic)})
    # The SDK has no reader for a whole batch.
    with stage.check("the SDK reads each item of a batch as the same event"):
        expect([from_json(json.dumps(item)) for item in items()], events)
        expect({each.headers["Content-Type"] for each in batched.deliveries}, {"application/cloudevents-batch+json"})
