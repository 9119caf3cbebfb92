# sysbench 1.0 and later.
metrics:
  sysbench_events_s: {parser: sysbench, unit: events/s, better: higher, optional: true}
  sysbench_p99_ms: {parser: sysbench, unit: ms, better: lower, optional: true}
  sysbench_p95_ms: {parser: sysbench, unit: ms, better: lower, optional: true}
  sysbench_latency_ms: {parser: sysbench, unit: ms, better: lower, optional: true}
  sysbench_p50_ms: {parser: sysbench, unit: ms, better: lower, optional: true}
  sysbench_p90_ms: {parser: sysbench, unit: ms, better: lower, optional: true}
  sysbench_max_ms: {parser: sysbench, unit: ms, better: lower, optional: true}
  sysbench_queries_s: {parser: sysbench, unit: queries/s, better: higher, optional: true}
  sysbench_ignored_errors_s: {parser: sysbench, unit: errors/s, better: lower, optional: true}
  sysbench_memory_mib_s: {parser: sysbench, unit: MiB/s, better: higher, optional: true}
  sysbench_read_mib_s: {parser: sysbench, unit: MiB/s, better: higher, optional: true}
  sysbench_write_mib_s: {parser: sysbench, unit: MiB/s, better: higher, optional: true}
  sysbench_reads_s: {parser: sysbench, unit: ops/s, better: higher, optional: true}
  sysbench_writes_s: {parser: sysbench, unit: ops/s, better: higher, optional: true}
  sysbench_fsyncs_s: {parser: sysbench, unit: ops/s, better: higher, optional: true}
  # Where the output has several tests
  sysbench_each_events_s: {parser: sysbench, by: sysbench_test, unit: events/s, better: higher, optional: true}
  sysbench_each_p99_ms: {parser: sysbench, by: sysbench_test, unit: ms, better: lower, optional: true}
  sysbench_each_p95_ms: {parser: sysbench, by: sysbench_test, unit: ms, better: lower, optional: true}
  sysbench_each_latency_ms: {parser: sysbench, by: sysbench_test, unit: ms, better: lower, optional: true}
  sysbench_each_p50_ms: {parser: sysbench, by: sysbench_test, unit: ms, better: lower, optional: true}
  sysbench_each_p90_ms: {parser: sysbench, by: sysbench_test, unit: ms, better: lower, optional: true}
  sysbench_each_max_ms: {parser: sysbench, by: sysbench_test, unit: ms, better: lower, optional: true}
  sysbench_each_queries_s: {parser: sysbench, by: sysbench_test, unit: queries/s, better: higher, optional: true}
  sysbench_each_ignored_errors_s: {parser: sysbench, by: sysbench_test, unit: errors/s, better: lower, optional: true}
  sysbench_each_memory_mib_s: {parser: sysbench, by: sysbench_test, unit: MiB/s, better: higher, optional: true}
  sysbench_each_read_mib_s: {parser: sysbench, by: sysbench_test, unit: MiB/s, better: higher, optional: true}
  sysbench_each_write_mib_s: {parser: sysbench, by: sysbench_test, unit: MiB/s, better: higher, optional: true}
  sysbench_each_reads_s: {parser: sysbench, by: sysbench_test, unit: ops/s, better: higher, optional: true}
  sysbench_each_writes_s: {parser: sysbench, by: sysbench_test, unit: ops/s, better: higher, optional: true}
  sysbench_each_fsyncs_s: {parser: sysbench, by: sysbench_test, unit: ops/s, better: higher, optional: true}
fail_patterns:
  - '^FATAL: '
