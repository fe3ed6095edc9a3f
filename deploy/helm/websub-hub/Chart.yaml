apiVersion: v2
name: websub-hub
description: A W3C WebSub hub for OGC SensorThings, on a Postgres that you provide
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"
