"""Kills FROST, the hub and the hub's Postgres, and starts them again."""

import signal
import time
from collections import Counter

from interop_suite.scenarios.soak.plan import Plan
from interop_suite.support.frost import Frost
from interop_suite.support.hub import Hub
from interop_suite.support.postgres import Postgres
from interop_suite.support.stage import until

# Each kind of crash happens once in a round.
ROUND_SECONDS = 120


class Crashes:
    def __init__(self, plan: Plan, server: Frost, hub: Hub, store: Postgres) -> None:
        self.done: Counter[str] = Counter()
        self._plan = plan
        self._server = server
        self._hub = hub
        self._store = store
        self._dice = plan.dice("crashes")

    def run(self) -> None:
        """Spreads them over the soak's time. Everything is up again when it returns."""
        kinds = [self.frost, self.hub, self.postgres, self.frost_and_hub]
        crashes = kinds * max(1, self._plan.seconds // ROUND_SECONDS)
        self._dice.shuffle(crashes)
        started = time.monotonic()
        interval = self._plan.seconds / (len(crashes) + 1)
        for number, crash in enumerate(crashes, start=1):
            time.sleep(max(1, started + number * interval - time.monotonic()))
            crash()
            until(f"the hub to be ready after a crash of {crash.__name__}", self._hub.is_ready, seconds=120, pause=0.5)
            self.done[crash.__name__] += 1

    def _stay_down(self) -> None:
        time.sleep(self._dice.uniform(2, 10))

    def frost(self) -> None:
        self._server.process.stop(signal.SIGKILL)
        self._server.start()

    def hub(self) -> None:
        self._hub.process.stop(signal.SIGKILL)
        self._stay_down()
        self._hub.start()

    def postgres(self) -> None:
        self._store.crash()
        self._stay_down()
        self._store.start()

    def frost_and_hub(self) -> None:
        """FROST forgets the hub's session, so that it keeps nothing of what is written meanwhile."""
        self._hub.process.stop(signal.SIGKILL)
        self.frost()
        self._stay_down()
        self._hub.start()
