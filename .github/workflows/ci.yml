name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # Debian has the Chromium that the tests drive. Ubuntu has it only as a snap.
    container:
      image: rust:1.95-bookworm
      options: --init --shm-size 1g
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade starts from an image that is built from an earlier commit.
          fetch-depth: 0
      - run: scripts/interop compose
