# One hub on Postgres: docker compose up -d. Settings go in .env; see .env.example.
name: websub-hub

x-database: &database
  POSTGRES_DB: ${POSTGRES_DB:-websub}
  POSTGRES_USER: ${POSTGRES_USER:-websub}
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-changeme}

services:
  hub:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    # The node's name comes from this. With a stable one, a new container takes its work back at once.
    hostname: hub
    env_file:
      - path: .env
        required: false
    environment:
      <<: *database
      POSTGRES_HOST: ${POSTGRES_HOST:-postgres}
      HUB_PORT: ${HUB_PORT:-4000}
      STA_MQTT_URL: ${STA_MQTT_URL-mqtt://mosquitto:1883}
    ports:
      - ${PUBLISH_ON:-0.0.0.0}:${HUB_PORT:-4000}:${HUB_PORT:-4000}
    extra_hosts:
      - host.docker.internal:host-gateway
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    restart: unless-stopped

  postgres:
    image: postgres:17-alpine
    environment: *database
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the temporary server of the first start answers on the socket.
      test: [CMD-SHELL, 'pg_isready -q -h 127.0.0.1 -U "$$POSTGRES_USER" -d "$$POSTGRES_DB"']
      interval: 5s
      start_period: 60s
    shm_size: 256m
    restart: unless-stopped

  mosquitto:
    image: eclipse-mosquitto:2.0
    profiles: [mosquitto]
    # It asks for no password, so it is published on loopback only.
    ports:
      - 127.0.0.1:${MOSQUITTO_PORT:-1883}:1883
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    restart: unless-stopped

volumes:
  postgres:
  mosquitto:
