"""Subscribers that each build a copy of a collection from their deliveries."""

import hmac
import json
import secrets
import threading
from collections import Counter, defaultdict
from urllib.parse import parse_qsl, urlsplit

from interop_suite.scenarios.soak.tables import Row, Table, Topic
from interop_suite.support.frost import Frost
from interop_suite.support.hub import Hub
from interop_suite.support.stage import Failure, Stage, until
from interop_suite.support.web import Reply, Request, serve


class Subscriber:
    def __init__(self, topic: Topic) -> None:
        self.topic = topic
        self.copy: Table = {}
        # For each entity, one item for each Webhook-Id. None stands for a delete.
        self.versions: defaultdict[int, list[Row | None]] = defaultdict(list)
        self._bodies: dict[str, bytes] = {}

    def take(self, delivery: Request) -> str:
        """Returns what kind of delivery it was."""
        webhook_id = delivery.headers["Webhook-Id"]
        if webhook_id in self._bodies:
            if self._bodies[webhook_id] != delivery.body:
                raise Failure(f"{webhook_id} came again with other bytes")
            return "retry"
        self._bodies[webhook_id] = delivery.body

        entity = json.loads(delivery.body)
        if "@iot.id" not in entity:
            raise Failure(f"{delivery.body[:200]!r} has no id")
        entity_id = entity["@iot.id"]
        change = delivery.headers.get("X-Hub-Change", "unlabelled")
        if change == "delete":
            self.copy.pop(entity_id, None)
        else:
            self.copy[entity_id] = self.topic.row(entity)
        self.versions[entity_id].append(self.copy.get(entity_id))
        return change


class Subscribers:
    """They share one server. Hold `lock` to read what they have."""

    def __init__(self, stage: Stage, hub: Hub, server: Frost) -> None:
        self.lock = threading.Lock()
        self.all: list[Subscriber] = []
        self.deliveries: Counter[str] = Counter()
        self.backfilled = 0
        self.complaints: list[str] = []
        self._hub = hub
        self._server = server
        self._secret = secrets.token_hex(16)
        self._origin = serve(stage, self._answer)

    def add(self, topics: list[Topic]) -> None:
        """Returns once every subscription is verified."""
        for topic in topics:
            callback = f"{self._origin}/{len(self.all)}"
            self.all.append(Subscriber(topic))
            url = self._server.url(topic.path)
            self._hub.subscribe(url, callback, self._secret, changes="create,update,delete", lease_seconds="86400")

        def are_verified() -> bool:
            if self.complaints:
                raise Failure(self.complaints[0])
            return len(self._hub.items("subscriptions")) == len(self.all)

        until(f"{len(self.all)} subscriptions", are_verified, seconds=300, pause=1)

    def _answer(self, request: Request) -> Reply:
        target = urlsplit(request.target)
        query = dict(parse_qsl(target.query))
        subscriber = self.all[int(target.path.lstrip("/"))]
        with self.lock:
            try:
                if request.method == "POST":
                    self._deliver(subscriber, request)
                elif query["hub.mode"] == "denied":
                    raise Failure(f"denied: {query.get('hub.reason')}")
            except Failure as failure:
                self.complaints.append(f"{subscriber.topic.path}: {failure}")
        return Reply(200, query.get("hub.challenge", "").encode())

    def _deliver(self, subscriber: Subscriber, delivery: Request) -> None:
        digest = hmac.new(self._secret.encode(), delivery.body, "sha256").hexdigest()
        if delivery.headers["X-Hub-Signature"] != f"sha256={digest}":
            raise Failure("a delivery is wrongly signed")
        self.deliveries[subscriber.take(delivery)] += 1
        if delivery.headers["X-Hub-Backfill"] == "true":
            self.backfilled += 1
