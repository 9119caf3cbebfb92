# The HTTP load generators wrk and wrk2. The percentiles need --latency.
metrics:
  wrk_requests_s: {parser: wrk, unit: req/s, better: higher, optional: true}
  wrk_p99_ms: {parser: wrk, unit: ms, better: lower, optional: true}
  wrk_latency_ms: {parser: wrk, unit: ms, better: lower, optional: true}
  wrk_p50_ms: {parser: wrk, unit: ms, better: lower, optional: true}
  wrk_p90_ms: {parser: wrk, unit: ms, better: lower, optional: true}
  wrk_p999_ms: {parser: wrk, unit: ms, better: lower, optional: true}
  wrk_max_ms: {parser: wrk, unit: ms, better: lower, optional: true}
  wrk_mb_s: {parser: wrk, unit: MB/s, better: higher, optional: true}
  # Where the output has several tests
  wrk_each_requests_s: {parser: wrk, by: wrk_test, unit: req/s, better: higher, optional: true}
  wrk_each_p99_ms: {parser: wrk, by: wrk_test, unit: ms, better: lower, optional: true}
  wrk_each_latency_ms: {parser: wrk, by: wrk_test, unit: ms, better: lower, optional: true}
  wrk_each_p50_ms: {parser: wrk, by: wrk_test, unit: ms, better: lower, optional: true}
  wrk_each_p90_ms: {parser: wrk, by: wrk_test, unit: ms, better: lower, optional: true}
  wrk_each_p999_ms: {parser: wrk, by: wrk_test, unit: ms, better: lower, optional: true}
  wrk_each_max_ms: {parser: wrk, by: wrk_test, unit: ms, better: lower, optional: true}
  wrk_each_mb_s: {parser: wrk, by: wrk_test, unit: MB/s, better: higher, optional: true}
fail_patterns:
  - '^ *Non-2xx or 3xx responses: [1-9]'
  - '^ *Socket errors: .*[1-9]'
  - '^unable to connect to '
