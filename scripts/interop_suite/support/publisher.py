"""The HTTP side of a mock publisher."""

from interop_suite.support.stage import Stage
from interop_suite.support.web import Reply, Request, serve


def serve_publisher(stage: Stage, hub_url: str) -> str:
    """Names the hub for any topic, and returns the root URL."""

    def answer(request: Request) -> Reply:
        topic = f"http://{request.headers['Host']}{request.target}"
        return Reply(200, b"{}", {"Link": f'<{hub_url}>; rel="hub", <{topic}>; rel="self"'})

    return f"{serve(stage, answer)}/sta"
