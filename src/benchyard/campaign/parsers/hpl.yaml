# High-Performance Linpack.
metrics:
  hpl_gflops: {parser: hpl, unit: GFLOPS, better: higher, optional: true}
  hpl_time_s: {parser: hpl, unit: s, better: lower, optional: true}
  hpl_n: {parser: hpl, optional: true}
  # Where the output has several tests
  hpl_each_gflops: {parser: hpl, by: hpl_test, unit: GFLOPS, better: higher, optional: true}
  hpl_each_time_s: {parser: hpl, by: hpl_test, unit: s, better: lower, optional: true}
  hpl_each_n: {parser: hpl, by: hpl_test, optional: true}
pass_patterns: ['^\|\|Ax-b\|\|.* PASSED']
fail_patterns: ['^\|\|Ax-b\|\|.* FAILED', '^ *[1-9]\d* tests completed and failed']
