"""Other projects' software, fetched once into target/interop."""

from pathlib import Path

from interop_suite.support.process import run

CHECKOUT = Path(__file__).resolve().parents[3]
FOLDER = CHECKOUT / "target" / "interop"


def from_maven(group: str, artifact: str, version: str, packaging: str) -> Path:
    repository = FOLDER / "maven"
    file = repository.joinpath(*group.split("."), artifact, version, f"{artifact}-{version}.{packaging}")
    if not file.exists():
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:get"
        wanted = f"-Dartifact={group}:{artifact}:{version}:{packaging}"
        run(["mvn", "-B", "-q", f"-Dmaven.repo.local={repository}", goal, wanted, "-Dtransitive=false"])
    return file


def from_npm(package: str, version: str) -> Path:
    """A folder for NODE_PATH."""
    prefix = FOLDER / "npm" / f"{package}-{version}"
    if not (prefix / "package.json").exists():
        run(["npm", "install", "--prefix", prefix, "--no-audit", "--ignore-scripts", f"{package}@{version}"])
    return prefix / "node_modules"
