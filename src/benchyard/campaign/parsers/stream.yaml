# STREAM, in C or Fortran.
metrics:
  stream_copy_mb_s: {regex: '^ *Copy: +(\S+)', unit: MB/s, better: higher}
  stream_scale_mb_s: {regex: '^ *Scale: +(\S+)', unit: MB/s, better: higher}
  stream_add_mb_s: {regex: '^ *Add: +(\S+)', unit: MB/s, better: higher}
  stream_triad_mb_s: {regex: '^ *Triad: +(\S+)', unit: MB/s, better: higher}
pass_patterns: ['Solution Validates']
fail_patterns: ['Failed Validation']
