# Several hubs behind Caddy:
#   docker compose -f compose.yaml -f compose.scale.yaml up -d --scale hub=3

services:
  hub:
    # Each node needs its own name, so it is left to default to the container's id.
    hostname: !reset null
    ports: !reset []
    environment:
      HUB_NODE_NAME: ""
      # The ranges that Docker's networks come from. The hubs publish no port, so requests come through Caddy.
      HUB_TRUSTED_PROXIES: ${HUB_TRUSTED_PROXIES:-10.0.0.0/8,172.16.0.0/12,192.168.0.0/16}

  postgres:
    # Each node opens up to 20 connections, so the default of 100 would stop at four nodes.
    command: [postgres, -c, max_connections=300]

  proxy:
    image: caddy:2-alpine
    environment:
      HUB_PORT: ${HUB_PORT:-4000}
      # The addresses of an HTTPS proxy in front, with spaces between them. One on this host comes from Docker's network.
      FRONT_PROXIES: ${FRONT_PROXIES:-private_ranges}
    ports:
      - ${PUBLISH_ON:-0.0.0.0}:${HUB_PORT:-4000}:${HUB_PORT:-4000}
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
    depends_on: [hub]
    restart: unless-stopped
