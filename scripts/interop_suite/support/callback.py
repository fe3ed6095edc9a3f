"""A subscriber that keeps what it is sent."""

import hmac
import json
import secrets
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from interop_suite.support.hub import Hub
from interop_suite.support.stage import Failure, Stage, expect
from interop_suite.support.web import Reply, Request, serve


class Callback:
    def __init__(self, stage: Stage, hub: Hub, topic: str, secret: str | None = None, **options: str) -> None:
        """Returns once the subscription is verified."""
        self.secret = secret or secrets.token_hex(16)
        self.deliveries: list[Request] = []
        self.denial: str | None = None
        url = f"{serve(stage, self._answer)}/callback"
        hub.subscribe(topic, url, self.secret, **options)
        try:
            hub.await_subscription(url)
        except Failure as failure:
            raise Failure(f"{topic}: {self.denial or failure}") from None

    def _answer(self, request: Request) -> Reply:
        if request.method == "POST":
            self.deliveries.append(request)
            return Reply(200)
        query = dict(parse_qsl(urlsplit(request.target).query))
        self.denial = query.get("hub.reason")
        return Reply(200, query.get("hub.challenge", "").encode())

    def events(self) -> list[dict[str, Any]]:
        """The bodies so far. Fails if any is wrongly signed."""
        deliveries = list(self.deliveries)
        for delivery in deliveries:
            digest = hmac.new(self.secret.encode(), delivery.body, "sha256").hexdigest()
            expect(delivery.headers["X-Hub-Signature"], f"sha256={digest}")
        return [json.loads(delivery.body) for delivery in deliveries]
