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
    image: postgis/postgis:17-3.5-alpine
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
  mosquitto:
  frost-postgres:
