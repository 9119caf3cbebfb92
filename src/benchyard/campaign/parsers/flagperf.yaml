# FlagPerf's result lines. Where several ranks print one, the metric is their mean.
metrics:
  # The operator benchmarks
  flagperf_cpu_time_us:
    regex: '\[FlagPerf Result\]cputime=(\S+) us'
    take: mean
    unit: us
    better: lower
    optional: true
  flagperf_cpu_ops:
    regex: '\[FlagPerf Result\]cputime=.* throughput=(\S+) op/s'
    take: mean
    unit: op/s
    better: higher
    optional: true
  flagperf_cpu_tflops:
    regex: '\[FlagPerf Result\]cputime=.* equals to (\S+) TFLOPS'
    take: mean
    unit: TFLOPS
    better: higher
    optional: true
  flagperf_cpu_percent:
    regex: '\[FlagPerf Result\]FLOPS utilization:.* cputime=([^%\s]+)%'
    take: mean
    unit: '%'
    better: higher
    optional: true
  flagperf_kernel_time_us:
    regex: '\[FlagPerf Result\]kerneltime=(\S+) us'
    take: mean
    unit: us
    better: lower
    optional: true
  flagperf_kernel_ops:
    regex: '\[FlagPerf Result\]kerneltime=.* throughput=(\S+) op/s'
    take: mean
    unit: op/s
    better: higher
    optional: true
  flagperf_kernel_tflops:
    regex: '\[FlagPerf Result\]kerneltime=.* equals to (\S+) TFLOPS'
    take: mean
    unit: TFLOPS
    better: higher
    optional: true
  flagperf_kernel_percent:
    regex: '\[FlagPerf Result\]FLOPS utilization:.* kerneltime=([^%\s]+)%'
    take: mean
    unit: '%'
    better: higher
    optional: true
  flagperf_cold_us:
    regex: '\[FlagPerf Result\]First time latency: no warmup=(\S+) us'
    take: mean
    unit: us
    better: lower
    optional: true
  flagperf_warm_us:
    regex: '\[FlagPerf Result\]First time latency:.*, warmup=(\S+) us'
    take: mean
    unit: us
    better: lower
    optional: true
  # The base benchmarks
  flagperf_tflops:
    regex: '\[FlagPerf Result\].*computation-\w+=(\S+?) ?TFLOPS'
    take: mean
    unit: TFLOPS
    better: higher
    optional: true
  flagperf_tops:
    regex: '\[FlagPerf Result\].*computation-\w+=(\S+?) ?TOPS'
    take: mean
    unit: TOPS
    better: higher
    optional: true
  flagperf_gb_s:
    regex: '\[FlagPerf Result\].*-bandwidth=(\S+?) ?GB/s'
    take: mean
    unit: GB/s
    better: higher
    optional: true
  flagperf_capacity_gb:
    regex: '\[FlagPerf Result\].*-capacity=(\S+?) ?GB\b'
    take: mean
    unit: GB
    better: higher
    optional: true
pass_patterns: ['\[FlagPerf Result\].*= ?\d']
fail_patterns: ['\[FlagPerf Result\]Correctness.*: False']
