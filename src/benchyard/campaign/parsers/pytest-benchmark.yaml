# pytest-benchmark, with --benchmark-json.
metrics:
  pytest_time_s: {parser: pytest-benchmark, by: benchmark, unit: s, better: lower, optional: true}
