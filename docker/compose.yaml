# One hub on Postgres. Settings go in .env; see .env.example.
#   docker compose up -d                             with the bundled broker
#   STA_ROOT_URL=https://… docker compose up -d      following a SensorThings server
#   docker compose exec hub websub-hub console       the console's address and token
#   docker compose up demo                           a made-up town, at http://127.0.0.1:4001
name: websub-hub

x-image: &image
  # With the version in its name, an upgrade builds a new one.
  image: ${WEBSUB_HUB_IMAGE:-websub-hub:0.3.0}
  pull_policy: never
  build:
    context: ..
    dockerfile: docker/Dockerfile

x-database: &database
  POSTGRES_DB: ${POSTGRES_DB:-websub}
  POSTGRES_USER: ${POSTGRES_USER:-websub}

services:
  hub:
    <<: *image
    # The node's name comes from this. With a stable one, a new container takes its work back at once.
    hostname: hub
    env_file:
      - path: .env
        required: false
    environment:
      <<: *database
      POSTGRES_HOST: ${POSTGRES_HOST:-postgres}
      HUB_PORT: ${HUB_PORT:-4000}
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      STA_ROOT_URL:
      STA_MQTT_URL: ${STA_MQTT_URL:-}
      COMPOSE_PROFILES: ${COMPOSE_PROFILES:-}
      # The hub takes what is not given from there, and finds out the rest.
      HUB_COMPOSE_DIR: /secrets
    volumes:
      - secrets:/secrets:ro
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

  # Runs once at each `up`.
  secrets:
    image: postgres:17-alpine
    entrypoint: [sh, /secrets.sh]
    env_file:
      - path: .env
        required: false
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      POSTGRES_HOST: ${POSTGRES_HOST:-postgres}
      GIVEN_ROOT_URL: ${STA_ROOT_URL-unset}
    volumes:
      - ./secrets.sh:/secrets.sh:ro
      - secrets:/secrets
      - postgres:/var/lib/postgresql/data:ro
    network_mode: none

  postgres:
    image: postgres:17-alpine
    environment:
      <<: *database
      POSTGRES_PASSWORD_FILE: /secrets/POSTGRES_PASSWORD
    depends_on:
      secrets:
        condition: service_completed_successfully
    volumes:
      - secrets:/secrets:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the temporary server of the first start answers on the socket.
      test: [CMD-SHELL, 'pg_isready -q -h 127.0.0.1 -U "$$POSTGRES_USER" -d "$$POSTGRES_DB"']
      interval: 2s
      start_period: 60s
    shm_size: 256m
    restart: unless-stopped

  mosquitto:
    image: eclipse-mosquitto:2.0
    # It asks for no password, so it is published on loopback only. Unless a profile is on, Docker picks
    # the port, since a FROST on this machine has 1883.
    ports:
      - 127.0.0.1:${MOSQUITTO_PORT:-${COMPOSE_PROFILES:+1883}}:1883
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data
    restart: unless-stopped

  demo:
    <<: *image
    profiles: [demo]
    # Not the project's network, which `down` removes from under it.
    network_mode: bridge
    command: [demo, --bind, 0.0.0.0, --port, "${DEMO_PORT:-4001}"]
    ports:
      - 127.0.0.1:${DEMO_PORT:-4001}:${DEMO_PORT:-4001}
    environment:
      # For the health check.
      HUB_PORT: ${DEMO_PORT:-4001}

  frost:
    image: fraunhoferiosb/frost-server:2.4.2
    profiles: [frost]
    environment:
      serviceRootUrl: ${STA_ROOT_URL:-http://localhost:8080/FROST-Server}
      persistence_db_driver: org.postgresql.Driver
      persistence_db_url: jdbc:postgresql://frost-postgres:5432/sensorthings
      persistence_db_username: sensorthings
      persistence_db_password: ${POSTGRES_PASSWORD:-changeme}
      persistence_autoUpdateDatabase: "true"
      # By default these queues hold 100 and 10 events, and drop the rest of a burst.
      bus_queueSize: "100000"
      mqtt_SubscribeMessageQueueSize: "100000"
      mqtt_CreateMessageQueueSize: "100000"
      # More threads would reorder events.
      bus_workerPoolSize: "1"
      mqtt_SubscribeThreadPoolSize: "1"
      mqtt_allowFilter: "true"
    # Anyone who reaches it may write, so it is published on loopback only.
    ports:
      - 127.0.0.1:8080:8080
    depends_on:
      frost-postgres:
        condition: service_healthy
    restart: unless-stopped

  frost-postgres:
    # The build of postgis/postgis that has arm64 too.
    image: imresamu/postgis:17-3.5-alpine
    profiles: [frost]
    environment:
      POSTGRES_DB: sensorthings
      POSTGRES_USER: sensorthings
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-changeme}
    volumes:
      - frost-postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, sensorthings]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

volumes:
  postgres:
  secrets:
  mosquitto:
  frost-postgres:
