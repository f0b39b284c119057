# Two replicas behind nginx on 127.0.0.1:50051 and :8080, Prometheus on :9090 and Grafana on :3000:
#   docker compose -f deploy/docker/compose.yaml up --build
name: understory

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  understory:
    <<: *confined
    image: understory:local
    pull_policy: never
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    deploy:
      replicas: 2
    volumes:
      - ${MODELS:-../../models/demo/repository}:/models:ro
    # Longer than --linger and --drain.
    stop_grace_period: 30s

  balancer:
    <<: *confined
    image: nginx:1.31
    user: "65532:65532"
    entrypoint: [nginx, -e, stderr, -g, "daemon off;"]
    tmpfs: [/tmp]
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    depends_on:
      understory:
        condition: service_healthy

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/understory-service.json
    tmpfs: [/tmp]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  prometheus:
  grafana:
