"""A real FROST-Server, on Tomcat and PostGIS."""

import json
import os
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

from interop_suite.support import postgres
from interop_suite.support.downloads import from_maven
from interop_suite.support.process import Process, is_listening, run
from interop_suite.support.stage import Failure, Stage, free_port
from interop_suite.support.web import Reply, call

PROGRAMS = [*postgres.PROGRAMS, "java:default-jre-headless:openjdk", "mvn:maven:maven"]
VERSION = "2.4.2"
# This FROST is written for javax.servlet, which Tomcat 10 no longer has.
TOMCAT_VERSION = "9.0.117"
# The quick compiler and the simple collector leave more of a small machine to the hub.
JAVA_OPTIONS = "-Xmx768m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def find_war() -> Path:
    if path := os.environ.get("FROST_WAR"):
        return Path(path)
    try:
        return from_maven("de.fraunhofer.iosb.ilt.FROST-Server", "FROST-Server.MQTTP", VERSION, "war")
    except Failure as failure:
        raise Failure(f"cannot download FROST-Server {VERSION}; FROST_WAR can name its MQTTP war. {failure}") from None


class Frost:
    def __init__(
        self,
        stage: Stage,
        database: postgres.Postgres,
        settings: dict[str, str],
        name: str = "frost",
        authorization: str | None = None,
    ) -> None:
        """`name` is that of its database, its folder and its log. `authorization` goes with every write."""
        self._headers = {"Content-Type": "application/json"}
        if authorization:
            self._headers["Authorization"] = authorization
        war = find_war()
        stage.note(f"{war.name} on Tomcat {TOMCAT_VERSION}")
        if not database.sql("postgres", "SELECT name FROM pg_available_extensions WHERE name = 'postgis'"):
            raise Failure("Postgres has no PostGIS. On Debian or Ubuntu: sudo apt-get install postgresql-postgis")
        self._database = database
        self._name = name
        database.create_database(name)
        self.sql('CREATE EXTENSION postgis; CREATE EXTENSION "uuid-ossp"')

        port = free_port()
        self.mqtt_port = free_port()
        self.root_url = f"http://127.0.0.1:{port}/FROST-Server"
        self.mqtt_url = f"mqtt://127.0.0.1:{self.mqtt_port}"
        defaults = {
            "serviceRootUrl": self.root_url,
            "persistence.autoUpdateDatabase": "true",
            "persistence.db_jndi_datasource": "jdbc/sensorThings",
            "mqtt.Host": "127.0.0.1",
            "mqtt.internalHost": "127.0.0.1",
            "mqtt.Port": str(self.mqtt_port),
            "mqtt.WebsocketPort": str(free_port()),
            "mqtt.telemetry_enabled": "false",
        }
        home = stage.folder / name
        self._access_log = home / "logs" / "access"
        install_tomcat(home, port)
        deploy(home, war, defaults | settings, f"jdbc:postgresql://127.0.0.1:{database.port}/{name}")
        self.process = Process(stage, name, [home / "bin" / "catalina.sh", "run"], {"CATALINA_OPTS": JAVA_OPTIONS})
        self.start()

    def start(self) -> None:
        def is_ready() -> bool:
            # Tomcat outlives an application that cannot start.
            if any("startup failed" in line for line in self.process.lines()):
                raise Failure(f"Tomcat could not start FROST-Server; the reason is in {self._name}/logs")
            return self.is_up()

        self.process.start(is_ready, seconds=180)

    def back_up(self) -> None:
        self._database.back_up(self._name)

    def restore(self) -> None:
        self.process.stop()
        self._database.restore(self._name)
        self.start()

    def is_up(self) -> bool:
        return is_listening(self.mqtt_port) and call("GET", self.url("Things?$top=1")).status in (200, 401)

    def hub_settings(self) -> dict[str, str]:
        return {"STA_ROOT_URL": self.root_url, "STA_MQTT_URL": self.mqtt_url, "STA_DISCOVERY": "exists"}

    def url(self, path: str) -> str:
        return f"{self.root_url}/v1.1/{quote(path, safe='/?$=&(),')}"

    def sql(self, statement: str) -> str:
        return self._database.sql(self._name, statement)

    def requests_from_hubs(self) -> int:
        """Only they send a User-Agent."""
        return sum(not line.startswith("- ") for line in self._access_log.read_text().splitlines())

    def send(self, method: str, path: str, body: object = None) -> Reply:
        content = None if body is None else json.dumps(body).encode()
        return call(method, self.url(path), content, self._headers)

    def create(self, collection: str, entity: dict[str, Any]) -> str:
        """Returns the new entity's URL."""
        return call("POST", collection, json.dumps(entity).encode(), self._headers).require(201).headers["location"]

    def create_datastream(self, name: str) -> str:
        return self.create(self.url("Datastreams"), {**datastream(name), "Thing": thing(name)})


def thing(name: str) -> dict[str, Any]:
    """With a Location of its own."""
    named = {"name": name, "description": name}
    point = {"type": "Point", "coordinates": [8.4, 49.0]}
    return {**named, "Locations": [{**named, "encodingType": "application/geo+json", "location": point}]}


def datastream(name: str) -> dict[str, Any]:
    """It lacks only its Thing."""
    named = {"name": name, "description": name}
    return {
        **named,
        "observationType": "http://www.opengis.net/def/observationType/OGC-OM/2.0/OM_Measurement",
        "unitOfMeasurement": {"name": "degree Celsius", "symbol": "°C", "definition": "ucum:Cel"},
        "Sensor": {**named, "encodingType": "text/plain", "metadata": "none"},
        "ObservedProperty": {**named, "definition": "urn:example:temperature"},
    }


def install_tomcat(home: Path, port: int) -> None:
    home.mkdir()
    archive = from_maven("org.apache.tomcat", "tomcat", TOMCAT_VERSION, "tar.gz")
    run(["tar", "-xzf", archive, "-C", home, "--strip-components=1", "--exclude=*/webapps/*"])
    (home / "webapps").mkdir(exist_ok=True)
    # FROST leaves the driver to the container.
    shutil.copy(from_maven("org.postgresql", "postgresql", "42.7.4", "jar"), home / "lib")
    (home / "conf" / "server.xml").write_text(
        f"""<Server port="-1"><Service name="Catalina">
          <Connector address="127.0.0.1" port="{port}"/>
          <Engine name="Catalina" defaultHost="localhost"><Host name="localhost" autoDeploy="false">
            <Valve className="org.apache.catalina.valves.AccessLogValve" prefix="access" rotatable="false"
              buffered="false" pattern="%{{User-Agent}}i %t %s %m %U%q"/>
          </Host></Engine>
        </Service></Server>"""
    )


def deploy(home: Path, war: Path, settings: dict[str, str], jdbc_url: str) -> None:
    parameters = "\n".join(
        f'<Parameter override="false" name="{name}" value={quoteattr(value)}/>' for name, value in settings.items()
    )
    contexts = home / "conf" / "Catalina" / "localhost"
    contexts.mkdir(parents=True)
    (contexts / "FROST-Server.xml").write_text(
        f"""<Context docBase={quoteattr(str(war))}>
          {parameters}
          <Resource name="jdbc/sensorThings" type="javax.sql.DataSource" driverClassName="org.postgresql.Driver"
            url="{jdbc_url}" username="{postgres.USER}" password="unused" maxTotal="20" defaultAutoCommit="false"/>
          <JarScanner><JarScanFilter defaultTldScan="false"/></JarScanner>
        </Context>"""
    )
