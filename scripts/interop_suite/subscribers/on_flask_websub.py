"""A subscriber on Flask-WebSub, which makes its own secret when the hub is on HTTPS."""

import sys
import threading

from flask import Flask, request
from flask_websub.subscriber import SQLite3SubscriberStorage, SQLite3TempSubscriberStorage, Subscriber
from werkzeug.serving import make_server


def report(_topic: str, _callback_id: str, body: bytes) -> None:
    algorithm = request.headers.get("X-Hub-Signature", "").partition("=")[0]
    print(f"accepted {algorithm} {body.decode()}", flush=True)


def main(port: str, hub: str, topic: str) -> None:
    app = Flask(__name__)
    app.config["SERVER_NAME"] = f"127.0.0.1:{port}"
    subscriber = Subscriber(SQLite3SubscriberStorage("flask.db"), SQLite3TempSubscriberStorage("flask.db"))
    subscriber.add_listener(report)
    app.register_blueprint(subscriber.build_blueprint(url_prefix="/callbacks"))
    threading.Thread(target=make_server("127.0.0.1", int(port), app).serve_forever).start()
    with app.app_context():
        subscriber.subscribe(topic_url=topic, hub_url=hub)


if __name__ == "__main__":
    main(*sys.argv[1:])
