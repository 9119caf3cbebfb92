# cargo bench, with Criterion.rs or #[bench].
metrics:
  criterion_time_s: {parser: criterion, by: benchmark, unit: s, better: lower, optional: true}
  criterion_bytes_s: {parser: criterion, by: benchmark, unit: B/s, better: higher, optional: true}
  criterion_items_s: {parser: criterion, by: benchmark, unit: items/s, better: higher, optional: true}
fail_patterns: ['^test result: FAILED', '^error: bench failed']
