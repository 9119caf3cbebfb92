# FlagPerf's result lines. Where several ranks print one, the metric is their mean.
metrics:
  flagperf_cpu_time_us: {parser: flagperf, unit: us, better: lower, optional: true}
  flagperf_cpu_ops: {parser: flagperf, unit: op/s, better: higher, optional: true}
  flagperf_cpu_tflops: {parser: flagperf, unit: TFLOPS, better: higher, optional: true}
  flagperf_cpu_percent: {parser: flagperf, unit: '%', better: higher, optional: true}
  flagperf_kernel_time_us: {parser: flagperf, unit: us, better: lower, optional: true}
  flagperf_kernel_ops: {parser: flagperf, unit: op/s, better: higher, optional: true}
  flagperf_kernel_tflops: {parser: flagperf, unit: TFLOPS, better: higher, optional: true}
  flagperf_kernel_percent: {parser: flagperf, unit: '%', better: higher, optional: true}
  flagperf_cold_us: {parser: flagperf, unit: us, better: lower, optional: true}
  flagperf_warm_us: {parser: flagperf, unit: us, better: lower, optional: true}
  flagperf_tflops: {parser: flagperf, unit: TFLOPS, better: higher, optional: true}
  flagperf_tops: {parser: flagperf, unit: TOPS, better: higher, optional: true}
  flagperf_gb_s: {parser: flagperf, unit: GB/s, better: higher, optional: true}
  flagperf_capacity_gb: {parser: flagperf, unit: GB, better: higher, optional: true}
  flagperf_algbw_gb_s: {parser: flagperf, unit: GB/s, better: higher, optional: true}
  flagperf_latency_ns: {parser: flagperf, unit: ns, better: lower, optional: true}
  # Where the output has several tests
  flagperf_each_cpu_time_us: {parser: flagperf, by: flagperf_test, unit: us, better: lower, optional: true}
  flagperf_each_cpu_ops: {parser: flagperf, by: flagperf_test, unit: op/s, better: higher, optional: true}
  flagperf_each_cpu_tflops: {parser: flagperf, by: flagperf_test, unit: TFLOPS, better: higher, optional: true}
  flagperf_each_cpu_percent: {parser: flagperf, by: flagperf_test, unit: '%', better: higher, optional: true}
  flagperf_each_kernel_time_us: {parser: flagperf, by: flagperf_test, unit: us, better: lower, optional: true}
  flagperf_each_kernel_ops: {parser: flagperf, by: flagperf_test, unit: op/s, better: higher, optional: true}
  flagperf_each_kernel_tflops: {parser: flagperf, by: flagperf_test, unit: TFLOPS, better: higher, optional: true}
  flagperf_each_kernel_percent: {parser: flagperf, by: flagperf_test, unit: '%', better: higher, optional: true}
  flagperf_each_cold_us: {parser: flagperf, by: flagperf_test, unit: us, better: lower, optional: true}
  flagperf_each_warm_us: {parser: flagperf, by: flagperf_test, unit: us, better: lower, optional: true}
  flagperf_each_tflops: {parser: flagperf, by: flagperf_test, unit: TFLOPS, better: higher, optional: true}
  flagperf_each_tops: {parser: flagperf, by: flagperf_test, unit: TOPS, better: higher, optional: true}
  flagperf_each_gb_s: {parser: flagperf, by: flagperf_test, unit: GB/s, better: higher, optional: true}
  flagperf_each_capacity_gb: {parser: flagperf, by: flagperf_test, unit: GB, better: higher, optional: true}
  flagperf_each_algbw_gb_s: {parser: flagperf, by: flagperf_test, unit: GB/s, better: higher, optional: true}
  flagperf_each_latency_ns: {parser: flagperf, by: flagperf_test, unit: ns, better: lower, optional: true}
pass_patterns: ['\[FlagPerf Result\].*= ?\d']
fail_patterns: ['\[FlagPerf Result\]Correctness.*: False']
