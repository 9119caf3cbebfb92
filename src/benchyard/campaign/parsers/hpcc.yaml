# HPC Challenge, which writes hpccoutf.txt where it runs: give the task `workdir: ${{ run.dir }}`.
metrics:
  # Patterns see only the output, so the verdict is a metric that is missing unless every test passed.
  hpcc_success: {regex: '^Success=(1)$', file: hpccoutf.txt}
  hpl_gflops: {regex: '^W[RC]\w+(?: +\d+){4} +\S+ +(\S+)', file: hpccoutf.txt, take: max, unit: GFLOPS, better: higher}
  hpcc_hpl_tflops: {regex: '^HPL_Tflops=(\S+)', file: hpccoutf.txt, unit: TFLOPS, better: higher}
  hpcc_dgemm_gflops: {regex: '^StarDGEMM_Gflops=(\S+)', file: hpccoutf.txt, unit: GFLOPS, better: higher}
  hpcc_fft_gflops: {regex: '^MPIFFT_Gflops=(\S+)', file: hpccoutf.txt, unit: GFLOPS, better: higher}
  hpcc_ptrans_gb_s: {regex: '^PTRANS_GBs=(\S+)', file: hpccoutf.txt, unit: GB/s, better: higher}
  hpcc_random_gups: {regex: '^MPIRandomAccess_GUPs=(\S+)', file: hpccoutf.txt, unit: GUP/s, better: higher}
  hpcc_star_triad_gb_s: {regex: '^StarSTREAM_Triad=(\S+)', file: hpccoutf.txt, unit: GB/s, better: higher}
  hpcc_single_triad_gb_s: {regex: '^SingleSTREAM_Triad=(\S+)', file: hpccoutf.txt, unit: GB/s, better: higher}
  # With one process these are -1.
  hpcc_ring_latency_us:
    {regex: '^RandomlyOrderedRingLatency_usec=(\d\S*)', file: hpccoutf.txt, unit: us, better: lower, optional: true}
  hpcc_ring_gb_s:
    {regex: '^RandomlyOrderedRingBandwidth_GBytes=(\d\S*)', file: hpccoutf.txt, unit: GB/s, better: higher, optional: true}
