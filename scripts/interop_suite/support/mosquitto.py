"""A throwaway Mosquitto."""

from interop_suite.support.process import Process, is_listening, run
from interop_suite.support.stage import Stage, free_port

PROGRAMS = ["mosquitto:mosquitto:mosquitto", "mosquitto_pub:mosquitto-clients:mosquitto"]


class Mosquitto:
    def __init__(self, stage: Stage) -> None:
        self._port = free_port()
        self.url = f"mqtt://127.0.0.1:{self._port}"
        settings = stage.folder / "mosquitto.conf"
        settings.write_text(f"listener {self._port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
        self.process = Process(stage, "mosquitto", ["mosquitto", "-c", settings])
        self.process.start(lambda: is_listening(self._port))

    def publish(self, topic: str, payload: str) -> None:
        run(["mosquitto_pub", "-h", "127.0.0.1", "-p", str(self._port), "-q", "1", "-t", topic, "-m", payload])
