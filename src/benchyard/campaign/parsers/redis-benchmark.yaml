# redis-benchmark and valkey-benchmark.
metrics:
  redis_requests_s: {parser: redis-benchmark, by: redis_test, unit: req/s, better: higher, optional: true}
  redis_p99_ms: {parser: redis-benchmark, by: redis_test, unit: ms, better: lower, optional: true}
  redis_latency_ms: {parser: redis-benchmark, by: redis_test, unit: ms, better: lower, optional: true}
  redis_p50_ms: {parser: redis-benchmark, by: redis_test, unit: ms, better: lower, optional: true}
  redis_p95_ms: {parser: redis-benchmark, by: redis_test, unit: ms, better: lower, optional: true}
  redis_max_ms: {parser: redis-benchmark, by: redis_test, unit: ms, better: lower, optional: true}
fail_patterns:
  - '(^|\) +)(Error from server|Error: |Could not connect to )'
