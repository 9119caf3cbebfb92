# go test -bench.
metrics:
  gobench_time_s: {parser: gobench, by: benchmark, unit: s, better: lower, optional: true}
  gobench_bytes_s: {parser: gobench, by: benchmark, unit: B/s, better: higher, optional: true}
  gobench_alloc_bytes: {parser: gobench, by: benchmark, unit: B, better: lower, optional: true}
  gobench_allocs: {parser: gobench, by: benchmark, better: lower, optional: true}
  gobench_counter: {parser: gobench, by: benchmark_counter, optional: true}
fail_patterns: ['--- FAIL: ', '^FAIL\b']
