# JMH, with -rf json.
metrics:
  jmh_ops_s: {parser: jmh, by: benchmark, unit: ops/s, better: higher, optional: true}
  jmh_time_s: {parser: jmh, by: benchmark, unit: s, better: lower, optional: true}
  jmh_sample_time_s: {parser: jmh, by: benchmark, unit: s, better: lower, optional: true}
  jmh_single_shot_s: {parser: jmh, by: benchmark, unit: s, better: lower, optional: true}
  jmh_alloc_bytes: {parser: jmh, by: benchmark, unit: B, optional: true}
