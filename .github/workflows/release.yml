# A tag such as v0.3.0 makes a release with binaries, and an image for amd64 and arm64.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  binary:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Debian 12's glibc is the oldest that the binaries need, whatever the runner has.
          - { runner: ubuntu-24.04, platform: linux-amd64, container: "rust:1.95-bookworm" }
          - { runner: ubuntu-24.04-arm, platform: linux-arm64, container: "rust:1.95-bookworm" }
          - { runner: macos-latest, platform: macos-arm64 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update
      - run: cargo +stable build --release --locked
      - name: Check that the tag is the binary's version
        run: test "$(target/release/websub-hub --version)" = "websub-hub ${GITHUB_REF_NAME#v}"
      - name: Pack
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          cp target/release/websub-hub deploy/websub-hub.service .
          tar -czf "websub-hub-$GITHUB_REF_NAME-$PLATFORM.tar.gz" websub-hub websub-hub.service settings.example.toml LICENSE-*
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: "*.tar.gz"

  # Each on a machine of its own kind, since compiling under emulation takes hours.
  image:
    needs: binary
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, architecture: amd64 }
          - { runner: ubuntu-24.04-arm, architecture: arm64 }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
          docker build --file docker/Dockerfile --tag "$image" .
          docker push "$image"

  publish:
    needs: image
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    steps:
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Join the images
        run: |
          name="ghcr.io/${GITHUB_REPOSITORY,,}"
          image="$name:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$image" --tag "$name:latest" "$image-amd64" "$image-arm64"
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Release the binaries
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz SHA256SUMS
