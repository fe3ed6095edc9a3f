"""Plays the scenarios that are named, or all of them."""

import argparse
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from interop_suite.scenarios import (
    backfill,
    cloud_events,
    compose,
    compose_parts,
    frost,
    kubernetes,
    libraries,
    packaging,
    projects,
    rabbitmq,
    recipes,
    reconcile,
    soak,
    stand_in,
    standard_webhooks,
)
from interop_suite.support.stage import Failure, Stage

SCENARIOS = {
    "frost": frost,
    "backfill": backfill,
    "reconcile": reconcile,
    "recipes": recipes,
    "projects": projects,
    "soak": soak,
    "stand-in": stand_in,
    "rabbitmq": rabbitmq,
    "libraries": libraries,
    "standard-webhooks": standard_webhooks,
    "cloudevents": cloud_events,
    "compose": compose,
    "compose-parts": compose_parts,
    "kubernetes": kubernetes,
    "packaging": packaging,
}


def play(name: str) -> Stage:
    # Outside the checkout, because Postgres runs as nobody when the caller is root.
    stage = Stage(name, Path(tempfile.mkdtemp(prefix=f"websub-hub-interop-{name}-")))
    try:
        with stage:
            SCENARIOS[name].play(stage)
    except Failure as failure:
        stage.fail(str(failure))
    except Exception:
        stage.fail(traceback.format_exc())
    if stage.failed:
        print(f"     {name}: the logs are in {stage.folder}")
    else:
        shutil.rmtree(stage.folder)
    return stage


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/interop",
        epilog="HUB_BINARY names a hub to use instead of building one, and FROST_WAR a war instead of downloading one.",
    )
    parser.add_argument("scenario", nargs="*", help=f"any of {', '.join(SCENARIOS)}; the default is all")
    parser.add_argument("--programs", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.scenario or list(SCENARIOS)
    if unknown := [name for name in names if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}; there are {', '.join(SCENARIOS)}")
    if arguments.programs:
        print(*sorted({program for name in names for program in SCENARIOS[name].PROGRAMS}))
        return 0

    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    stages = [play(name) for name in names]
    failed = sum(stage.failed for stage in stages)
    print(f"{sum(stage.passed for stage in stages)} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
