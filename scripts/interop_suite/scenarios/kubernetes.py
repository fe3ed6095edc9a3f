"""A real API server accepts the Helm chart, and the hub accepts the settings that the chart gives it."""

import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

from interop_suite.support import mosquitto, postgres
from interop_suite.support.downloads import CHECKOUT
from interop_suite.support.hub import Hub
from interop_suite.support.process import Process, is_listening, run
from interop_suite.support.stage import Failure, Stage, expect, free_port
from interop_suite.support.web import call

PROGRAMS = [
    *postgres.PROGRAMS,
    *mosquitto.PROGRAMS,
    "helm::kubernetes-helm",
    "kubectl::kubernetes-client",
    "kube-apiserver::kubernetes-server",
    "etcd::etcd",
    "openssl:openssl:openssl",
]
CHART = CHECKOUT / "deploy" / "helm" / "websub-hub"
# It takes any content, so it does not check a ServiceMonitor's fields.
SERVICE_MONITOR_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def write_json(path: Path, content: object) -> Path:
    path.write_text(json.dumps(content))
    return path


def start_etcd(stage: Stage) -> str:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    peers = f"http://127.0.0.1:{free_port()}"
    options = [
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    Process(stage, "etcd", ["etcd", *options]).start(lambda: is_listening(port))
    return url


def start_api_server(stage: Stage) -> str:
    """Returns the option with which helm and kubectl reach it."""
    port = free_port()
    token = secrets.token_hex(16)
    (stage.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    run(["openssl", "genrsa", "-out", stage.folder / "accounts.key", "2048"])
    cluster = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "hub"}}],
        "current-context": "test",
    }
    access = f"--kubeconfig={write_json(stage.folder / 'kubeconfig', config)}"
    options = [
        f"--etcd-servers={start_etcd(stage)}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        "--cert-dir=certificates",
        "--token-auth-file=tokens.csv",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-cluster-ip-range=10.0.0.0/24",
        # No controller runs that would create the default account.
        "--disable-admission-plugins=ServiceAccount",
    ]

    def is_ready() -> bool:
        return subprocess.run(["kubectl", access, "get", "--raw=/readyz"], capture_output=True).returncode == 0

    Process(stage, "kube-apiserver", ["kube-apiserver", *options]).start(is_ready, seconds=120)
    return access


def play(stage: Stage) -> None:
    for purpose in ("CACHE", "CONFIG", "DATA"):
        os.environ[f"HELM_{purpose}_HOME"] = str(stage.folder / "helm")
    database = postgres.Postgres(stage)
    database.create_database("websub")
    broker = mosquitto.Mosquitto(stage)
    values = {
        "postgres": {"host": "127.0.0.1", "port": database.port, "user": postgres.USER},
        "settings": {
            "STA_ROOT_URL": "http://127.0.0.1/sta",
            "STA_MQTT_URL": broker.url,
            "STA_DISCOVERY": "none",
            "STA_DENIED_OPTIONS": "$top",
            "HUB_MAX_SUBSCRIPTIONS": 1_000_000,
        },
        "ingress": {"enabled": True, "host": "hub.example.org", "tlsSecret": "hub-tls"},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    }
    with_values = f"--values={write_json(stage.folder / 'values.json', values)}"
    with stage.check("helm lint passes, with the defaults and with every part on"):
        run(["helm", "lint", "--strict", CHART])
        run(["helm", "lint", "--strict", CHART, with_values])

    access = start_api_server(stage)

    def kubectl(*arguments: str | Path) -> str:
        return run(["kubectl", access, f"--cache-dir={stage.folder / 'cache'}", *arguments])

    kubectl("create", "namespace", "hub")
    kubectl("label", "namespace", "hub", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("create", "--filename", write_json(stage.folder / "definition.json", SERVICE_MONITOR_DEFINITION))
    kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
    kinds = ["Deployment", "Service", "Ingress", "PodDisruptionBudget", "ServiceMonitor"]
    with stage.check("the API server installs and upgrades every part, and knows every field"):
        run(["helm", access, "install", "websub-hub", CHART])
        run(["helm", access, "upgrade", "websub-hub", CHART, with_values])
        stored = json.loads(kubectl("get", ",".join(kinds), "--output=json"))["items"]
        expect([item["kind"] for item in stored], kinds)
        manifest = stage.folder / "manifest.yaml"
        manifest.write_text(run(["helm", access, "get", "manifest", "websub-hub"]))
        kubectl("apply", "--dry-run=server", "--validate=strict", "--filename", manifest)

    pod: dict[str, Any] = json.loads(kubectl("get", "deployment/websub-hub", "--output=json"))["spec"]["template"]
    with stage.check("its pod is admitted under the restricted security standard"):
        pod["metadata"]["name"] = "trial"
        kubectl(
            "create", "--filename", write_json(stage.folder / "pod.json", {"apiVersion": "v1", "kind": "Pod", **pod})
        )

    with stage.check("a hub with the pod's environment answers its three probes"):
        [container] = pod["spec"]["containers"]
        hub = Hub(stage, None, **{it["name"]: it["value"].replace("$$", "$") for it in container["env"]})
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            call("GET", hub.origin + container[probe]["httpGet"]["path"]).require(200)
        if not database.sql("websub", "SELECT tablename FROM pg_tables WHERE tablename = 'hub_subscriptions'"):
            raise Failure("the hub did not use Postgres")
