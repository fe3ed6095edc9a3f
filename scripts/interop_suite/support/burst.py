"""Observations created as fast as FROST takes them."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

from interop_suite.support.frost import Frost
from interop_suite.support.stage import Stage, until
from interop_suite.support.web import call

WRITERS = 4
# In one request, and so one transaction. Created one by one, they hardly overflow FROST's queues.
AT_ONCE = 25


class Burst:
    def __init__(self, stage: Stage, server: Frost, datastream_id: int, size: int) -> None:
        """Starts at once. A request that fails is repeated, so FROST may store more than `size`."""

        def create(results: range) -> bool:
            rows = [[result] for result in results]
            body = [{"Datastream": {"@iot.id": datastream_id}, "components": ["result"], "dataArray": rows}]
            url, headers = f"{server.root_url}/v1.1/CreateObservations", {"Content-Type": "application/json"}
            try:
                reply = call("POST", url, json.dumps(body).encode(), headers)
            except HTTPException:
                return False
            return reply.status == 201 and not any(link.startswith("error") for link in json.loads(reply.body))

        def insist(results: range) -> None:
            until("FROST to take Observations", lambda: create(results), seconds=120, pause=0.2)

        pool = ThreadPoolExecutor(WRITERS)
        stage.callback(pool.shutdown, cancel_futures=True)
        self._writes = [pool.submit(insist, range(size)[first : first + AT_ONCE]) for first in range(0, size, AT_ONCE)]

    def await_share(self, share: float) -> None:
        """Returns once that share of the Observations is created. The rest go on."""
        for write in self._writes[: round(share * len(self._writes))]:
            write.result()
