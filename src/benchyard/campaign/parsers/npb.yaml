# The NAS Parallel Benchmarks: serial, OpenMP and MPI.
metrics:
  npb_time_s: {regex: '(?i)^ *Time in seconds *= *(\S+)', unit: s, better: lower}
  npb_mops: {regex: '^ *Mop/s total *= *(\S+)', unit: Mop/s, better: higher}
pass_patterns: ['^ *Verification *= *SUCCESSFUL']
fail_patterns: ['^ *Verification *= *(UNSUCCESSFUL|NOT PERFORMED)']
