"""The Compose files in containers: the first tries, an upgrade, and three nodes."""

import json
import os
import secrets
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from interop_suite.scenarios import compose_parts
from interop_suite.support import frost, mosquitto
from interop_suite.support.containers import Deployment, has_engine, open_to_containers
from interop_suite.support.downloads import CHECKOUT
from interop_suite.support.postgres import Postgres
from interop_suite.support.process import run
from interop_suite.support.stage import Stage, expect, free_port, until
from interop_suite.support.web import call

PROGRAMS = [*frost.PROGRAMS, *mosquitto.PROGRAMS] if has_engine() else compose_parts.PROGRAMS
RELEASE_0_2_0 = "c19ae02"
MQTT_TOPIC = "v1.1/Observations"
TOPIC = f"http://localhost:8080/FROST-Server/{MQTT_TOPIC}"
DOCKER_NETWORKS = "10.0.0.0/8,172.16.0.0/12,192.168.0.0/16"


def play(stage: Stage) -> None:
    if not has_engine():
        stage.note("there is no Docker engine, so only the parts are run")
        compose_parts.play(stage)
        return
    # Without the checkout's own .env.
    left_out = shutil.ignore_patterns(".env", ".git", "target")
    folder = shutil.copytree(CHECKOUT, stage.folder / "checkout", ignore=left_out) / "docker"
    image = os.environ.get("COMPOSE_IMAGE") or temporary_image(stage)
    for check in check_first_try, check_following, check_demo, check_upgrade, check_three_nodes:
        with Deployment(stage, folder, image) as deployment:
            check(stage, deployment)


def temporary_image(stage: Stage) -> str:
    name = f"websub-hub-interop:{secrets.token_hex(4)}"
    stage.callback(run, ["docker", "rmi", "--force", name])
    return name


def check_first_try(stage: Stage, deployment: Deployment) -> None:
    with stage.check("`up` without a .env gives a hub that is ready, with a console, sealed secrets and a token"):
        deployment.up()
        tokens = deployment.console()
        expect(tokens["console"], f"http://localhost:{deployment.port}/console")
        deployment.get("/ops/subscriptions", tokens["ops_token"]).require(200)
        deployment.get(f"/api/stream?topic={TOPIC}").require(401)
        checks = json.loads(deployment.hub("check", "--json"))["checks"]
        expect([check for check in checks if check["verdict"] != "ok"], [])

    with stage.check("the secrets outlast `down`, and a sibling container gets its deliveries"):
        deployment.compose("down")
        deployment.write_env(CALLBACK_ALLOWED_NETS=DOCKER_NETWORKS)
        deployment.up()
        expect(deployment.console(), tokens)
        sibling = deployment.subscribe_sibling(deployment.image, TOPIC, tokens["subscribe_token"])
        deployment.publish(MQTT_TOPIC, range(10))
        sibling.receives(range(10))

    with stage.check("a dump that is restored with its secret key alone keeps its subscription"):
        [key] = [line for line in deployment.hub("console", "--env").split() if line.startswith("HUB_SECRET_KEY=")]
        dump = stage.folder / "hub.dump"
        deployment.compose("exec", "-T", "postgres", "pg_dump", "-U", "websub", "-Fc", "-f", "/tmp/dump", "websub")
        deployment.compose("cp", "postgres:/tmp/dump", str(dump))
        deployment.compose("down", "--volumes")
        deployment.write_env(CALLBACK_ALLOWED_NETS=DOCKER_NETWORKS, HUB_SECRET_KEY=key.partition("=")[2])
        deployment.compose("up", "--detach", "--wait", "postgres")
        deployment.compose("cp", str(dump), "postgres:/tmp/dump")
        deployment.compose("exec", "-T", "postgres", "pg_restore", "-U", "websub", "-d", "websub", "-1", "/tmp/dump")
        deployment.up()
        expect(deployment.console()["subscribe_token"], tokens["subscribe_token"])
        token = deployment.console()["ops_token"]
        until("the broker's subscription", lambda: b'"subscribed"' in deployment.get("/ops/topics", token).body)
        deployment.publish(MQTT_TOPIC, range(10, 20))
        sibling.receives(range(20))


