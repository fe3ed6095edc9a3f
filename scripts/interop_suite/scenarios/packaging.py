"""The workflows and the systemd unit pass their own tools' checks, and what Cargo installs runs the demo."""

import os
from pathlib import Path

from interop_suite.support.downloads import CHECKOUT
from interop_suite.support.process import Process, run
from interop_suite.support.stage import Stage, free_port
from interop_suite.support.web import call

PROGRAMS = ["actionlint::actionlint", "shellcheck:shellcheck:shellcheck", "systemd-analyze:systemd:"]


def play(stage: Stage) -> None:
    with stage.check("actionlint accepts the workflows"):
        run(["actionlint", *(CHECKOUT / ".github" / "workflows").iterdir()])

    with stage.check("systemd accepts the unit"):
        text = (CHECKOUT / "deploy" / "websub-hub.service").read_text()
        unit = stage.folder / "websub-hub.service"
        unit.write_text(text.replace("/usr/local/bin/websub-hub", os.environ["HUB_BINARY"]))
        # Without that option, an unknown key is only a warning.
        run(["systemd-analyze", "verify", "--recursive-errors=no", unit])

    # The two share their dependencies.
    target = f"--target-dir={stage.folder / 'target'}"
    install = ["cargo", "install", "--locked", "--force", "--profile=demo", target, f"--root={stage.folder}"]
    with stage.check("installed from a git URL, the binary runs the demo"):
        run([*install, f"--git={CHECKOUT.as_uri()}", "websub-hub"])
        run_demo(stage, stage.folder / "bin" / "websub-hub")

    with stage.check("installed from the archive of `cargo package`, the binary runs the demo"):
        run(["cargo", "package", "--no-verify", "--allow-dirty", target, f"--manifest-path={CHECKOUT / 'Cargo.toml'}"])
        [archive] = (stage.folder / "target" / "package").glob("*.crate")
        run(["tar", "-xzf", archive, "-C", stage.folder])
        run([*install, f"--path={stage.folder / archive.stem}"])
        run_demo(stage, stage.folder / "bin" / "websub-hub")


def run_demo(stage: Stage, binary: Path) -> None:
    port = free_port()
    demo = Process(stage, f"demo-{port}", [binary, "demo", f"--port={port}"])
    demo.start(lambda: any("signature ok" in line for line in demo.lines()))
    call("GET", f"http://127.0.0.1:{port}/assets/front.js").require(200)
    demo.stop()
