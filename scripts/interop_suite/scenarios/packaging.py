"""The release workflow and the systemd unit pass their own tools' checks."""

import os

from interop_suite.support.downloads import CHECKOUT
from interop_suite.support.process import run
from interop_suite.support.stage import Stage

PROGRAMS = ["actionlint::actionlint", "shellcheck:shellcheck:shellcheck", "systemd-analyze:systemd:"]


def play(stage: Stage) -> None:
    with stage.check("actionlint accepts the release workflow"):
        run(["actionlint", CHECKOUT / ".github" / "workflows" / "release.yml"])

    with stage.check("systemd accepts the unit"):
        text = (CHECKOUT / "deploy" / "websub-hub.service").read_text()
        unit = stage.folder / "websub-hub.service"
        unit.write_text(text.replace("/usr/local/bin/websub-hub", os.environ["HUB_BINARY"]))
        # Without that option, an unknown key is only a warning.
        run(["systemd-analyze", "verify", "--recursive-errors=no", unit])
