# docker compose -f deploy/compose.yaml up cpu
# docker compose -f deploy/compose.yaml up gpu     needs the NVIDIA Container Toolkit
name: tilecast

x-service: &service
  ports:
    - 127.0.0.1:8000:8000
  environment:
    TILECAST_API_KEY: ${TILECAST_API_KEY:-}
  read_only: true
  tmpfs:
    - /tmp
  cap_drop: [ALL]
  security_opt:
    - no-new-privileges:true
  mem_limit: 8g
  # More than shutdown_delay plus shutdown_timeout.
  stop_grace_period: 30s
  restart: unless-stopped

services:
  cpu:
    <<: *service
    build:
      context: ..
      target: cpu

  gpu:
    <<: *service
    profiles: [gpu]
    build:
      context: ..
      target: gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
