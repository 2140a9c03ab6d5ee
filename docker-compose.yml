# CPU:  docker compose up
# GPU:  docker compose --profile gpu up --scale novelprobe=0
name: novelprobe

x-service: &service
  restart: unless-stopped
  stop_grace_period: 2m # longer than the drain, and the 10 seconds that may follow it
  depends_on: [redis]
  ports: ["127.0.0.1:8000:8000"]
  volumes: ["data:/data"]
  environment:
    NOVELPROBE_API_KEYS: ${NOVELPROBE_API_KEYS:?Set NOVELPROBE_API_KEYS, for example in .env}
    NOVELPROBE_REDIS_URL: redis://redis:6379
    NOVELPROBE_DRAIN_TIMEOUT: "100"
    NOVELPROBE_MODEL: ${NOVELPROBE_MODEL:-}
    NOVELPROBE_PROBE: ${NOVELPROBE_PROBE:-}
    NOVELPROBE_MODE: ${NOVELPROBE_MODE:-}
    NOVELPROBE_ENGINE_ARGS: ${NOVELPROBE_ENGINE_ARGS:-}
    HF_TOKEN: ${HF_TOKEN:-}

services:
  novelprobe:
    <<: *service
    build: { context: ., target: cpu }

  novelprobe-gpu:
    <<: *service
    profiles: [gpu]
    build: { context: ., target: gpu }
    shm_size: 8gb
    networks:
      default: { aliases: [novelprobe] }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, volatile-lru, --save, ""]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set GRAFANA_PASSWORD, for example in .env}

volumes:
  data:
  prometheus:
  grafana:
