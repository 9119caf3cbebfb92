# The NAS Parallel Benchmarks: serial, OpenMP and MPI.
metrics:
  npb_time_s: {parser: npb, unit: s, better: lower, optional: true}
  npb_mops: {parser: npb, unit: Mop/s, better: higher, optional: true}
  # Where the output has several tests
  npb_each_time_s: {parser: npb, by: npb_test, unit: s, better: lower, optional: true}
  npb_each_mops: {parser: npb, by: npb_test, unit: Mop/s, better: higher, optional: true}
pass_patterns: ['^ *Verification *= *SUCCESSFUL']
fail_patterns: ['^ *Verification *= *(UNSUCCESSFUL|NOT PERFORMED)']
