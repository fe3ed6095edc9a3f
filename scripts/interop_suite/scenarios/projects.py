"""Keys that carry accounts of a real FROST-Server with its Projects plugin, whose rules decide what each sees."""

import json
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from urllib.parse import urlencode
from zipfile import ZipFile

from interop_suite.support import frost
from interop_suite.support.callback import Callback
from interop_suite.support.frost import Frost, datastream, thing
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import Stage, expect, until
from interop_suite.support.web import call

PROGRAMS = frost.PROGRAMS
PASSWORD = "secret"
ADMIN = f"Basic {b64encode(f'admin:{PASSWORD}'.encode()).decode()}"
SETTINGS = {
    "auth.provider": "de.fraunhofer.iosb.ilt.frostserver.auth.basic.BasicAuthProvider",
    "auth.authenticateOnly": "true",
    # FROST would go on accepting an old password for a while.
    "auth.userCacheLifeMs": "0",
    "auth.db.jndi.datasource": "jdbc/sensorThings",
    "plugins.modelLoader.enable": "true",
    "plugins.projects.enable": "true",
    "plugins.modelLoader.idType.Role": "STRING",
    "plugins.modelLoader.idType.User": "STRING",
    "persistence.idGenerationMode.Role": "ClientGeneratedOnly",
    "persistence.idGenerationMode.User": "ClientGeneratedOnly",
}
# The hub asks the publisher about a key every 15 s.
CHANGE_SECONDS = 45


def play(stage: Stage) -> None:
    database = Postgres(stage)
    rules = {"plugins.modelLoader.securityPath": str(mend_location_rule(stage))}
    server = Frost(stage, database, SETTINGS | rules, authorization=ADMIN)
    server.sql(
        f"""INSERT INTO "USERS" VALUES ('admin', '{PASSWORD}'), ('flood', '{PASSWORD}');
            INSERT INTO "USER_ROLES" VALUES ('admin', 'admin'), ('admin', 'read')"""
    )
    water, traffic = create_project(server, "water"), create_project(server, "traffic")
    gauge, counter = create_gauge(server, water, "gauge"), create_gauge(server, traffic, "counter")
    membership = {"User": {"username": "flood"}, "Role": {"rolename": "read"}, "Project": {"@iot.id": water}}
    membership_url = server.create(server.url("UserProjectRoles"), membership)

    account = {"STA_HEADERS": f"Authorization: {ADMIN}", "STA_MQTT_USER": "admin", "STA_MQTT_PASSWORD": PASSWORD}
    closed = {"DATABASE_URL": database.create_database("hub"), "HUB_SUBSCRIBE_TOKEN": "everything"}
    hub = Hub(stage, None, **server.hub_settings(), **account, **closed)
    login = {"username": "flood", "password": PASSWORD}
    key = hub.create_key(name="Flood service", scopes=["subscribe"], publisher_credentials=login)
    feed_url = f"{hub.origin}/feeds/default"
    feed = Callback(stage, hub, feed_url, token=key)
    single = Callback(stage, hub, f"{gauge}/Observations", token=key)
    everything = Callback(stage, hub, feed_url, token="everything")

    def observe(stream: str, result: int) -> None:
        server.create(f"{stream}/Observations", {"result": result})
        until(f"result {result} in the whole feed", lambda: result in results(everything))

    with stage.check("a key's feed and its preview have the Datastreams of its own project only"):
        observe(counter, 1)
        observe(gauge, 2)
        until("the gauge's result", lambda: feed.deliveries and single.deliveries)
        expect((results(feed), results(single)), ([2], [2]))
        preview = json.loads(call("GET", feed_url, headers={"Authorization": f"Bearer {key}"}).require(200).body)
        expect([stream["name"] for stream in preview["datastreams"]], ["gauge"])
    with stage.check("the feed leaves out a Location that the account may not see"):
        expect(location_names(everything), ["gauge", "hidden"])
        expect(location_names(feed), ["gauge"])
    with stage.check("another project's Datastream is refused"):
        query = urlencode({"topic": f"{counter}/Observations", "token": key})
        call("GET", f"{hub.origin}/api/stream?{query}").require(403)
    with stage.check("a new Datastream of the project joins with its first Observation"):
        observe(create_gauge(server, water, "second gauge"), 3)
        until("the new gauge's result", lambda: 3 in results(feed))
    with stage.check(f"out of the project, the key loses its Datastreams within {CHANGE_SECONDS} s"):
        call("DELETE", membership_url, headers={"Authorization": ADMIN}).require(200)
        until("a denial", lambda: single.denial, CHANGE_SECONDS)
        until("a result that the feed leaves out", lambda: is_left_out(server, gauge, feed, everything), CHANGE_SECONDS)
    with stage.check("with a password that is no longer right, the feed is denied"):
        server.sql("""UPDATE "USERS" SET "USER_PASS" = 'another' WHERE "USER_NAME" = 'flood'""")
        stage.note(until("a denial", lambda: feed.denial, CHANGE_SECONDS))


def mend_location_rule(stage: Stage) -> Path:
    """FROST 2.4.2 names a wrong table in it, so that only its admin can read Locations. Returns a securityPath."""
    folder = stage.folder / "rules"
    with ZipFile(frost.find_war()) as war:
        plugin = next(path for path in war.namelist() if "Plugin.Projects" in path)
        # All of them: FROST goes on without any rule that the folder lacks.
        ZipFile(BytesIO(war.read(plugin))).extractall(folder)
    rule = folder / "pluginprojects/sta1/security/secLocation.json"
    rule.write_text(rule.read_text().replace('"tp.', '"lp.'))
    return folder


def create_project(server: Frost, name: str) -> int:
    url = server.create(server.url("Projects"), {"name": name, "description": name, "public": False})
    return int(url.rpartition("(")[2].rstrip(")"))


def create_gauge(server: Frost, project: int, name: str) -> str:
    """Its Thing has a second Location, which is in no project."""
    in_project = {"Projects": [{"@iot.id": project}]}
    station = thing(name) | in_project
    location = station["Locations"][0]
    station["Locations"] = [location | in_project, location | {"name": "hidden"}]
    stream = datastream(name)
    stream["Sensor"] |= in_project
    return server.create(server.url("Datastreams"), stream | {"Thing": station})


def results(callback: Callback) -> list[object]:
    return [event["result"] for event in callback.events()]


def location_names(callback: Callback) -> list[str]:
    """Of the latest event."""
    return sorted(location["name"] for location in callback.events()[-1]["Datastream"]["Thing"]["Locations"])


def is_left_out(server: Frost, stream: str, narrowed: Callback, whole: Callback) -> bool:
    """Two results in a row, so that the first has had time to arrive."""
    first = len(whole.deliveries) + 100
    server.create(f"{stream}/Observations", {"result": first})
    until("the first result in the whole feed", lambda: first in results(whole))
    server.create(f"{stream}/Observations", {"result": first + 1})
    until("the second result in the whole feed", lambda: first + 1 in results(whole))
    return first not in results(narrowed)
