# HPC Challenge, which writes hpccoutf.txt where it runs: give the task `workdir: ${{ run.dir }}`.
metrics:
  hpcc_success: {parser: hpcc, file: hpccoutf.txt, optional: true}
  hpl_gflops: {parser: hpcc, file: hpccoutf.txt, unit: GFLOPS, better: higher, optional: true}
  hpcc_hpl_tflops: {parser: hpcc, file: hpccoutf.txt, unit: TFLOPS, better: higher, optional: true}
  hpcc_dgemm_gflops: {parser: hpcc, file: hpccoutf.txt, unit: GFLOPS, better: higher, optional: true}
  hpcc_fft_gflops: {parser: hpcc, file: hpccoutf.txt, unit: GFLOPS, better: higher, optional: true}
  hpcc_ptrans_gb_s: {parser: hpcc, file: hpccoutf.txt, unit: GB/s, better: higher, optional: true}
  hpcc_random_gups: {parser: hpcc, file: hpccoutf.txt, unit: GUP/s, better: higher, optional: true}
  hpcc_star_triad_gb_s: {parser: hpcc, file: hpccoutf.txt, unit: GB/s, better: higher, optional: true}
  hpcc_single_triad_gb_s: {parser: hpcc, file: hpccoutf.txt, unit: GB/s, better: higher, optional: true}
  hpcc_ring_latency_us: {parser: hpcc, file: hpccoutf.txt, unit: us, better: lower, optional: true}
  hpcc_ring_gb_s: {parser: hpcc, file: hpccoutf.txt, unit: GB/s, better: higher, optional: true}
  # Where the output has several tests
  hpl_each_gflops: {parser: hpcc, file: hpccoutf.txt, by: hpl_test, unit: GFLOPS, better: higher, optional: true}
  hpcc_each_hpl_tflops: {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: TFLOPS, better: higher, optional: true}
  hpcc_each_dgemm_gflops:
    {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GFLOPS, better: higher, optional: true}
  hpcc_each_fft_gflops: {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GFLOPS, better: higher, optional: true}
  hpcc_each_ptrans_gb_s: {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GB/s, better: higher, optional: true}
  hpcc_each_random_gups: {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GUP/s, better: higher, optional: true}
  hpcc_each_star_triad_gb_s:
    {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GB/s, better: higher, optional: true}
  hpcc_each_single_triad_gb_s:
    {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GB/s, better: higher, optional: true}
  hpcc_each_ring_latency_us: {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: us, better: lower, optional: true}
  hpcc_each_ring_gb_s: {parser: hpcc, file: hpccoutf.txt, by: hpcc_test, unit: GB/s, better: higher, optional: true}
