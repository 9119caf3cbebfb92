# Google Benchmark.
metrics:
  gbench_time_s: {parser: gbench, by: benchmark, unit: s, better: lower, optional: true}
  gbench_cpu_time_s: {parser: gbench, by: benchmark, unit: s, better: lower, optional: true}
  gbench_bytes_s: {parser: gbench, by: benchmark, unit: B/s, better: higher, optional: true}
  gbench_items_s: {parser: gbench, by: benchmark, unit: items/s, better: higher, optional: true}
  gbench_counter: {parser: gbench, by: benchmark_counter, optional: true}
