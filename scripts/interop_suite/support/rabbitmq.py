"""A throwaway RabbitMQ node with its MQTT plugin."""

import re
from pathlib import Path

import pika  # type: ignore[import-not-found]

from interop_suite.support.process import Process, is_listening
from interop_suite.support.stage import Stage, free_port

PROGRAMS = ["rabbitmq-server:rabbitmq-server:rabbitmq-server", "epmd:erlang-base:erlang"]
# What Debian puts on PATH is a wrapper that switches to the system's own node.
DEBIAN_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
USER, PASSWORD = "interop", "interop-password"


class RabbitMq:
    def __init__(self, stage: Stage, exchange: str) -> None:
        """Declares the topic exchange, and has the MQTT plugin use it."""
        amqp_port, mqtt_port, epmd_port = free_port(), free_port(), free_port()
        self.mqtt_url = f"mqtt://127.0.0.1:{mqtt_port}"
        self._exchange = exchange
        home = stage.folder / "rabbitmq"
        home.mkdir()
        (home / "plugins").write_text("[rabbitmq_mqtt].\n")
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{amqp_port}\n"
            f"default_user = {USER}\n"
            f"default_pass = {PASSWORD}\n"
            f"mqtt.listeners.tcp.1 = 127.0.0.1:{mqtt_port}\n"
            f"mqtt.exchange = {exchange}\n"
            "mqtt.allow_anonymous = false\n"
        )
        erlang = {
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        # Otherwise Erlang starts an epmd that outlives the node.
        Process(stage, "epmd", ["epmd"], erlang).start(lambda: is_listening(epmd_port))
        node = {
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "RABBITMQ_NODENAME": "interop@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(home / "absent"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(home / "absent.config"),
            "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(home / "data"),
            "RABBITMQ_LOG_BASE": str(home / "log"),
            "RABBITMQ_LOGS": "-",
        }
        server = DEBIAN_SERVER if DEBIAN_SERVER.exists() else "rabbitmq-server"
        self.process = Process(stage, "rabbitmq", [server], erlang | node)
        self.process.start(lambda: is_listening(amqp_port) and is_listening(mqtt_port), seconds=120)
        stage.note(", ".join(re.findall(r"Starting (RabbitMQ \S+ on Erlang \S+)", self.process.log.read_text())))

        credentials = pika.PlainCredentials(USER, PASSWORD)
        parameters = pika.ConnectionParameters("127.0.0.1", amqp_port, credentials=credentials, heartbeat=0)
        self._channel = stage.enter_context(pika.BlockingConnection(parameters)).channel()
        self._channel.confirm_delivery()
        self._channel.exchange_declare(exchange, "topic", durable=True)

    def publish(self, routing_key: str, payload: str) -> None:
        """Over AMQP, as a persistent message. Returns once the broker has confirmed it."""
        properties = pika.BasicProperties(content_type="application/json", delivery_mode=2)
        self._channel.basic_publish(self._exchange, routing_key, payload.encode(), properties)