def check_following(stage: Stage, deployment: Deployment) -> None:
    server = frost.Frost(stage, Postgres(stage), {})
    observations = f"{server.create_datastream('gauge')}/Observations"
    open_to_containers(stage, deployment.image, urlsplit(server.root_url).port or 80)
    deployment.write_env(CALLBACK_ALLOWED_NETS=DOCKER_NETWORKS)

    with stage.check("STA_ROOT_URL alone follows a FROST on this machine whose broker is out of reach"):
        deployment.up(STA_ROOT_URL=server.root_url)
        deployment.logs("The hub polls the server")
        sibling = deployment.subscribe_sibling(deployment.image, observations, deployment.console()["subscribe_token"])
        server.create(observations, {"result": 0})
        sibling.receives(range(1))

    with stage.check("it finds the broker once that answers"):
        open_to_containers(stage, deployment.image, server.mqtt_port)
        deployment.logs(f"Its broker is mqtt://host.docker.internal:{server.mqtt_port}")
        server.create(observations, {"result": 1})
        sibling.receives(range(2))

    with stage.check("an `up` without the variable goes on following"):
        deployment.up()
        server.create(observations, {"result": 2})
        sibling.receives(range(3))
        expect(f"host.docker.internal:{server.mqtt_port}" in deployment.hub("check"), True)

    with stage.check("a mistyped URL is not ready, and an empty one goes back to the bundled broker"):
        deployment.compose("up", "--detach", STA_ROOT_URL=f"{server.root_url}x")
        deployment.logs("answers 404")
        until("the reason", lambda: b"STA_ROOT_URL" in deployment.get("/readyz").body)
        deployment.up(STA_ROOT_URL="")
        deployment.logs("mqtt://mosquitto:1883")
    server.process.stop()


def check_demo(stage: Stage, deployment: Deployment) -> None:
    with stage.check("`up demo` runs the demo, after a `down` too"):
        port = free_port()
        for command in ["up", "--detach", "demo"], ["stop", "demo"], ["down"], ["up", "--detach", "demo"]:
            deployment.compose(*command, DEMO_PORT=str(port))
        until("the demo", lambda: call("GET", f"http://127.0.0.1:{port}/feeds/default").status == 200)
        until("a delivery", lambda: "signature ok" in deployment.compose("logs", "demo"), pause=0.5)
        expect(deployment.compose("ps", "--services").split(), ["demo"])


def check_upgrade(stage: Stage, deployment: Deployment) -> None:
    folder = deployment.folder
    with stage.check("a deployment of 0.2.0 keeps its .env, its password, its subscription and its backlog"):
        deployment.folder = old_files(stage)
        deployment.write_env(
            COMPOSE_PROFILES="mosquitto",
            MOSQUITTO_PORT=str(free_port()),
            STA_DISCOVERY="none",
            HUB_OPS_TOKEN=secrets.token_hex(16),
            HUB_SECRET_KEY="",
            POSTGRES_PASSWORD="",
            HUB_PUBLIC_TOPICS=TOPIC,
            CALLBACK_ALLOWED_NETS=DOCKER_NETWORKS,
        )
        built = f"{deployment.name}-hub"
        run(["docker", "tag", old_image(stage, deployment.folder.parent), built])
        stage.callback(run, ["docker", "rmi", "--force", built])
        deployment.up()
        expect(deployment.hub("--version").split(), ["websub-hub", "0.2.0"])
        sibling = deployment.subscribe_sibling(built, TOPIC, None)
        deployment.publish(MQTT_TOPIC, range(5))
        sibling.receives(range(5))
        deployment.hub("subscriptions", "pause", "1")
        deployment.publish(MQTT_TOPIC, range(5, 10))

        shutil.move(deployment.folder / ".env", folder)
        deployment.folder = folder
        deployment.up()
        expect(deployment.console()["subscribe_token"], None)
        deployment.hub("subscriptions", "resume", "1")
        deployment.publish(MQTT_TOPIC, range(10, 15))
        sibling.receives(range(15))


def old_files(stage: Stage) -> Path:
    archive, tree = stage.folder / "0.2.0.tar", stage.folder / "0.2.0"
    run(["git", "-C", CHECKOUT, "archive", f"--output={archive}", RELEASE_0_2_0])
    tree.mkdir()
    run(["tar", "-xf", archive, "-C", tree])
    return tree / "docker"


def old_image(stage: Stage, tree: Path) -> str:
    if image := os.environ.get("COMPOSE_OLD_IMAGE"):
        return image
    image = temporary_image(stage)
    # Its own Dockerfile needs buildx, and differs only in its cache.
    run(["docker", "build", f"--tag={image}", f"--file={CHECKOUT / 'docker' / 'Dockerfile'}", tree])
    return image


def check_three_nodes(stage: Stage, deployment: Deployment) -> None:
    with stage.check("three nodes behind Caddy lose nothing when the one at the broker is killed"):
        deployment.files.append("compose.scale.yaml")
        deployment.write_env(CALLBACK_ALLOWED_NETS=DOCKER_NETWORKS)
        deployment.up("--scale=hub=3")
        tokens = deployment.console()
        sibling = deployment.subscribe_sibling(deployment.image, TOPIC, tokens["subscribe_token"], host="proxy")
        deployment.publish(MQTT_TOPIC, range(100))
        sibling.receives(range(100))

        nodes = json.loads(deployment.get("/ops/nodes", tokens["ops_token"]).require(200).body)["items"]
        expect(len(nodes), 3)
        # A node is named after its container.
        [at_broker] = [node["name"].partition(":")[0] for node in nodes if node["publishers"]]
        deployment.publish(MQTT_TOPIC, range(100, 200))
        run(["docker", "kill", at_broker])
        deployment.publish(MQTT_TOPIC, range(200, 300))
        sibling.receives(range(300))
        expect([deployment.get("/readyz").status for _ in range(6)], [200] * 6)
