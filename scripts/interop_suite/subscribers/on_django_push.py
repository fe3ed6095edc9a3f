"""A subscriber on django-push, which makes its own secret when the hub is on HTTPS."""

import sys
import threading
from wsgiref.simple_server import make_server

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest
from django_push.subscriber.signals import updated


def report(notification: bytes, request: HttpRequest, **_: object) -> None:
    algorithm = request.headers.get("X-Hub-Signature", "").partition("=")[0]
    print(f"accepted {algorithm} {notification.decode()}", flush=True)


def main(port: str, hub: str, topic: str) -> None:
    settings.configure(
        SECRET_KEY="unused",
        ALLOWED_HOSTS=["localhost"],
        INSTALLED_APPS=["django_push.subscriber"],
        ROOT_URLCONF="django_push.subscriber.urls",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}},
        PUSH_DOMAIN=f"localhost:{port}",
    )
    app = get_wsgi_application()
    call_command("migrate", run_syncdb=True, verbosity=0)
    updated.connect(report)
    threading.Thread(target=make_server("127.0.0.1", int(port), app).serve_forever).start()
    apps.get_model("subscriber", "Subscription").objects.subscribe(topic, hub)


if __name__ == "__main__":
    main(*sys.argv[1:])
