# The demo, with Redis, Prometheus and Grafana. docs/deployment.md has the commands.
name: hoplane

x-hoplane: &hoplane
  image: hoplane
  pull_policy: never
  cap_drop: [ALL]

services:
  build-demo:
    <<: *hoplane
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    entrypoint: [sh, -c, "test -d /bundles/demo || hoplane demo --out /bundles/demo"]
    healthcheck: { disable: true }
    volumes: [bundles:/bundles, state:/state]

  hoplane:
    <<: *hoplane
    command: [serve, /bundles/demo]
    environment:
      HOPLANE_API_KEYS: ${HOPLANE_API_KEY:?see docs/deployment.md} admin; ${SCRAPE_KEY:?see docs/deployment.md} read
      HOPLANE_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis:6379/0
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["bundles:/bundles:ro", state:/state]
    stop_grace_period: 15s
    restart: unless-stopped
    depends_on:
      build-demo: { condition: service_completed_successfully }
      redis: { condition: service_healthy }

  traffic:
    <<: *hoplane
    entrypoint: [python, /traffic.py, "http://hoplane:8000", demo]
    environment:
      HOPLANE_API_KEY: ${HOPLANE_API_KEY:?}
    healthcheck: { disable: true }
    volumes: ["./traffic.py:/traffic.py:ro"]
    depends_on:
      hoplane: { condition: service_healthy }

  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck: { test: [CMD-SHELL, "redis-cli ping | grep -q PONG"], interval: 2s, retries: 30 }
    volumes: [redis:/data]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.4
    command:
      - --config.file=/etc/hoplane/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=35d
    ports: ["127.0.0.1:9090:9090"]
    secrets: [scrape_key]
    volumes: ["./prometheus:/etc/hoplane:ro", prometheus:/prometheus]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/deployment.md}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/hoplane.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./grafana:/etc/grafana/provisioning:ro", grafana:/var/lib/grafana]
    restart: unless-stopped

secrets:
  scrape_key: { environment: SCRAPE_KEY }

volumes: { bundles: {}, state: {}, redis: {}, prometheus: {}, grafana: {} }
