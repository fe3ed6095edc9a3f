"""Messages published over AMQP to a topic exchange arrive at callbacks, by way of RabbitMQ's MQTT plugin."""

import json
import signal

from interop_suite.support import rabbitmq
from interop_suite.support.callback import Callback
from interop_suite.support.hub import Hub
from interop_suite.support.stage import Stage, expect, free_port, until

PROGRAMS = rabbitmq.PROGRAMS
# Each topic's routing key. The plugin turns every / into a dot.
ROUTING_KEYS = {
    "s3i:thing-1.newMeasurement": "s3i:thing-1.newMeasurement",
    "v1.1/Things": "v1.1.Things",
    "plant/line-1": "plant.line-1",
}


def play(stage: Stage) -> None:
    broker = rabbitmq.RabbitMq(stage, "eventExchange")
    # Nothing listens there: the root only names the topics.
    root = f"http://127.0.0.1:{free_port()}/events"
    hub = Hub(
        stage,
        STA_ROOT_URL=root,
        STA_MQTT_URL=broker.mqtt_url,
        STA_MQTT_USER=rabbitmq.USER,
        STA_MQTT_PASSWORD=rabbitmq.PASSWORD,
        STA_DISCOVERY="none",
        HUB_PUBLIC_TOPICS=root,
    )
    stage.note(f"the hub is connected with {hub.items('publishers')[0]['detail']}")
    callbacks = {topic: Callback(stage, hub, f"{root}/{topic}") for topic in ROUTING_KEYS}

    def publish(number: int) -> None:
        for key in ROUTING_KEYS.values():
            broker.publish(key, json.dumps({"key": key, "number": number}))

    def expect_up_to(topic: str, last: int) -> None:
        events = callbacks[topic].events
        until(f"message {last} on {topic}", lambda: last in [event["number"] for event in events()])
        # After a kill, the hub may repeat what it has just delivered.
        firsts = list(dict.fromkeys((event["key"], event["number"]) for event in events()))
        expect(firsts, [(ROUTING_KEYS[topic], number) for number in range(1, last + 1)])

    publish(1)
    publish(2)
    for topic, key in ROUTING_KEYS.items():
        with stage.check(f"the topic {topic} gets the messages for {key} and no others, signed and in order"):
            expect_up_to(topic, 2)
    with stage.check("what is published while the hub is dead arrives after its restart"):
        hub.process.stop(signal.SIGKILL)
        publish(3)
        hub.start()
        for topic in ROUTING_KEYS:
            expect_up_to(topic, 3)
