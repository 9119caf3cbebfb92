# llama.cpp's llama-bench.
metrics:
  llama_tokens_s: {parser: llama-bench, by: llama_test, unit: tokens/s, better: higher, optional: true}
fail_patterns:
  - '^(main|llama_bench): error: '
