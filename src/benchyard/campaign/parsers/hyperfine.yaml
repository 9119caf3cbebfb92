# hyperfine, with --export-json.
metrics:
  hyperfine_time_s: {parser: hyperfine, by: benchmark, unit: s, better: lower, optional: true}
  hyperfine_user_s: {parser: hyperfine, by: benchmark, unit: s, optional: true}
  hyperfine_sys_s: {parser: hyperfine, by: benchmark, unit: s, optional: true}
