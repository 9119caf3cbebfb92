# pyperf and pyperformance, with -o.
metrics:
  pyperf_time_s: {parser: pyperf, by: benchmark, unit: s, better: lower, optional: true}
  pyperf_memory_bytes: {parser: pyperf, by: benchmark, unit: B, better: lower, optional: true}
  pyperf_count: {parser: pyperf, by: benchmark, optional: true}
