# fio with --output-format=json. The copies that `numjobs` makes of a job share its name, and so its row.
metrics:
  fio_read_kib_s:
    json: 'jobs[?read.io_bytes > `0`].{fio_job: jobname, value: read.bw}'
    by: fio_job
    take: sum
    unit: KiB/s
    better: higher
    optional: true
  fio_read_iops:
    json: 'jobs[?read.io_bytes > `0`].{fio_job: jobname, value: read.iops}'
    by: fio_job
    take: sum
    unit: IOPS
    better: higher
    optional: true
  fio_read_latency_ns:
    json: 'jobs[?read.io_bytes > `0`].{fio_job: jobname, value: read.lat_ns.mean}'
    by: fio_job
    take: mean
    unit: ns
    better: lower
    optional: true
  fio_read_p99_ns:
    json: 'jobs[?read.io_bytes > `0`].{fio_job: jobname, value: read.clat_ns.percentile."99.000000"}'
    by: fio_job
    take: max
    unit: ns
    better: lower
    optional: true
  fio_write_kib_s:
    json: 'jobs[?write.io_bytes > `0`].{fio_job: jobname, value: write.bw}'
    by: fio_job
    take: sum
    unit: KiB/s
    better: higher
    optional: true
  fio_write_iops:
    json: 'jobs[?write.io_bytes > `0`].{fio_job: jobname, value: write.iops}'
    by: fio_job
    take: sum
    unit: IOPS
    better: higher
    optional: true
  fio_write_latency_ns:
    json: 'jobs[?write.io_bytes > `0`].{fio_job: jobname, value: write.lat_ns.mean}'
    by: fio_job
    take: mean
    unit: ns
    better: lower
    optional: true
  fio_write_p99_ns:
    json: 'jobs[?write.io_bytes > `0`].{fio_job: jobname, value: write.clat_ns.percentile."99.000000"}'
    by: fio_job
    take: max
    unit: ns
    better: lower
    optional: true
pass_patterns: ['"fio version" *:', '"error" *: *0\b']
fail_patterns: ['"error" *: *-?[1-9]']
