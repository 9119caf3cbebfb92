# The NCCL tests, and RCCL's.
metrics:
  nccl_avg_busbw_gb_s: {parser: nccl, unit: GB/s, better: higher, optional: true}
  nccl_time_us: {parser: nccl, by: message_bytes, unit: us, better: lower, optional: true}
  nccl_algbw_gb_s: {parser: nccl, by: message_bytes, unit: GB/s, better: higher, optional: true}
  nccl_busbw_gb_s: {parser: nccl, by: message_bytes, unit: GB/s, better: higher, optional: true}
  nccl_in_place_time_us: {parser: nccl, by: message_bytes, unit: us, better: lower, optional: true}
  nccl_in_place_busbw_gb_s: {parser: nccl, by: message_bytes, unit: GB/s, better: higher, optional: true}
  nccl_cpu_time_us: {parser: nccl, by: message_bytes, unit: us, better: lower, optional: true}
  nccl_in_place_cpu_time_us: {parser: nccl, by: message_bytes, unit: us, better: lower, optional: true}
  # Where the output has several tests
  nccl_each_avg_busbw_gb_s: {parser: nccl, by: nccl_test, unit: GB/s, better: higher, optional: true}
pass_patterns: ['^# Out of bounds values *: *0 OK']
fail_patterns: ['^# Out of bounds values.*FAILED', 'Test (NCCL|CUDA) failure']
