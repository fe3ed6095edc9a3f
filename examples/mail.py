"""Mails each notice of an alarm feed, from a pull. A notice is acknowledged once it has been sent.

Usage: SMTP=host:25 MAIL_FROM=... MAIL_TO=... python3 mail.py PULL_URL
"""

import json
import os
import smtplib
import sys
from email.message import EmailMessage
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

TIMEOUT_SECONDS = 60


def read(pull: str, offset: str) -> tuple[list[dict[str, Any]], str]:
    headers = {"Authorization": f"Bearer {os.environ['KEY']}"} if os.environ.get("KEY") else {}
    with urlopen(Request(f"{pull}?{urlencode({'offset': offset})}", headers=headers), timeout=TIMEOUT_SECONDS) as reply:
        return json.load(reply), reply.headers["Stream-Next-Offset"]


def message_of(notice: dict[str, Any]) -> EmailMessage:
    text = notice.get("text") or f"Alarms of {notice.get('missed')} may have been lost."
    message = EmailMessage()
    message["From"] = os.environ["MAIL_FROM"]
    message["To"] = os.environ["MAIL_TO"]
    message["Subject"] = text
    message.set_content(f"{text}\n\n{json.dumps(notice, indent=2, ensure_ascii=False)}")
    return message


def main() -> None:
    items, offset = read(sys.argv[1], "-1")
    while items:
        with smtplib.SMTP(os.environ["SMTP"], timeout=TIMEOUT_SECONDS) as server:
            for item in items:
                server.send_message(message_of(item["data"]))
        items, offset = read(sys.argv[1], offset)


main()
