# The OSU micro-benchmarks.
metrics:
  osu_latency_us: {parser: osu, by: message_bytes, unit: us, better: lower, optional: true}
  osu_min_latency_us: {parser: osu, by: message_bytes, unit: us, better: lower, optional: true}
  osu_max_latency_us: {parser: osu, by: message_bytes, unit: us, better: lower, optional: true}
  osu_iterations: {parser: osu, by: message_bytes, optional: true}
  osu_overall_us: {parser: osu, by: message_bytes, unit: us, better: lower, optional: true}
  osu_bandwidth_mb_s: {parser: osu, by: message_bytes, unit: MB/s, better: higher, optional: true}
  osu_messages_per_s: {parser: osu, by: message_bytes, unit: messages/s, better: higher, optional: true}
  osu_barrier_us: {parser: osu, unit: us, better: lower, optional: true}
  osu_barrier_min_us: {parser: osu, unit: us, better: lower, optional: true}
  osu_barrier_max_us: {parser: osu, unit: us, better: lower, optional: true}
  osu_barrier_iterations: {parser: osu, optional: true}
  osu_barrier_overall_us: {parser: osu, unit: us, better: lower, optional: true}
  # Where the output has several tests
  osu_each_barrier_us: {parser: osu, by: osu_test, unit: us, better: lower, optional: true}
  osu_each_barrier_min_us: {parser: osu, by: osu_test, unit: us, better: lower, optional: true}
  osu_each_barrier_max_us: {parser: osu, by: osu_test, unit: us, better: lower, optional: true}
  osu_each_barrier_iterations: {parser: osu, by: osu_test, optional: true}
  osu_each_barrier_overall_us: {parser: osu, by: osu_test, unit: us, better: lower, optional: true}
pass_patterns: ['^# OSU ']
fail_patterns: ['^[ \d]+[.,]\d.* Fail\b', 'DATA VALIDATION ERROR']
