# HPCG, which writes its report where it runs: give the task `workdir: ${{ run.dir }}`.
metrics:
  hpcg_gflops: {parser: hpcg, unit: GFLOPS, better: higher, optional: true}
  hpcg_gb_s: {parser: hpcg, unit: GB/s, better: higher, optional: true}
  hpcg_time_s: {parser: hpcg, unit: s, optional: true}
  # Where the output has several tests
  hpcg_each_gflops: {parser: hpcg, by: hpcg_test, unit: GFLOPS, better: higher, optional: true}
  hpcg_each_gb_s: {parser: hpcg, by: hpcg_test, unit: GB/s, better: higher, optional: true}
  hpcg_each_time_s: {parser: hpcg, by: hpcg_test, unit: s, optional: true}
