"""The Rust tests' stand-in for FROST-Server answers and publishes as the real one does."""

import os
import subprocess

from interop_suite.support import frost, mosquitto
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Failure, Stage

PROGRAMS = [*frost.PROGRAMS, *mosquitto.PROGRAMS]
TEST = "stand_in::against_frost::it_answers_and_publishes_as_frost_does"


def play(stage: Stage) -> None:
    server = frost.Frost(stage, Postgres(stage), {"plugins.multiDatastream.enable": "true"})
    addresses = {"TEST_FROST_URL": server.root_url, "TEST_FROST_MQTT_PORT": str(server.mqtt_port)}
    command = ["cargo", "test", "--locked", "--quiet", "--test", "it", "--", "--ignored", "--exact", TEST]
    with stage.check("the stand-in and FROST give the same answers and messages for the same data"):
        done = subprocess.run(command, env=os.environ | addresses, capture_output=True, text=True)
        # Cargo also succeeds if no test has that name.
        if done.returncode or " 1 passed" not in done.stdout:
            raise Failure(done.stdout or done.stderr)
