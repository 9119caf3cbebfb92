# High-Performance Linpack. A result line has the variant, N, NB, P, Q, the time and the rate.
metrics:
  hpl_gflops: {regex: '^W[RC]\w+(?: +\d+){4} +\S+ +(\S+)', unit: GFLOPS, better: higher}
  hpl_time_s: {regex: '^W[RC]\w+(?: +\d+){4} +(\S+)', unit: s, better: lower}
  hpl_n: {regex: '^W[RC]\w+ +(\d+)(?: +\d+){3} '}
pass_patterns: ['^\|\|Ax-b\|\|.* PASSED']
fail_patterns: ['^\|\|Ax-b\|\|.* FAILED', '^ *[1-9]\d* tests completed and failed']
