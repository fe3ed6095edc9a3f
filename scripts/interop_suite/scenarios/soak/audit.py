"""What must hold at the end of a soak."""

import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from interop_suite.scenarios.soak.subscribers import Subscribers
from interop_suite.scenarios.soak.tables import Row, Table, Topic
from interop_suite.support.hub import Hub
from interop_suite.support.stage import Failure, Stage, expect, until

EXAMPLES_OF_EACH_KIND = 3


@dataclass(frozen=True)
class Finding:
    kind: str
    topic: Topic
    detail: str


def require_none(findings: list[Finding]) -> None:
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    lines = []
    for kind, alike in by_kind.items():
        lines.append(f"{len(alike)} {kind}, on {len({each.topic for each in alike})} topics, such as")
        lines += [f"  {each.topic.path}: {each.detail}" for each in alike[:EXAMPLES_OF_EACH_KIND]]
    if lines:
        raise Failure("".join(f"\n       {line}" for line in lines))


def differences(subscribers: Subscribers, tables: defaultdict[Topic, Table]) -> list[Finding]:
    findings = []
    for subscriber in subscribers.all:
        with subscribers.lock:
            copy = dict(subscriber.copy)
        topic = subscriber.topic
        table = tables[topic]
        if copy == table:
            continue
        for entity in sorted(table.keys() | copy.keys()):
            if entity not in copy:
                findings.append(Finding("missing", topic, f"{entity} is {table[entity]}"))
            elif entity not in table:
                findings.append(Finding("surplus", topic, f"{entity} came as {copy[entity]}"))
            elif copy[entity] != table[entity]:
                findings.append(Finding("outdated", topic, f"{entity} is {table[entity]}, not {copy[entity]}"))
    return findings


def await_equality(subscribers: Subscribers, tables: defaultdict[Topic, Table], deadline: datetime) -> None:
    while (findings := differences(subscribers, tables)) and time.time() < deadline.timestamp():
        time.sleep(1)
    require_none(findings)


def repeats(subscribers: Subscribers, restored: Counter[int]) -> list[Finding]:
    """`restored` says how often each Observation really went back to an earlier version."""
    findings = []
    with subscribers.lock:
        for subscriber in subscribers.all:
            is_of_observations = "result" in subscriber.topic.fields
            for entity, versions in subscriber.versions.items():
                allowed = restored[entity] if is_of_observations else 0
                if kind := kind_of_repeat(versions, allowed):
                    findings.append(Finding(kind, subscriber.topic, f"{entity} came as {versions}"))
    return findings


def kind_of_repeat(versions: list[Row | None], allowed_returns: int) -> str | None:
    returns = 0
    for index, version in enumerate(versions[1:], start=1):
        if version == versions[index - 1]:
            return "with a version twice in a row"
        # An Observation may leave a filter's topic any number of times.
        if version is not None and version in versions[:index]:
            returns += 1
    return "with a version that came back" if returns > allowed_returns else None


def await_checked_through(hub: Hub, moment: datetime, deadline: datetime) -> None:
    def has_passed() -> bool:
        checked_through = hub.items("publishers")[0].get("checked_through")
        return checked_through is not None and datetime.fromisoformat(checked_through) >= moment

    seconds = max(1, round(deadline.timestamp() - time.time()))
    until(f"checked_through to pass {moment:%H:%M:%S}", has_passed, seconds, pause=0.5)


def verify(stage: Stage, hub: Hub) -> None:
    started = time.monotonic()
    done = hub.command("verify", "--json")
    if done.returncode:
        raise Failure(f"it exited with {done.returncode}: {(done.stdout + done.stderr).strip()[:500]}")
    report = json.loads(done.stdout)
    stage.note(f"verify checked {report['checked']} entities in {time.monotonic() - started:.0f} s")
    expect([report["missing"], report["changed"], report["deleted"]], [0, 0, 0])
    if not report["checked"]:
        raise Failure("it checked nothing")
