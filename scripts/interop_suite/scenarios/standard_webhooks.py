"""The Standard Webhooks project's own library verifies deliveries."""

import base64
import json
import secrets

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from interop_suite.support import mosquitto
from interop_suite.support.callback import Callback
from interop_suite.support.hub import Hub
from interop_suite.support.publisher import serve_publisher
from interop_suite.support.stage import Stage, expect, free_port, until
from interop_suite.support.web import Request

PROGRAMS = mosquitto.PROGRAMS
TOPIC = "v1.1/Observations"


def new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def verify(secret: str, delivery: Request) -> object:
    """The event, or the library's objection."""
    try:
        return Webhook(secret).verify(delivery.body, dict(delivery.headers.items()))
    except WebhookVerificationError as error:
        return str(error)


def play(stage: Stage) -> None:
    broker, port = mosquitto.Mosquitto(stage), free_port()
    root = serve_publisher(stage, f"http://127.0.0.1:{port}/api/subscriptions")
    hub = Hub(stage, port, STA_ROOT_URL=root, STA_MQTT_URL=broker.url)
    callback = Callback(stage, hub, f"{root}/{TOPIC}", new_secret())
    events = [{"result": 20.5}, {"result": "21 °C"}]
    for event in events:
        broker.publish(TOPIC, json.dumps(event, ensure_ascii=False))
    until("the deliveries", lambda: len(callback.deliveries) >= len(events))

    with stage.check("the library verifies deliveries with the whsec_ secret"):
        expect([verify(callback.secret, delivery) for delivery in callback.deliveries], events)
    with stage.check("the library refuses them with another secret"):
        expect({str(verify(new_secret(), each)) for each in callback.deliveries}, {"No matching signature found"})
    with stage.check("the same deliveries carry a valid X-Hub-Signature"):
        expect(callback.events(), events)
