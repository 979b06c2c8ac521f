# Kafka, ScyllaDB, a server and two consumers on one machine.
# THIS FILE HAS NOT BEEN RUN, and spoor's CQL has been tested only on Cassandra. See docs/deployment.md.
#
#   docker compose -f deploy/compose.yaml run --rm setup key create admin --scope admin
#   docker compose -f deploy/compose.yaml up
name: spoor

x-spoor: &spoor
  build: ..
  environment:
    SPOOR_STORE: scylla://scylla:9042/spoor
  # Shutdown allows 20 s to drain requests, and 20 s more to flush accepted events.
  stop_grace_period: 60s

services:
  scylla:
    image: scylladb/scylla:6.2
    command: --smp 2 --memory 2G --overprovisioned 1
    volumes: [scylla:/var/lib/scylla]
    healthcheck:
      test: [CMD, cqlsh, scylla, -e, SELECT release_version FROM system.local]
      interval: 5s
      retries: 60

  kafka:
    image: apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    healthcheck:
      # Healthy means that the topic exists.
      test: [CMD-SHELL, /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic events --partitions 4]
      interval: 15s
      timeout: 30s
      retries: 20

  setup:
    <<: *spoor
    command: init
    depends_on:
      scylla: {condition: service_healthy}

  server:
    <<: *spoor
    command: serve
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped
    depends_on:
      setup: {condition: service_completed_successfully}

  consumer:
    <<: *spoor
    command: consume --kafka kafka:19092 --topic events
    deploy: {replicas: 2}
    restart: unless-stopped
    depends_on:
      setup: {condition: service_completed_successfully}
      kafka: {condition: service_healthy}

volumes:
  scylla:
  kafka:
