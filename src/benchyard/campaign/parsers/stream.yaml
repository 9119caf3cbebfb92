# STREAM, in C or Fortran.
metrics:
  stream_copy_mb_s: {parser: stream, unit: MB/s, better: higher, optional: true}
  stream_scale_mb_s: {parser: stream, unit: MB/s, better: higher, optional: true}
  stream_add_mb_s: {parser: stream, unit: MB/s, better: higher, optional: true}
  stream_triad_mb_s: {parser: stream, unit: MB/s, better: higher, optional: true}
  # Where the output has several tests
  stream_each_copy_mb_s: {parser: stream, by: stream_test, unit: MB/s, better: higher, optional: true}
  stream_each_scale_mb_s: {parser: stream, by: stream_test, unit: MB/s, better: higher, optional: true}
  stream_each_add_mb_s: {parser: stream, by: stream_test, unit: MB/s, better: higher, optional: true}
  stream_each_triad_mb_s: {parser: stream, by: stream_test, unit: MB/s, better: higher, optional: true}
pass_patterns: ['Solution Validates']
fail_patterns: ['Failed Validation']
