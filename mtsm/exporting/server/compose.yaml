# docker compose up cpu    (or: up gpu)

name: mtsm

x-server: &server
  command:
    - --model_config_file=/config/models.config
    - --model_config_file_poll_wait_seconds=10
    - --enable_batching=true
    - --batching_parameters_file=/config/batching.config
    - --monitoring_config_file=/config/monitoring.config
    - --rest_api_timeout_in_ms=120000  # A full batch on a CPU can outlast the default 30 s.
  ports:  # TF Serving has no passwords, so it is offered to this machine alone.
    - 127.0.0.1:8500:8500  # gRPC
    - 127.0.0.1:8501:8501  # REST
  volumes:
    - ./:/config:ro
    - ../../:/models/mtsm:ro  # The folder of numbered versions
  restart: unless-stopped

services:
  cpu:
    <<: *server
    image: tensorflow/serving:2.20.0

  gpu:
    <<: *server
    image: tensorflow/serving:2.20.0-gpu
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
