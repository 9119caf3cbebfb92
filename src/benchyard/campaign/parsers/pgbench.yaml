# PostgreSQL's pgbench.
metrics:
  pgbench_tps: {parser: pgbench, unit: transactions/s, better: higher, optional: true}
  pgbench_latency_ms: {parser: pgbench, unit: ms, better: lower, optional: true}
  pgbench_stddev_ms: {parser: pgbench, unit: ms, optional: true}
  pgbench_late_percent: {parser: pgbench, unit: '%', better: lower, optional: true}
  # Where the output has several tests
  pgbench_each_tps: {parser: pgbench, by: pgbench_test, unit: transactions/s, better: higher, optional: true}
  pgbench_each_latency_ms: {parser: pgbench, by: pgbench_test, unit: ms, better: lower, optional: true}
  pgbench_each_stddev_ms: {parser: pgbench, by: pgbench_test, unit: ms, optional: true}
  pgbench_each_late_percent: {parser: pgbench, by: pgbench_test, unit: '%', better: lower, optional: true}
fail_patterns:
  - '^number of failed transactions: [1-9]'
  - '^number of transactions skipped: [1-9]'
  - '^(pgbench: (error|fatal): )?([Cc]lient \d+ .*aborted|Run was aborted|connection to .* failed)'
