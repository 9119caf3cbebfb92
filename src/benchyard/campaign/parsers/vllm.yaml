# vLLM's benchmarks: `vllm bench serve`, `throughput` and `latency`.
metrics:
  vllm_output_tokens_s: {parser: vllm, unit: tokens/s, better: higher, optional: true}
  vllm_ttft_p99_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_tpot_p99_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_itl_p99_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_e2el_p99_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_requests_s: {parser: vllm, unit: req/s, better: higher, optional: true}
  vllm_goodput_s: {parser: vllm, unit: req/s, better: higher, optional: true}
  vllm_total_tokens_s: {parser: vllm, unit: tokens/s, better: higher, optional: true}
  vllm_ttft_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_tpot_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_itl_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_e2el_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_ttft_p50_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_tpot_p50_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_itl_p50_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_e2el_p50_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_ttft_p90_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_tpot_p90_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_itl_p90_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_e2el_p90_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_ttft_p95_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_tpot_p95_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_itl_p95_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_e2el_p95_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  vllm_batch_ms: {parser: vllm, unit: ms, better: lower, optional: true}
  # Where the output has several tests
  vllm_each_output_tokens_s: {parser: vllm, by: vllm_test, unit: tokens/s, better: higher, optional: true}
  vllm_each_ttft_p99_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_tpot_p99_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_itl_p99_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_e2el_p99_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_requests_s: {parser: vllm, by: vllm_test, unit: req/s, better: higher, optional: true}
  vllm_each_goodput_s: {parser: vllm, by: vllm_test, unit: req/s, better: higher, optional: true}
  vllm_each_total_tokens_s: {parser: vllm, by: vllm_test, unit: tokens/s, better: higher, optional: true}
  vllm_each_ttft_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_tpot_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_itl_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_e2el_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_ttft_p50_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_tpot_p50_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_itl_p50_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_e2el_p50_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_ttft_p90_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_tpot_p90_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_itl_p90_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_e2el_p90_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_ttft_p95_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_tpot_p95_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_itl_p95_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_e2el_p95_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
  vllm_each_batch_ms: {parser: vllm, by: vllm_test, unit: ms, better: lower, optional: true}
fail_patterns:
  - '^Failed requests: +[1-9]'
