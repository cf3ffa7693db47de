telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    # The build folder has one writer at a time, so further runs wait in the queue.
    tag_concurrency_limits:
      - key: tok-assets/writes
        limit: 1
python_logs:
  python_log_level: INFO  # Keeps each event off the terminal. The run's page has them all.
run_queue:
  dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
