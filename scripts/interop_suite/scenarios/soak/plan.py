"""The size of a soak, from the environment."""

import os
import random
from dataclasses import dataclass

from interop_suite.support.stage import Failure


@dataclass(frozen=True)
class Plan:
    seed: int
    # The least time for which writes go on. They do not end before the last crash is over.
    seconds: int
    datastreams: int
    # The time that the hub has after the last write.
    settle_seconds: int

    @staticmethod
    def from_environment() -> "Plan":
        return Plan(
            seed=number("SOAK_SEED", default=random.randrange(1_000_000), least=0),
            seconds=number("SOAK_SECONDS", default=240, least=1),
            datastreams=number("SOAK_DATASTREAMS", default=2000, least=20),
            settle_seconds=number("SOAK_SETTLE_SECONDS", default=120, least=1),
        )

    def dice(self, purpose: str) -> random.Random:
        """One for each purpose, so that what one of them draws does not shift the others."""
        return random.Random(f"{self.seed} {purpose}")


def number(name: str, default: int, least: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < least:
        raise Failure(f"{name} must be a whole number of at least {least}, not {text!r}")
    return int(text)
