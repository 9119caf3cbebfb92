# MLPerf: LoadGen's summary of an inference benchmark, or the log of a training benchmark.
metrics:
  mlperf_samples_s: {parser: mlperf, unit: samples/s, better: higher, optional: true}
  mlperf_tokens_s: {parser: mlperf, unit: tokens/s, better: higher, optional: true}
  mlperf_p99_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_ttft_p99_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_tpot_p99_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_early_stopping_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_latency_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_p50_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_p90_ms: {parser: mlperf, unit: ms, better: lower, optional: true}
  mlperf_scheduled_s: {parser: mlperf, unit: samples/s, optional: true}
  mlperf_train_s: {parser: mlperf, unit: s, better: lower, optional: true}
  mlperf_eval_accuracy: {parser: mlperf, optional: true}
  # Where the output has several tests
  mlperf_each_samples_s: {parser: mlperf, by: mlperf_test, unit: samples/s, better: higher, optional: true}
  mlperf_each_tokens_s: {parser: mlperf, by: mlperf_test, unit: tokens/s, better: higher, optional: true}
  mlperf_each_p99_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_ttft_p99_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_tpot_p99_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_early_stopping_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_latency_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_p50_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_p90_ms: {parser: mlperf, by: mlperf_test, unit: ms, better: lower, optional: true}
  mlperf_each_scheduled_s: {parser: mlperf, by: mlperf_test, unit: samples/s, optional: true}
  mlperf_each_train_s: {parser: mlperf, by: mlperf_test, unit: s, better: lower, optional: true}
  mlperf_each_eval_accuracy: {parser: mlperf, by: mlperf_test, optional: true}
