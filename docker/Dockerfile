# Build from the repository's root: docker build -f docker/Dockerfile -t websub-hub .

FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY . .
# Without cache mounts, which Docker refuses where buildx is not installed.
RUN cargo build --release --locked \
    && mv target/release/websub-hub /usr/local/bin/ \
    && rm -rf target

FROM debian:bookworm-slim
# The newest roots are wanted, not a pinned version.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin hub \
    && install -d -m 700 -o hub -g hub /data
COPY --from=build /usr/local/bin/websub-hub /usr/local/bin/
USER 10001
# Holds SQLite when no Postgres setting is present.
ENV HUB_DATA_DIR=/data
VOLUME /data
EXPOSE 4000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["websub-hub", "health"]
ENTRYPOINT ["websub-hub"]
