"""The topics, and what FROST's tables say that a subscriber of each should have."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from interop_suite.support.frost import Frost

Row = dict[str, Any]
# Rows by their ids.
Table = dict[int, Row]

RESULTS = range(1_000_000_000)
ALARM_LEVEL = 800_000_000


@dataclass(frozen=True)
class Topic:
    path: str
    # The members of an entity that are compared.
    fields: tuple[str, ...]

    def row(self, entity: Row) -> Row:
        return {field: entity.get(field) for field in self.fields}


OBSERVATIONS = Topic("Observations", ("result", "phenomenonTime"))
ALARMS = Topic(f"Observations?$filter=result gt {ALARM_LEVEL}", OBSERVATIONS.fields)
SHAPED = Topic("Observations?$select=id,result&$expand=Datastream($select=id)", ("result", "Datastream"))
THINGS = Topic("Things", ("name", "description"))
LOCATIONS = Topic("Locations", ("name", "location"))


def observations_of(datastream: int) -> Topic:
    return Topic(f"Datastreams({datastream})/Observations", OBSERVATIONS.fields)


def ids(server: Frost, table: str, condition: str = "true") -> list[int]:
    return [int(row) for row in server.sql(f'SELECT "ID" FROM "{table}" WHERE {condition} ORDER BY 1').split()]


def read(server: Frost) -> defaultdict[Topic, Table]:
    """Leaves out the first entity of each table, which is older than every subscription."""

    def entities(table: str, members: str) -> Iterable[Row]:
        query = f"""SELECT jsonb_build_object('id', "ID", {members}) FROM "{table}" WHERE "ID" > 1"""
        return map(json.loads, server.sql(query).splitlines())

    tables: defaultdict[Topic, Table] = defaultdict(dict)

    def add(topic: Topic, entity: Row) -> None:
        tables[topic][entity["id"]] = topic.row(entity)

    for thing in entities("THINGS", """'name', "NAME", 'description', "DESCRIPTION" """):
        add(THINGS, thing)
    for location in entities("LOCATIONS", """'name', "NAME", 'location', "LOCATION"::jsonb"""):
        add(LOCATIONS, location)
    members = """'result', "RESULT_NUMBER", 'Datastream', jsonb_build_object('@iot.id', "DATASTREAM_ID"),
        'phenomenonTime', to_char("PHENOMENON_TIME_START" AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"""
    for observation in entities("OBSERVATIONS", members):
        add(OBSERVATIONS, observation)
        add(SHAPED, observation)
        add(observations_of(observation["Datastream"]["@iot.id"]), observation)
        if observation["result"] > ALARM_LEVEL:
            add(ALARMS, observation)
    return tables
