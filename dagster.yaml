# The instance settings for a bare `dagster dev` in this checkout. `telemetry ui` writes the same into its home.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 3
    tag_concurrency_limits:
      - key: dagster/partition
        value:
          applyLimitPerUniqueValue: true
        limit: 1
run_queue:
  dequeue_interval_seconds: 2
run_monitoring:
  enabled: true
retention:
  sensor:
    purge_after_days:
      skipped: 1
